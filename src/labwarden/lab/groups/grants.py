"""`lab.grants`: approvals given ahead, within bounds."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import Group

if TYPE_CHECKING:
    from labwarden.trust.grants import Grant


class Grants(Group):
    def add(
        self,
        tool: str,
        *,
        campaign: str,
        calls: int,
        lasts: str | float,
        max_cost: Mapping[str, float] | None = None,
    ) -> Grant:
        """Approve ahead up to `calls` calls of a tool in a campaign, for a time such as `"8 h"`.

        A call that costs anything is covered only while `max_cost` has room for it in every unit.
        """
        from labwarden.trust import grants
        from labwarden.values.units import seconds

        try:
            lifetime = seconds(lasts)
        except ValueError as error:
            raise BadInput(f"A grant needs to know how long it lasts: {error}.") from None
        person, chain = self._person("approve"), self._chain()
        tools = {name for what, name in chain.versions if what == "tool"}
        if tool not in tools:
            raise BadInput(f"No run in this lab has asked for a tool {tool!r}. {suggest(tool, tools)}")
        grant_id = grants.give(chain, person, tool, campaign, calls, max_cost or {}, lifetime)
        grants.cover(chain.refresh(), [request.id for request in self._lab.inbox() if request.tool == tool])
        return next(grant for grant in self.list() if grant.id == grant_id)

    def revoke(self, grant: str) -> None:
        from labwarden.trust import grants

        grants.revoke(self._chain(), self._person("approve"), grant)

    def list(self) -> list[Grant]:
        from labwarden.trust.grants import list_grants

        return list_grants(self._chain()) if self._exists else []
