"""`Lab` methods that pause, step, message and tune a run while it goes on."""

from __future__ import annotations

import time
from collections.abc import Collection
from typing import TYPE_CHECKING, TypeGuard

from labwarden.account.mail import Mail
from labwarden.errors import BadInput, suggest
from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.ledger.index import ENDED
from labwarden.ledger.kinds.lab import BreakpointRecord, KnobRecord, MessageRecord, PauseRecord
from labwarden.ledger.kinds.parts import Header
from labwarden.ledger.reading import start_of
from labwarden.ledger.records import Record
from labwarden.runs.scheduler import Scheduler
from labwarden.trust.requests import Request, list_requests
from labwarden.values.canonical import Row
from labwarden.values.typed import read_like

if TYPE_CHECKING:
    from labwarden.runs.decisions import Act


_STEP_PATIENCE = 3  # seconds that a step waits for a live run, which may be in a long call, to stop again


def _is_message(record: Record[Header]) -> TypeGuard[Record[MessageRecord]]:
    return record.kind == "message"


class Controls(LabBase):
    def _steerable(self, run: str | Run) -> Run:
        self._access.person("steer")
        found = self.get(run)
        if found.status in ENDED:
            raise BadInput(f"Run {found.id} is {found.status}, so it cannot be steered. Fork it instead.")
        return found

    def _steer(self, said: PauseRecord | BreakpointRecord | MessageRecord | KnobRecord) -> None:
        said.update(self._access.person("steer").signature())
        self._store.tell(said)

    def _let_go_on(self, run: Run) -> Run:
        if "run" in self._access.person("steer").scopes:
            Scheduler(self._access.chain()).go_on(run.id)
        return run

    def pause(self, run: str | Run, reason: str | None = None) -> Run:
        """Hold each further tool call, model call and message in the queue. Calls under way finish."""
        found = self._steerable(run)
        self._steer({"kind": "pause", "run": found.id, "on": True, "reason": reason})
        return found

    def step(
        self, run: str | Run, count: int = 1, *, drive: bool = True, held: str | Request | None = None
    ) -> list[Request]:
        """Let the oldest queued calls go, and stay paused. Gives those calls. They still meet the gate.

        `held` names the first to go, in place of whichever is oldest by now. Without `drive`, a run that is not live
        is left for `resume` or a worker.
        """
        if count < 1:
            raise BadInput("Step by one call or more.")
        found, released = self._steerable(run), list[Request]()
        if not self.steering(found)["paused"]:
            self.pause(found)
        if held is not None:
            if (first := self._held(held)).run != found.id:
                raise BadInput(f"{first.id} is in the queue of run {first.run}, not of run {found.id}.")
            released.append(self._decide_held(first))
        while len(released) < count:
            if drive and not self.queue(found):
                self._to_next_stop(found)
            if not (queue := self.queue(found)):
                break
            released.append(self._decide_held(queue[0]))
        if drive and released:
            self._to_next_stop(found)
        return released

    def _to_next_stop(self, run: Run) -> None:
        deadline = time.monotonic() + _STEP_PATIENCE
        self._let_go_on(run)
        while run.live and not run.requests and time.monotonic() < deadline:
            time.sleep(0.05)

    def proceed(self, run: str | Run, *, drive: bool = True, held: Collection[str] | None = None) -> Run:
        """End the pause and let the queue go. The run stops again at the next breakpoint.

        With `held`, the ids that were seen in the queue, a call that has since come to a breakpoint stays there.
        """
        found = self._steerable(run)
        with self._store.transaction():
            was_paused = self.steering(found)["paused"]
            self._steer({"kind": "pause", "run": found.id, "on": False})
            for request in self.queue(found):
                # A call that only the pause held goes by itself, unless a newer breakpoint now holds it.
                at_breakpoint = not was_paused or request.why[0].startswith("there is a breakpoint")
                if at_breakpoint and (held is None or request.id in held):
                    self._decide_held(request)
        return self._let_go_on(found) if drive else found

    def set_breakpoint(self, run: str | Run, name: str, *, on: bool = True) -> list[str]:
        """Hold the calls of a tool, or the calls and mail of an agent or role. Gives the breakpoints now set."""
        from labwarden.runs.steering import check_breakpoint

        found = self._steerable(run)
        if on:
            check_breakpoint(found._journal, name)
        elif name not in (names := self.steering(found)["breakpoints"]):
            raise BadInput(f"Run {found.id} has no breakpoint on {name!r}. {suggest(name, names)}")
        self._steer({"kind": "breakpoint", "run": found.id, "name": name, "on": on})
        return list(self.steering(found)["breakpoints"])

    def steering(self, run: str | Run) -> Row:
        """Whether a person has paused the run, its breakpoints, and its queue."""
        run_id = self._access.run_id(run)
        chain, began_paused = self._access.chain(), bool(start_of(self._store, run_id).get("paused"))
        paused = [began_paused, *(said["on"] for said in chain.of_kind(PauseRecord, run_id))][-1]
        breakpoints = {said["name"]: said["on"] for said in chain.of_kind(BreakpointRecord, run_id)}
        queue = [
            {**held.to_json(), "call": held.fields["call"], "name": held.fields["name"]} for held in self.queue(run)
        ]
        names = [name for name, on in breakpoints.items() if on]
        return {"run": run_id, "paused": paused, "breakpoints": names, "queue": queue}

    def queue(self, run: str | Run) -> list[Request]:
        """The calls and messages that a pause or a breakpoint holds, oldest first."""
        return [one for one in list_requests(self._store, self._access.run_id(run)) if one.kind == "breakpoint"]

    def _held(self, held: str | Request) -> Request:
        held = self.request(held)
        if held.kind != "breakpoint":
            raise BadInput(f"{held.id} is a request of the kind {held.kind!r}, not in a queue. See `labwarden inbox`.")
        return held

    def _decide_held(self, held: Request, act: Act = lambda opened, person: opened.approve(person)) -> Request:
        from labwarden.runs.decisions import decide

        return self.request(*decide(self._access, [held.id], lambda: self._access.person("steer"), act))

    def edit_queued(self, held: str | Request, value: object, reason: str | None = None) -> Request:
        """Let a queued message go with this body, or a queued tool call with these arguments changed."""
        found = self._held(held)
        is_message = found.fields["call"] == "message"
        read = read_like(value, found.args["body"] if is_message else found.args)
        edit = {"body": read} if is_message else read
        return self._decide_held(found, lambda opened, person: opened.approve(person, reason, edit))

    def drop_queued(self, held: str | Request, reason: str | None = None) -> Request:
        """A dropped message never arrives. A dropped call raises `lw.Refused` in its agent."""
        return self._decide_held(self._held(held), lambda opened, person: opened.deny(person, reason))

    def send(self, run: str | Run, body: object, to: str | None = None) -> Row:
        """Put a message in the mailbox of one agent, or of every agent that the run has met.

        Gives its row of `sent`.
        """
        from labwarden.runs.steering import read_message

        found = self._steerable(run)
        self._steer(read_message(found._journal, body, to))
        return self.sent(found)[-1]

    def sent(self, run: str | Run) -> list[Row]:
        """People's messages to the run. The `outcome` of each is `ok` once read, `queued`, or `undelivered`."""
        said = self._access.chain().about(self._access.run_id(run))
        records = [record for record in said if _is_message(record)]
        return list(map(Mail(self._access.journal(run)).row, records)) if records else []

    def knobs(self, run: str | Run) -> list[Row]:
        """Each knob of the run: its value now, its type and range, and who turned it and why."""
        from labwarden.runs.steering import knob_rows

        return knob_rows(self._access.chain(), self._access.journal(run))

    def turn_knob(self, run: str | Run, name: str, value: object, reason: str) -> Row:
        """The agent gets the value when it next reads the knob. `budget.UNIT` and `limit.TOOL.ARG` act at once."""
        from labwarden.runs.steering import read_turn

        found = self._steerable(run)
        self._steer(read_turn(self._access.chain(), found._journal, name, value, reason))
        return next(row for row in self.knobs(found) if row["name"] == name)
