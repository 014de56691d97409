"""People's decisions on requests. Each is checked and recorded in one transaction."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from labwarden.errors import BadInput, Refused, StoreError, suggest
from labwarden.ledger.kinds.lab import DecisionRecord, DecisionTerms
from labwarden.ledger.kinds.parts import Files
from labwarden.ledger.kinds.run import Decided
from labwarden.ledger.reading import find_request
from labwarden.ledger.records import Record
from labwarden.trust import requests
from labwarden.trust.basis import files_named
from labwarden.trust.budget import added_up
from labwarden.trust.edits import read_edit, schema_problem
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.people import Person
from labwarden.trust.requests import PERMISSIONS, Request
from labwarden.trust.secrets import Redactor
from labwarden.values.canonical import Json
from labwarden.values.decoding import decode, plain
from labwarden.values.encoding import encode
from labwarden.values.typed import Misread, read_as
from labwarden.values.units import show

_HOW = {
    "question": "Answer it with `labwarden answer {id} VALUE`, or deny it.",
    "in-doubt": "Find out what happened, then `labwarden settle {id}` with --done VALUE, --retry or --failed.",
}


class OpenRequest:
    """A request that can be decided. Make and use it inside one transaction, after a `refresh`."""

    def __init__(self, chain: LabChain, request_id: str, shown: str | None = None) -> None:
        self._chain = chain
        self._redact = Redactor(chain.store.folder)
        self.record, state = find_request(chain.store, request_id)
        key = chain.store.public_keys().get(self.record.data["key"])
        if key is None or not key.signed(self.record.body, self.record.signature):
            raise StoreError(f"Record {self.record.name} was altered. Run `labwarden verify`.")
        self._earlier = [record.data for record in chain.decisions(request_id)]
        self.request: Request = requests.view_now(chain, self.record, state)
        if self.request.state != "open":
            raise BadInput(f"Request {request_id} is already {self.request.state}. The inbox lists open ones.")
        if shown is not None and shown != self.request.shown:
            raise BadInput(f"Request {request_id} has changed since you saw it. Look at it again.")

    def _expect(self, fits: bool) -> None:
        if not fits:
            kind, how = self.request.kind, _HOW.get(self.request.kind, "Approve or deny it.")
            raise BadInput(f"Request {self.request.id} is of the kind {kind!r}. {how.format(id=self.request.id)}")

    def check_party(self, person: Person) -> None:
        fields = self.request.fields
        if person.via == "review":
            if person.name != f"agent:{fields.get('reviewer')}" or fields["reviewer"] in fields["callers"]:
                raise Refused("self-approval", f"{person.name} cannot review request {self.request.id}.")
            return
        if (
            self.request.kind == "question"
            and person.name == fields.get("requester")
            and "tasks.start" in person.scopes
        ):
            return  # a clarification is for whoever asked for the work
        # A held call still meets the gate after it is let go, so steering it approves nothing.
        person.require("steer" if self.request.kind == "breakpoint" and "steer" in person.scopes else "approve")
        if person.name == fields.get("requester") or (person.via != "account" and person.name in fields["callers"]):
            raise Refused("self-approval", f"{person.name} made this request, so someone else must decide it.")
        if fields.get("approvers") is not None and person.name not in fields["approvers"]:
            named = ", ".join(fields["approvers"])
            raise Refused("not-an-approver", f"Only {named} may decide on {self.request.tool}. Ask one of them.")

    def _record(self, person: Person, verdict: str, outcome: str | None, **more: object) -> Record[DecisionRecord]:
        self.check_party(person)
        fields: DecisionRecord = {
            "kind": "decision",
            "request": self.request.id,
            "run": self.request.run,
            "verdict": verdict,
            "outcome": outcome,
            **person.signature(),
            "shown": {"record": self.record.hash, "version": self.request.shown},
            "inputs_hash": self.record.data.get("inputs_hash"),
        }
        said: DecisionTerms = self._redact({name: value for name, value in more.items() if value is not None})
        return self._chain.tell({**fields, **said})

    def approve(
        self,
        person: Person,
        reason: str | None = None,
        edit: Mapping[str, object] | None = None,
        pick: int | None = None,
        **more: object,
    ) -> Record[DecisionRecord]:
        self._expect(self.request.kind not in _HOW)
        encoded, pick = self._version(edit, pick)
        binds = requests.binding(self.record.data, encoded, pick)
        parties, _ = requests.count_votes(self._chain, self.request.id, binds)
        if person.name in parties:
            raise Refused("voted", f"{person.name} has already approved this. It needs another person.")
        parties.append(person.name)
        enough = len(parties) >= self.request.needs and any(not name.startswith("agent:") for name in parties)
        outcome = "approved" if enough else None
        return self._record(
            person,
            "approve",
            outcome,
            reason=reason,
            edit=encoded,
            pick=pick,
            binds=binds,
            parties=parties,
            files=self._files_edited_in(encoded, pick, binds),
            **more,
        )

    def _files_edited_in(self, edit: Json, pick: int | None, binds: str) -> Files | None:
        """The content of the files that an edit names, as it was when the edit was first approved."""
        offer = self.request.fields["options"][pick - 1] if pick else self.request.fields
        if not edit or "basis" not in offer:
            return None
        first = next((made.get("files") for made in self._earlier if made.get("binds") == binds), None)
        return first or files_named(edit, offer["schema"], offer["bounds"], offer["basis"]["folder"]) or None

    def _version(self, edit: Mapping[str, object] | None, pick: int | None) -> tuple[Json, int | None]:
        """A later approver approves what the last one did, unless they change it."""
        fields, options = self.request.fields, self.request.fields.get("options") or []
        approvals: list[Decided] = [made for made in self._earlier if made["verdict"] == "approve"]
        last = approvals[-1] if approvals else Decided()
        pick = last.get("pick") if pick is None else pick
        if (options or pick is not None) and pick not in range(1, len(options) + 1):
            offered = f"offers {len(options)} options. Pick one by its number" if options else "offers no options"
            raise BadInput(f"Request {self.request.id} {offered}.")
        before = last.get("edit") if pick == last.get("pick") else None
        if edit is None:
            return before, pick
        offer = options[pick - 1] if pick else fields
        if "schema" not in offer:
            raise BadInput(f"Request {self.request.id} has nothing to edit. Approve or deny it as it is.")
        changed = read_edit({"tool": self.request.kind, **offer}, edit)
        return self._redact(encode({**decode(before or {}), **changed})) or None, pick

    def deny(self, person: Person, reason: str | None = None, **more: object) -> Record[DecisionRecord]:
        if self.request.kind == "in-doubt":
            return self.settle(person, "failed", reason=reason)
        return self._record(person, "deny", "denied", reason=reason, **more)

    def answer(self, person: Person, value: object) -> Record[DecisionRecord]:
        self._expect(self.request.kind == "question")
        if choices := self.request.fields.get("choices"):
            with contextlib.suppress(Misread):
                value = read_as(value, {"enum": choices})
            if (given := plain(encode(value))) not in choices:
                raise BadInput(f"{given!r} is not one of the choices. {suggest(str(given), map(str, choices))}")
        is_text = isinstance(value, str) and (self.request.fields.get("value_schema") or {}).get("type") == "string"
        value = self._read_value(str(value) if is_text else value)  # its quotes are part of an answer in words
        return self._record(person, "answer", "answered", value=[encode(value)])

    def settle(
        self, person: Person, verdict: str, value: object = None, reason: str | None = None
    ) -> Record[DecisionRecord]:
        """`done` with the call's result, `retry` if it did not happen, or `failed` to give it up."""
        self._expect(self.request.kind == "in-doubt")
        if verdict not in ("done", "retry", "failed"):
            raise BadInput(f"A call in doubt is settled as done, retry or failed, not {verdict!r}.")
        if verdict == "done":
            value = self._read_value(value)
        return self._record(person, verdict, "settled", reason=reason, value=[encode(value)])

    def _read_value(self, value: object) -> Any:
        schema = self.request.fields.get("value_schema")
        try:
            value = read_as(value, schema)
            problem = schema and schema_problem(plain(encode(value)), schema)
        except Misread as error:
            problem = str(error)
        if problem:
            raise BadInput(f"That value does not fit: {problem}. The request is still open.")
        return value


