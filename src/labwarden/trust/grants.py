"""Standing grants: one person's approval, given ahead, bounded in count, cost and time.

A grant acts by writing an ordinary decision for each request that it covers, so every use is in the ledger.
"""

from __future__ import annotations

import contextlib
import math
import secrets
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from labwarden.errors import BadInput, Refused, suggest
from labwarden.trust.decisions import OpenRequest, added_up
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.people import Person, approver_since
from labwarden.trust.requests import Request


@dataclass
class Grant:
    id: str
    by: str
    tool: str
    campaign: str
    max_calls: int
    max_cost: dict[str, float]
    given: float
    expires: float
    revoked: bool
    #: The requests that it has approved.
    uses: list[str]
    cost: dict[str, float]

    @property
    def active(self) -> bool:
        return not self.revoked and time.time() < self.expires and len(self.uses) < self.max_calls

    def covers(self, request: Request) -> bool:
        fields = request.fields
        if not (self.active and fields.get("grantable") and not request.fields.get("options")):
            return False
        if request.args != fields["args"]:  # somebody has edited it, so its estimate no longer holds
            return False
        bound, cost = fields["batch"], added_up([self.cost, request.cost])
        return (
            (request.tool, fields["campaign"]) == (self.tool, self.campaign)
            and len(self.uses) < bound["calls"]
            and time.time() < self.given + bound["seconds"]
            # A unit that the grant does not name was not granted.
            and all(amount <= self.max_cost.get(unit, 0) for unit, amount in cost.items())
            and all(cost.get(unit, 0) <= limit for unit, limit in bound["cost"].items())
        )


def list_grants(chain: LabChain) -> list[Grant]:
    revoked = {record.data["grant"] for record in chain.of_kind("revocation")}
    grants = {
        data["id"]: Grant(
            data["id"], data["by"], data["tool"], data["campaign"], data["max_calls"], data["max_cost"],
            data["at"], data["expires"], data["id"] in revoked, [], {},
        )
        for data in (record.data for record in chain.of_kind("grant"))
    }  # fmt: skip
    for record in chain.of_kind("decision") if grants else ():
        if grant := grants.get(record.data.get("grant")):
            grant.uses.append(record.data["request"])
            grant.cost = added_up([grant.cost, record.data["estimate"]])
    return list(grants.values())


def give(
    chain: LabChain,
    person: Person,
    tool: str,
    campaign: str,
    calls: int,
    cost: Mapping[str, float],
    lifetime: float,
) -> str:
    person.require("approve")
    if calls < 1 or not all(0 <= amount < math.inf for amount in cost.values()):
        raise BadInput("A grant needs a count of 1 or more, and costs that are finite and not negative.")
    grant_id = secrets.token_hex(4)
    bounds = {"max_calls": calls, "max_cost": dict(cost), "expires": time.time() + lifetime}
    chain.tell("grant", {"id": grant_id, "tool": tool, "campaign": campaign, **bounds, **person.signature()})
    return grant_id


def revoke(chain: LabChain, person: Person, grant_id: str) -> None:
    known = [grant.id for grant in list_grants(chain)]
    if grant_id not in known:
        raise BadInput(f"There is no grant {grant_id!r}. {suggest(grant_id, known)}")
    chain.tell("revocation", {"grant": grant_id, **person.require("approve").signature()})


def cover(chain: LabChain, request_ids: Iterable[str]) -> None:
    """Approve those of these requests that a grant covers."""
    if not any(grant.active for grant in list_grants(chain)):
        return
    for request_id in request_ids:
        for grant_id in [grant.id for grant in list_grants(chain) if grant.active]:
            with chain.store.transaction(), contextlib.suppress(BadInput, Refused):  # decided, or not theirs
                grant = next(grant for grant in list_grants(chain.refresh()) if grant.id == grant_id)
                given = next(record for record in chain.of_kind("grant") if record.data["id"] == grant_id)
                opened, person = OpenRequest(chain, request_id), approver_since(chain, grant.by, given.seq)
                if person and grant.covers(opened.request):
                    opened.approve(replace(person, via="grant"), grant=grant.id, estimate=opened.request.cost)
    chain.refresh()
