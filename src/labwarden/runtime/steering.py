"""Follows the lab chain for one run: decisions, cancels, pauses, breakpoints, knobs, messages, contracts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from labwarden.ledger.kinds.lab import CancelRecord, KnobRecord, News, StopRecord
from labwarden.ledger.kinds.parts import Cites
from labwarden.ledger.kinds.run import ClosedRecord, Offer, ResultRecord
from labwarden.ledger.recorder import Recorder
from labwarden.ledger.records import Record
from labwarden.runtime.lifecycle import Lifecycle
from labwarden.runtime.permissions import Permissions
from labwarden.runtime.replay.mailboxes import persons_message
from labwarden.runtime.requests import Asker, Requests, cite
from labwarden.runtime.waits import Waiter, Waits
from labwarden.trust.contract_file import parse_contract
from labwarden.trust.lab_chain import LabChain


def _because(data: CancelRecord | ClosedRecord) -> str:
    return f": {data['reason']}" if data.get("reason") else "."


@dataclass
class Steering:
    recorder: Recorder
    chain: LabChain
    waits: Waits
    lifecycle: Lifecycle
    permissions: Permissions
    requests: Requests
    #: Takes a result that no call asked for, to deliver in its turn.
    deliver_later: Callable[[ResultRecord], None]

    def __post_init__(self) -> None:
        self._journal = self.recorder.journal
        self._heard = self._stops = 0
        self.paused = bool(self._journal.start.get("paused"))
        #: Names of agents and tools.
        self.breakpoints: set[str] = set()
        #: By name, the record that last turned a knob.
        self.knobs: dict[str, tuple[KnobRecord, Cites]] = {}
        #: The position in the lab chain up to which the run has heard everything.
        self.position = -1

    def listen(self) -> None:
        chain = self.chain.refresh()
        if len(chain.records) - 1 == self.position:
            return
        self.position = len(chain.records) - 1
        news = chain.about(self._journal.run)[self._heard :]
        self._heard += len(news)
        for record in news:
            self._hear(record)
        if len(chain.of_kind(StopRecord)) != self._stops:
            self._stops = len(chain.of_kind(StopRecord))
            self.waits.wake("halt")

    def _hear(self, record: Record[News]) -> None:
        data, is_new = record.data, record.seq not in self._journal.consumed
        match data["kind"]:
            case "decision" if data["request"] in self._journal.open_pauses:
                self._end_pause(data["request"])
            case "decision":
                self.waits.wake(data["request"])
            case "late":
                self.waits.wake(("late", data["path"]))
            case "cancel":
                self.lifecycle.end("cancelled", f"Cancelled by {data['by']}{_because(data)}", **cite(record))
            case "pause":
                self.paused = data["on"]
                self._steered()
            case "breakpoint":
                (self.breakpoints.add if data["on"] else self.breakpoints.discard)(data["name"])
                self._steered()
            case "knob":
                self.knobs[data["name"]] = data, cite(record)
                if data["name"].startswith(("budget.", "limit.")):
                    if is_new:
                        self.recorder.add({"kind": "heard", "knob": data["name"], **cite(record)})
                    self.permissions.turn(data["name"], data["value"])
            case "message" if is_new:
                self.deliver_later(self.recorder.add(persons_message(self._journal, data, cite(record))))
            case "contract" if is_new:
                self.permissions.adopt(parse_contract(data["text"], data["file"] or ""), **cite(record))

    def _steered(self) -> None:
        self.waits.wake("steering")
        self.permissions.changed()

    def _end_pause(self, request_id: str) -> None:
        closed = self.requests.take_in(request_id)
        if closed is not None and closed["outcome"] == "denied":
            who = ", ".join(closed["by"])
            self.lifecycle.end("cancelled", f"{who} did not let the paused run go on{_because(closed)}")
        self.waits.wake("halt")

    async def while_halted(self, call: Waiter) -> bool:
        """Waits once if no call may start, and says whether it did."""
        if why := self.permissions.halted:
            await self.waits.park(call, "halt", why=why)
        return bool(why)

    def may_stop(self, call: Asker) -> bool:
        """Whether a person may have a say in the call before the gate does, or has had one."""
        return bool(self.paused or self.breakpoints or call.path in self._journal.begun)

    async def stop_for_person(self, call: Asker, editable: Offer) -> ClosedRecord | None:
        """On a paused run or at a breakpoint, the call waits in the queue. Returns the decision, if one is made."""
        if not self.may_stop(call):
            return None
        request_id = self.requests.request_id(call.path, "breakpoint")
        if why := self._stops_at(call):
            self.requests.open(call, "breakpoint", request_id, {"why": [why], **editable})
        while request_id in self._journal.requests:
            if closed := self.requests.take_in(request_id):
                return None if closed["outcome"] == "withdrawn" else closed
            if self._stops_at(call):
                await self.waits.park(call, request_id, "steering")
            else:
                self.requests.close(request_id, "withdrawn")
        return None

    def _stops_at(self, call: Asker) -> str | None:
        """Why the call must wait in the queue, if it must. A breakpoint on an agent stops its mail too."""
        actor, run = call.actor, self._journal.run
        hits = self.breakpoints & {call.name, actor.name, actor.role, call.kind == "message" and call.args.get("to")}
        if not (hits or self.paused):
            return None
        why = f"there is a breakpoint on {min(hits)}" if hits else "the run is paused"
        return f"{why}; go on with `labwarden step {run}` or `labwarden continue {run}`"