def check_batch(batch: Sequence[Request], max_cost: Mapping[str, float] | None, edits: bool) -> None:
    """A batch stays within what the person says, and what each request's contract says."""
    cost = added_up(request.cost for request in batch)
    bounds = [request.fields["batch"] for request in batch if request.kind in PERMISSIONS and len(batch) > 1]
    if len(batch) > (most := min((bound["calls"] for bound in bounds), default=len(batch))):
        raise Refused("batch", f"The contract allows {most} approvals at once, not {len(batch)}. Approve fewer.")
    if (idle := (max_cost or {}).keys() - cost.keys()) and (unbounded := cost.keys() - (max_cost or {}).keys()):
        raise BadInput(f"These calls cost no {min(idle)!r}. {suggest(min(idle), unbounded)}")
    for request in batch if max_cost or any(bound["cost"] for bound in bounds) else ():
        offers = request.fields.get("options") or [request.fields]
        if not request.priced or (edits and any(offer.get("cost_varies") for offer in offers)):
            problem = f"An edit can change what request {request.id} costs, so no bound on cost can be checked now."
            raise Refused("batch", f"{problem} Approve it alone, with no bound on cost. The budget still holds.")
    for limits in [max_cost or {}, *(bound["cost"] for bound in bounds)]:
        for unit, limit in limits.items():
            if not cost.get(unit, 0) <= limit:
                problem = (
                    f"These calls cost {show(cost.get(unit, 0), unit)}, above the bound of {show(limit)} for a batch."
                )
                raise Refused("batch", f"{problem} Approve fewer.")
