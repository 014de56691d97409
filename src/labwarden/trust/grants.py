"""Standing grants: one person's approval, given ahead, bounded in count, cost and time.

A grant acts by writing an ordinary decision for each request that it covers, so every use is in the ledger.
"""

from __future__ import annotations

import contextlib
import math
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from labwarden.errors import BadInput, Refused, suggest
from labwarden.ledger.kinds.lab import DecisionRecord, GrantRecord, RevocationRecord, VersionRecord
from labwarden.ledger.kinds.parts import Basis
from labwarden.trust.basis import basis_of, changed_files, changed_version
from labwarden.trust.budget import added_up, exceeds
from labwarden.trust.decisions import OpenRequest
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.people import Person, approver_since
from labwarden.trust.requests import Request
from labwarden.values.units import show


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
    #: The version of the tool that it is for, and the content of each file that a call under it has named.
    basis: Basis = field(default_factory=lambda: Basis(version=None, files={}))
    #: The calls that waited when it was given and that it leaves to a person, each as `RUN/PATH`.
    leaves: list[str] = field(default_factory=list)

    @property
    def active(self) -> bool:
        return not self.revoked and time.time() < self.expires and len(self.uses) < self.max_calls

    def is_for(self, basis: Basis) -> bool:
        return not (changed_version(self.basis, basis) or changed_files(self.basis, basis))

    def obstacle(self, request: Request) -> str | None:
        """Why its bounds do not take this request in, if they do not."""
        fields = request.fields
        if not can_be_granted(request, self.tool, self.campaign):
            return f"a grant for {self.tool} in {self.campaign} cannot stand for a person there"
        bound, cost = fields["batch"], added_up([self.cost, request.cost])
        if not self.active or len(self.uses) >= bound["calls"] or time.time() >= self.given + bound["seconds"]:
            return f"its {min(self.max_calls, bound['calls'])} calls or its time would be used up"
        for unit, amount in cost.items():
            # A unit that the grant does not name was not granted.
            if exceeds(amount, most := min(self.max_cost.get(unit, 0), bound["cost"].get(unit, math.inf))):
                return f"the calls would cost {show(amount, unit)}, and it allows {show(most)}"
        return None

    def covers(self, request: Request) -> bool:
        """Of a request that nobody has named for it."""
        is_news = request.fields.get("changed") or _place(request) in self.leaves
        return not (is_news or self.obstacle(request)) and self.is_for(basis_of(request.fields))

    def shortfalls(self, request: Request) -> list[str]:
        """Where it would cover less than it says, for calls like this one."""
        bound, found = request.fields["batch"], []
        if self.max_calls > bound["calls"]:
            found.append(f"the contract lets a grant cover {bound['calls']} calls at most")
        if self.expires - self.given > bound["seconds"] + 60:
            found.append(f"the contract lets a grant last {show(bound['seconds'] / 3600, 'h')} at most")
        for unit, amount in request.cost.items():
            if amount and unit not in self.max_cost:
                found.append(f"a call costs {show(amount, unit)}, and the grant allows none")
            if exceeds(self.max_cost.get(unit, 0), bound["cost"].get(unit, math.inf)):
                found.append(f"the contract lets a grant cover {show(bound['cost'][unit], unit)} at most")
        return found


def _place(request: Request) -> str:
    return f"{request.run}/{request.path}"


def can_be_granted(request: Request, tool: str, campaign: str) -> bool:
    """One that somebody has edited cannot, since its estimate no longer holds."""
    fields = request.fields
    is_plain = fields.get("grantable") and not fields.get("options") and request.args == fields["args"]
    return bool(is_plain) and (request.tool, fields["campaign"]) == (tool, campaign)


def _version_when(chain: LabChain, given: GrantRecord) -> str | None:
    """A grant that names no version is for the one that the lab had last seen."""
    seen = (data for data in reversed(chain.of_kind(VersionRecord)) if data["seq"] < given["seq"])
    return next((data["version"] for data in seen if (data["what"], data["name"]) == ("tool", given["tool"])), None)


