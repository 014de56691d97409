"""A run's side of its requests: opening them, and taking in what people decided."""

from __future__ import annotations

import hashlib
import time
from typing import Protocol, Unpack

from labwarden.errors import Refused
from labwarden.ledger.journal import Actor
from labwarden.ledger.kinds.lab import DecisionRecord
from labwarden.ledger.kinds.parts import Cites, Header, Mixed, only
from labwarden.ledger.kinds.run import (
    Asked,
    CallFields,
    ClosedRecord,
    Closing,
    Decided,
    OutcomeFields,
    ReasonNote,
    RequestRecord,
    RequestTerms,
)
from labwarden.ledger.recorder import Recorder
from labwarden.ledger.records import Record
from labwarden.runtime.permissions import Permissions
from labwarden.runtime.waits import Abandoned, Waiter, Waits
from labwarden.trust import grants
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import Json

_TAKEN_IN = ("verdict", "reason", "edit", "pick", "value", "files")


def cite(*records: Record[Header]) -> Cites:
    """The field by which a run's record names the lab records that it acted on."""
    return {"consumed": [(record.seq, record.hash) for record in records]}


def refusal(closed: ClosedRecord, what: str) -> Refused:
    if closed["outcome"] == "denied":
        reason = f": {closed['reason']}" if closed.get("reason") else "."
        return Refused("denied", f"{what} was denied by {', '.join(closed['by'])}{reason}")
    return Refused(closed["outcome"], f"{what} was not permitted: its request {closed['outcome']} with no decision.")


def refused(why: Refused) -> OutcomeFields:
    """The fields of a refused call's result."""
    return {"status": "refused", "error": {"kind": "Refused", "code": why.code, "message": str(why)}}


def _callers(actor: Actor | None) -> list[str]:
    return [] if actor is None else [actor.name, *_callers(actor.caller)]


class Asker(Waiter, Protocol):
    """A call, as far as a request tells of it."""

    path: str
    name: str
    actor: Actor
    args: Json

    @property
    def label(self) -> str | None: ...

    def header(self) -> CallFields: ...


class Answerer(Protocol):
    """Who answers a request in place of people."""

    def answer(self, call: Asker, request: RequestRecord) -> tuple[str, Closing]:
        """The outcome, and the further fields of the record that closes the request."""


class Requests:
    def __init__(
        self, recorder: Recorder, chain: LabChain, waits: Waits, permissions: Permissions, answerer: Answerer | None
    ) -> None:
        self._recorder, self._journal, self._chain = recorder, recorder.journal, chain
        self._waits, self._permissions, self._answerer = waits, permissions, answerer
        self._uncovered = [*self._journal.open_requests]

    def request_id(self, *key: object) -> str:
        """The same question has the same id in every process."""
        return hashlib.sha256(repr((self._journal.run, key)).encode()).hexdigest()[:12]

    def open(
        self,
        call: Asker,
        kind: str,
        request_id: str,
        fields: RequestTerms,
        shared: bool = False,
        lifetime: float | None = None,
    ) -> None:
        """A `shared` request is about the run or many calls, and stays open when this call ends."""
        if request_id in self._journal.requests:
            return
        header = call.header()
        reason: Mixed = self._journal.note(header.get("why", ""), ReasonNote) or {}
        asked: Asked = header
        request: RequestRecord = {
            "kind": "request",
            **asked,
            "id": request_id,
            "type": kind,
            "tool": call.name if call.kind == "tool" else None,
            "campaign": self._journal.campaign,
            "callers": _callers(call.actor),
            "requester": self._journal.start.get("requester"),
            "label": call.label,
            "reason": {name: reason[name] for name in ("summary", "retrieved", "scores") if name in reason} or None,
            "why": [],
            **fields,
        }
        if not shared:
            request["call"] = call.kind
        lifetime = lifetime or self._permissions.gate.requests.expire_after
        if lifetime and kind not in ("in-doubt", "pause", "breakpoint"):  # silence must not settle these
            request["expires"] = time.time() + lifetime
        self._recorder.add(request)
        self._uncovered.append(request_id)
        if self._answerer is not None:
            outcome, more = self._answerer.answer(call, request)
            self.close(request_id, outcome, **more)

    def decision(self, request_id: str) -> Record[DecisionRecord] | None:
        made = self._chain.decisions(request_id)
        return made[-1] if made and made[-1].data["outcome"] else None

    def take_in(self, request_id: str) -> ClosedRecord | None:
        """The request's `closed` record, written now if it has been decided or has expired."""
        if closed := self._journal.closed.get(request_id):
            return closed
        if (decision := self.decision(request_id)) is None:
            expires = self._journal.requests[request_id].get("expires")
            return self.close(request_id, "expired") if expires and time.time() > expires else None
        data = decision.data
        assert data["outcome"]
        taken: Decided = only(data, _TAKEN_IN)
        closing: Closing = {
            "by": data.get("parties", [data["by"]]),
            **taken,
            **cite(*self._chain.decisions(request_id)),
        }
        return self.close(request_id, data["outcome"], **closing)

    def close(self, request_id: str, outcome: str, **fields: Unpack[Closing]) -> ClosedRecord:
        closed = self._recorder.add({"kind": "closed", "request": request_id, "outcome": outcome, **fields})
        self._waits.wake(request_id)
        return closed

    def withdraw(self, path: str, keep: str | None = None) -> None:
        begun = self._journal.begun.get(path)
        for request_id in begun.requests if begun else ():
            if request_id in self._journal.open_requests and request_id != keep:
                self.close(request_id, "withdrawn")

    async def outcome(self, call: Waiter, request_id: str) -> ClosedRecord:
        """Wait until the request is closed."""
        waits = self._waits
        while request_id not in self._journal.closed:
            if (decision := self.decision(request_id)) is not None:
                await waits.take_turn(call, decision.data["at"], is_timer=False)
                if call.kind == "tool":  # it must not start once the agent's own time-out has passed
                    await waits.take_turn(call, time.time(), is_timer=False)
                if call.abandoned:
                    raise Abandoned
            if self.take_in(request_id) is None:
                await waits.park(call, request_id, until=self._journal.requests[request_id].get("expires"))
        return self._journal.closed[request_id]

    async def ask(
        self, call: Asker, kind: str, fields: RequestTerms, *key: object, shared: bool = False
    ) -> ClosedRecord:
        request_id = self.request_id(kind, *key) if shared else self.request_id(call.path, kind, *key)
        self.open(call, kind, request_id, fields, shared)
        return await self.outcome(call, request_id)

    def offer_to_grants(self) -> None:
        """Call after a commit, since a grant decides requests through the store as a person does."""
        if self._uncovered:
            opened, self._uncovered, still_open = self._uncovered, [], self._journal.open_requests
            if waiting := [one for one in opened if one in still_open and still_open[one].get("grantable")]:
                grants.cover(self._chain, waiting)
