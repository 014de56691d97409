"""Follows the lab chain for one run: decisions, cancels, pauses, breakpoints, knobs, messages, contracts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from labwarden.ledger.kinds.lab import StopRecord
from labwarden.ledger.records import Record
from labwarden.runtime.effects.knobs import limit_of
from labwarden.runtime.replay.call import Call
from labwarden.runtime.requests import cite
from labwarden.trust.contract import Narrowing
from labwarden.trust.contract_file import parse_contract
from labwarden.values.decoding import decode

if TYPE_CHECKING:
    from labwarden.runtime.session import Session


class Steering:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._heard = 0
        self._stops = 0
        self.paused = bool(session.journal.start.get("paused"))
        #: Names of agents and tools.
        self.breakpoints: set[str] = set()
        #: By name, a knob's value and the record that set it. A fork's own settings have no record.
        self.knobs: dict[str, tuple[Any, Record | None]] = {
            name: (decode(value), None) for name, value in session.journal.start.get("knobs", {}).items()
        }
        #: The position in the lab chain up to which the run has heard everything.
        self.position = -1

    def listen(self) -> None:
        session, chain = self._session, self._session.chain.refresh()
        if len(chain.records) - 1 == self.position:
            return
        self.position = len(chain.records) - 1
        news = chain.about(session.journal.run)[self._heard :]
        self._heard += len(news)
        for record in news:
            self._hear(record)
        if len(chain.of_kind(StopRecord)) != self._stops:
            self._stops = len(chain.of_kind(StopRecord))
            session.waits.wake("halt")

    def _hear(self, record: Record) -> None:
        session, data = self._session, record.data
        is_new = record.seq not in session.journal.consumed
        match record.kind:
            case "decision" if data["request"] in session.journal.open_pauses:
                self._end_pause(data["request"])
            case "decision":
                session.waits.wake(data["request"])
            case "late":
                session.waits.wake(("late", data["path"]))
            case "cancel":
                reason = f": {data['reason']}" if data.get("reason") else "."
                session.end("cancelled", f"Cancelled by {data['by']}{reason}", **cite(record))
            case "pause":
                self.paused = data["on"]
                self._steered()
            case "breakpoint":
                (self.breakpoints.add if data["on"] else self.breakpoints.discard)(data["name"])
                self._steered()
            case "knob":
                self.knobs[data["name"]] = (decode(data["value"]), record)
                if data["name"].startswith(("budget.", "limit.")):
                    if is_new:
                        session.recorder.add({"kind": "heard", "knob": data["name"], **cite(record)})
                    session.warden.renew()
            case "message" if is_new:
                session.post.inject(record)
            case "contract" if is_new:
                session.warden.adopt(parse_contract(data["text"], data["file"]), **cite(record))

    def _steered(self) -> None:
        self._session.waits.wake("steering")
        self._session.dispatcher.send_back()

    def _end_pause(self, request_id: str) -> None:
        session = self._session
        closed = session.requests.take_in(request_id)
        if closed is not None and closed["outcome"] == "denied":
            reason = f": {closed['reason']}" if closed.get("reason") else "."
            session.end("cancelled", f"{', '.join(closed['by'])} did not let the paused run go on{reason}")
        session.waits.wake("halt")

    def stops_at(self, call: Call) -> str | None:
        """Why the call must wait in the queue, if it must. A breakpoint on an agent holds its mail too."""
        actor, run = call.scope.actor, self._session.journal.run
        hits = self.breakpoints & {call.name, actor.name, actor.role, call.kind == "message" and call.args.get("to")}
        if not (hits or self.paused):
            return None
        why = f"there is a breakpoint on {min(hits)}" if hits else "the run is paused"
        return f"{why}; go on with `labwarden step {run}` or `labwarden continue {run}`"

    def _named(self, prefix: str) -> dict[str, Any]:
        return {name.removeprefix(prefix): value for name, (value, _) in self.knobs.items() if name.startswith(prefix)}

    def budget_ceilings(self) -> dict[str, float]:
        """From the knobs named `budget.UNIT`."""
        return self._named("budget.")

    def narrowing(self) -> Narrowing:
        """From the knobs named `limit.TOOL.ARGUMENT`, each of which is a [lowest, highest]."""
        tools: dict[str, Any] = {}
        for name, ends in self._named("limit.").items():
            tool, argument = limit_of(name)
            tools.setdefault(tool, {"limits": {}})["limits"][argument] = ends
        return Narrowing(tools=tools)