def list_grants(chain: LabChain) -> list[Grant]:
    revoked = {record["grant"] for record in chain.of_kind(RevocationRecord)}
    grants = {
        data["id"]: Grant(
            data["id"], data["by"], data["tool"], data["campaign"], data["max_calls"], data["max_cost"],
            data["at"], data["expires"], data["id"] in revoked, [], {},
            {"version": data.get("version") or _version_when(chain, data), "files": {}}, data.get("leaves", []),
        )
        for data in chain.of_kind(GrantRecord)
    }  # fmt: skip
    for decision in chain.of_kind(DecisionRecord) if grants else ():
        if grant := grants.get(decision.get("grant", "")):
            _count_use(grant, decision)
    return list(grants.values())


def _count_use(grant: Grant, decision: DecisionRecord) -> None:
    grant.uses.append(decision["request"])
    grant.cost = added_up([grant.cost, decision["estimate"]])
    grant.basis["files"] |= decision.get("named_files", {})


def outgrown(chain: LabChain, tool: str, campaign: str, basis: Basis) -> Grant | None:
    """The newest grant in force for these calls, if none is for the tool and files as they are now."""
    alike = [grant for grant in list_grants(chain) if grant.active and (grant.tool, grant.campaign) == (tool, campaign)]
    return alike[-1] if alike and not any(grant.is_for(basis) for grant in alike) else None


def _use(grant: Grant, opened: OpenRequest, person: Person) -> None:
    request = opened.request
    files = basis_of(request.fields)["files"] or None
    made = opened.approve(replace(person, via="grant"), grant=grant.id, estimate=request.cost, named_files=files)
    _count_use(grant, made.data)


def draft(person: Person, tool: str, campaign: str, calls: int, cost: Mapping[str, float], lifetime: float) -> Grant:
    person.require("approve")
    if calls < 1 or not all(0 <= amount < math.inf for amount in cost.values()):
        raise BadInput("A grant needs a count of 1 or more, and costs that are finite and not negative.")
    now = time.time()
    return Grant(
        secrets.token_hex(4), person.name, tool, campaign, calls, dict(cost), now, now + lifetime, False, [], {}
    )


def give(
    chain: LabChain, person: Person, grant: Grant, waiting: Sequence[Request], named: Sequence[OpenRequest] | None
) -> None:
    """In a transaction. It approves all of the `named` requests or is refused; with None, what it can of `waiting`."""
    chosen = list(waiting) if named is None else [opened.request for opened in named]
    chain.tell(
        {
            "kind": "grant",
            "id": grant.id,
            "tool": grant.tool,
            "campaign": grant.campaign,
            "max_calls": grant.max_calls,
            "max_cost": grant.max_cost,
            "expires": grant.expires,
            "version": basis_of(chosen[-1].fields)["version"] if chosen else None,
            "leaves": sorted(set(map(_place, waiting)) - set(map(_place, chosen))),
            **person.signature(),
        }
    )
    for opened in named or ():
        if problem := grant.obstacle(opened.request) or next(iter(grant.shortfalls(opened.request)), None):
            raise BadInput(f"No grant was given, for request {opened.request.id}: {problem}. Change its bounds.")
        _use(grant, opened, person)
    for request in waiting if named is None else ():
        with contextlib.suppress(BadInput, Refused):  # decided, or not theirs
            if not grant.obstacle(request):
                _use(grant, OpenRequest(chain, request.id, request.shown), person)


def revoke(chain: LabChain, person: Person, grant_id: str) -> None:
    known = [grant.id for grant in list_grants(chain)]
    if grant_id not in known:
        raise BadInput(f"There is no grant {grant_id!r}. {suggest(grant_id, known)}")
    chain.tell({"kind": "revocation", "grant": grant_id, **person.require("approve").signature()})


def cover(chain: LabChain, request_ids: Iterable[str]) -> None:
    """Approve those of these requests that a grant covers."""
    if not any(grant.active for grant in list_grants(chain)):
        return
    for request_id in request_ids:
        for grant_id in [grant.id for grant in list_grants(chain) if grant.active]:
            with chain.store.transaction(), contextlib.suppress(BadInput, Refused):  # decided, or not theirs
                grant = next(grant for grant in list_grants(chain.refresh()) if grant.id == grant_id)
                given = next(record for record in chain.of_kind(GrantRecord) if record["id"] == grant_id)
                opened, person = OpenRequest(chain, request_id), approver_since(chain, grant.by, given["seq"])
                if person and grant.covers(opened.request):
                    _use(grant, opened, person)
    chain.refresh()
