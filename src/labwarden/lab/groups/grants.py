"""`lab.grants`: approvals given ahead, within bounds."""

from __future__ import annotations

import builtins
import logging
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import Group
from labwarden.lab.requests import Requests
from labwarden.runs.options import read_duration
from labwarden.trust.requests import Request

if TYPE_CHECKING:
    from labwarden.trust.grants import Grant


class Grants(Group):
    _lab: Requests

    def add(
        self,
        tool: str,
        *,
        campaign: str,
        calls: int,
        lasts: str | float,
        max_cost: Mapping[str, float] | None = None,
        requests: Iterable[str | Request] | None = None,
    ) -> Grant:
        """Approve ahead up to `calls` calls of a tool in a campaign, for a time such as `"8 h"`.

        Of the requests that wait now, it approves exactly `requests`, or else as many as it can, oldest first.
        A call that costs anything is covered only while `max_cost` has room for it in every unit. A unit that is left
        out has room for `calls` calls like the dearest of `requests`.
        """
        from labwarden.runs.decisions import as_shown
        from labwarden.trust import grants
        from labwarden.trust.decisions import OpenRequest

        lifetime = read_duration(lasts, "A grant needs to know how long it lasts: ")
        person, chain = self._access.person("approve"), self._access.chain()
        tools = {name for what, name in chain.versions if what == "tool"}
        if tool not in tools:
            raise BadInput(f"No run in this lab has asked for a tool {tool!r}. {suggest(tool, tools)}")
        grant = grants.draft(person, tool, campaign, calls, max_cost or {}, lifetime)
        shown = as_shown(self._access, requests or ())
        with self._access.store.transaction():
            named = [OpenRequest(self._access.chain(), request_id, version) for request_id, version in shown.items()]
            for unit in {unit for opened in named for unit in opened.request.cost}:
                grant.max_cost.setdefault(unit, calls * max(opened.request.cost.get(unit, 0) for opened in named))
            waiting = self.waiting(tool, campaign=campaign)
            grants.give(self._access.chain(), person, grant, waiting, None if requests is None else named)
        for problem in grant.shortfalls(waiting[-1]) if waiting else ():
            logging.getLogger("labwarden").warning("Grant %s covers less than it says: %s.", grant.id, problem)
        return next(given for given in self.list() if given.id == grant.id)

    def waiting(self, tool: str, *, campaign: str) -> builtins.list[Request]:
        """The open requests that such a grant could approve, oldest first."""
        from labwarden.trust.grants import can_be_granted

        return [request for request in self._lab.inbox() if can_be_granted(request, tool, campaign)]

    def revoke(self, grant: str) -> None:
        from labwarden.trust import grants

        grants.revoke(self._access.chain(), self._access.person("approve"), grant)

    def list(self) -> list[Grant]:
        from labwarden.trust.grants import list_grants

        return list_grants(self._access.chain()) if self._access.exists else []
