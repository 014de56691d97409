"""A run's requests to people, as the inbox shows them."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from labwarden.ledger.kinds.lab import DecisionRecord
from labwarden.ledger.kinds.run import RequestRecord
from labwarden.ledger.reading import stored_requests, stored_states
from labwarden.ledger.records import Record, timestamp
from labwarden.ledger.store import Store
from labwarden.trust.budget import added_up
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.people import approver_since
from labwarden.values.canonical import Json, Row, digest
from labwarden.values.decoding import plain
from labwarden.values.packing import unpack

#: These ask whether a tool call may start.
PERMISSIONS = ("approval", "proposal")
#: A run whose open requests are all of these kinds is `paused`, not `waiting`.
PAUSES = ("pause", "breakpoint")


@dataclass
class Request:
    """Kinds: approval, proposal, question, plan, in-doubt, check-in, pause, review, drift, breakpoint.

    States: open, approved, denied, answered, settled, expired, withdrawn.
    """

    id: str
    run: str
    kind: str
    state: str
    path: str
    agent: str
    tool: str | None
    #: What would run, after any edit by an earlier approver.
    args: Row
    why: list[str]
    #: Names this version of the request. Pass it back with a decision to be refused if it has changed.
    shown: str
    #: The parties that have approved this version.
    votes: list[str]
    #: The request's record, with plain values.
    fields: Row = field(repr=False)
    #: Why it no longer reflects the work, if a fork has overtaken it.
    outdated: str | None = None
    #: By party, why an approval of theirs no longer counts.
    lapsed: dict[str, str] = field(default_factory=dict)

    def tally(self, person: str | None = None) -> str:
        """Such as `1 of 2, yours is in`."""
        return f"{len(self.votes)} of {self.needs}" + (", yours is in" if person in self.votes else "")

    @property
    def needs(self) -> int:
        return int(self.fields.get("needs", 1))

    @property
    def cost(self) -> dict[str, float]:
        """The estimate. Of options, the highest in each unit."""
        estimates = [offer.get("estimate", {}) for offer in self.fields.get("options") or [self.fields]]
        return {unit: max(other.get(unit, 0) for other in estimates) for one in estimates for unit in one}

    @property
    def priced(self) -> bool:
        """False once an edit may have changed the cost, which only the run can work out."""
        offers = self.fields.get("options") or [self.fields]
        return not any(offer.get("cost_varies") for offer in offers) or any(self.args == one["args"] for one in offers)

    @property
    def group(self) -> str:
        """Requests that are alike but for their arguments share a group."""
        return f"{self.fields['campaign']}/{self.tool or self.agent}/{self.kind}"

    def to_json(self) -> Row:
        fields = self.fields
        return {
            **{name: value for name, value in vars(self).items() if name != "fields"},
            **{name: fields.get(name) for name in _SHOWN_FIELDS},
            "needs": self.needs,
            "cost": self.cost,
            "priced": self.priced,
            "group": self.group,
            "opened": timestamp(fields["at"]),
            "expires": fields.get("expires") and timestamp(fields["expires"]),
        }

    def __getitem__(self, name: str) -> Json:
        return self.to_json()[name]


_SHOWN_FIELDS = (
    "campaign",
    "label",
    "effect",
    "question",
    "choices",
    "options",
    "bounds",
    "reason",
    "details",
    "changed",
)


def total_cost(requests: Iterable[Request]) -> tuple[dict[str, float], int]:
    """What they cost together, and how many are left out of that because an edit has made their cost unknown."""
    costs = [request.cost if request.priced else None for request in requests]
    return added_up(filter(None, costs)), costs.count(None)


def binding(request: RequestRecord, edit: Json, pick: int | None) -> str:
    """What an approval is of. An edit or another pick makes a new version, which needs its own quorum."""
    return digest([request["id"], request.get("inputs_hash"), edit, pick])


def _state_now(request: RequestRecord, state: str) -> str:
    """The index learns that a request has expired only when its run next wakes."""
    return "expired" if state == "open" and time.time() > (request.get("expires") or float("inf")) else state


def request_states(store: Store, requests: Collection[RequestRecord]) -> dict[str, str]:
    """By id, for request records of one run."""
    states = stored_states(store, next(iter(requests))["chain"]) if requests else {}
    return {request["id"]: _state_now(request, states.get(request["id"], "open")) for request in requests}


def count_votes(chain: LabChain, request_id: str, version: str) -> tuple[list[str], dict[str, str]]:
    """The parties whose approval of this version counts now, and by party why another's does not."""
    counted, lapsed = [], {}
    for made in (record.data for record in chain.decisions(request_id) if record.data["verdict"] == "approve"):
        if made["via"] != "review" and not approver_since(chain, made["by"], made["seq"]):
            lapsed[made["by"]] = "their token was revoked, or no longer lets them approve"
        elif made["binds"] != version:
            lapsed[made["by"]] = "it was for the call before a later edit or pick"
        else:
            counted.append(made["by"])
    return counted, {party: why for party, why in lapsed.items() if party not in counted}


def view_now(chain: LabChain, record: Record[RequestRecord], state: str) -> Request:
    """With only those votes that still count, if it is open."""
    request = view(chain.store, record, state, [made.data for made in chain.decisions(record.data["id"])])
    if request.state == "open" and request.votes:
        request.votes, request.lapsed = count_votes(chain, request.id, request.shown)
    return request


def view(store: Store, record: Record[RequestRecord], state: str, decisions: Sequence[DecisionRecord]) -> Request:
    fields = plain(unpack(record.data, store.blob))
    state = _state_now(fields, state)
    approvals = [decision for decision in decisions if decision["verdict"] == "approve"]
    edit, pick = (approvals[-1].get("edit"), approvals[-1].get("pick")) if approvals else (None, None)
    shown = binding(record.data, edit, pick)
    chosen = fields["options"][pick - 1] if pick else fields
    return Request(
        id=fields["id"],
        run=record.chain,
        kind=fields["type"],
        state=state,
        path=fields["path"],
        agent=fields["agent"],
        tool=chosen.get("tool"),
        args={**chosen.get("args", {}), **plain(edit or {})},
        why=fields.get("why", []),
        shown=shown,
        votes=list(approvals[-1]["parties"]) if approvals else [],
        fields=fields,
    )


def list_requests(store: Store, run: str | None = None, everything: bool = False) -> list[Request]:
    """Oldest first. Without `everything`, only those that a person can still decide."""
    found = stored_requests(store, run, everything)
    has_votes = everything or any(record.data.get("needs", 1) > 1 for record, _ in found)
    chain = LabChain(store).refresh() if has_votes else None
    requests = [view_now(chain, record, state) if chain else view(store, record, state, []) for record, state in found]
    return [request for request in requests if everything or request.state == "open"]
