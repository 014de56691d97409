"""Commits intents. Calls that are ready together share one transaction with their reservations."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass

from labwarden.errors import Refused
from labwarden.ledger.accounts import holds_anything
from labwarden.ledger.kinds.run import IntentRecord
from labwarden.ledger.recorder import Recorder
from labwarden.runtime.calls.approvals import still_as_approved
from labwarden.runtime.permissions import Permissions
from labwarden.runtime.replay.call import ToolCall
from labwarden.runtime.requests import Requests
from labwarden.runtime.waits import Abandoned, Waits
from labwarden.trust.facts import Facts
from labwarden.trust.verdict import Queued, Subject, admit, alarms_of, unearned

_MOST_THREADS = 1000  # further calls wait before their intent, so a crash leaves none of them in doubt


@dataclass
class _Ticket:
    call: ToolCall
    subject: Subject
    #: True to start, False to go through the gate again, or a refusal.
    answer: bool | Refused | None = None


@dataclass
class Intents:
    recorder: Recorder
    waits: Waits
    permissions: Permissions
    requests: Requests
    #: Takes in what other processes have said.
    listen: Callable[[], None]

    def __post_init__(self) -> None:
        self._journal = self.recorder.journal
        self.permissions.changed = self._send_back
        self._lines: defaultdict[str, deque[_Ticket]] = defaultdict(deque)
        self._threads: set[str] = set()
        #: By tool, why the first call in its line cannot start yet.
        self.queued: dict[str, Queued] = {}
        #: Whether anything has happened that could let a waiting call start.
        self.stirred = False

    def lets_pass(self, call: ToolCall, subject: Subject) -> bool:
        """True if the call may start with no intent: it costs nothing, has no limit, and changes nothing."""
        tool, policy, gate = call.tool, subject.policy, subject.gate
        if call.estimate or tool.reconcile or call.changes_world:
            return False
        if policy.rules.max_concurrent or policy.rules.rate or policy.windows:
            return False
        if subject.charges and any(unit in gate.budget or unit in gate.run_budget for unit in subject.charges):
            return False
        if not tool.is_async:
            if len(self._threads) >= _MOST_THREADS:
                return False
            self._count_thread(call)
        return True

    async def admit(self, call: ToolCall, subject: Subject) -> bool:
        """Wait in line for the intent's commit. False sends the call through the gate again."""
        ticket = _Ticket(call, subject)
        self._lines[call.name].append(ticket)
        self.stirred = True
        try:
            # With no other call to share the commit, or to overtake, it need not wait for the run's next turn.
            if self.waits.busy == 1 and sum(map(len, self._lines.values())) == 1:
                self.commit()
            while ticket.answer is None:
                await self.waits.park(call, firmly=True)
                if call.abandoned and ticket.answer is None:
                    raise Abandoned
        finally:
            ticket.answer = ticket.answer or False
        if isinstance(ticket.answer, Refused):
            raise ticket.answer
        return ticket.answer

    @property
    def has_line(self) -> bool:
        return bool(self._lines)

    def _count_thread(self, call: ToolCall) -> None:
        if not call.tool.is_async and not call.tool.executor:
            self._threads.add(call.path)

    def attempt_ended(self, path: str) -> None:
        self._threads.discard(path)
        self.stirred = self.stirred or bool(self._lines)

    def _write_intent(self, call: ToolCall) -> None:
        self.requests.withdraw(call.path)
        intent: IntentRecord = {"kind": "intent", **call.header(), "campaign": self._journal.campaign}
        intent["estimate"] = call.estimate
        if call.tool.undoes:
            intent["undoes"] = call.tool.undoes
        if call.policy.rules.rate:
            intent["rate_limited"] = True
        self.recorder.add(intent)

    def _send_back(self) -> None:
        """Something that the gate judged by has changed."""
        for line in self._lines.values():
            while line:
                self._answer(line.popleft(), False)
        self._lines.clear()
        self.queued.clear()

    def _answer(self, ticket: _Ticket, answer: bool | Refused) -> None:
        if ticket.answer is None:
            ticket.answer = answer
            self.waits.release(ticket.call)

    def commit(self) -> None:
        """Commit what the run has added, with the intents of the calls that may now start."""
        if not (self._lines and self.stirred):
            return self.recorder.commit()
        self.stirred = False
        # The calls are released here but run only after this returns, which is after the commit.
        with self.recorder.transaction():
            self.listen()  # a stop that was committed before us counts
            if self.permissions.halted:
                return self._send_back()
            facts = Facts(self._journal.store)
            for name, line in list(self._lines.items()):
                self._serve(name, line, facts)
        return None

    def _serve(self, name: str, line: deque[_Ticket], facts: Facts) -> None:
        self.queued.pop(name, None)
        while line:
            ticket, call = line[0], line[0].call
            if ticket.answer is None and not call.abandoned:
                if not self._still_clear(call, facts):
                    self._answer(line.popleft(), False)
                    continue
                try:
                    if not call.tool.is_async and len(self._threads) >= _MOST_THREADS:
                        queued: Queued | None = Queued("threads", f"{_MOST_THREADS} calls are running in threads")
                    else:
                        queued = admit(ticket.subject, call.estimate, facts, time.time())
                except Refused as refused:
                    self._answer(line.popleft(), refused)
                    continue
                if queued is not None:
                    self.queued[name] = queued
                    return
                if len(line) > 1 or len(self._lines) > 1:  # the index shows it to others only after the commit
                    facts.suppose_start(ticket.subject.run, ticket.subject.policy.tool, time.time())
                    facts.suppose_cost(ticket.subject.purses(facts) if call.estimate else (), {}, call.estimate)
                self._write_intent(call)
                self._count_thread(call)
                self._answer(ticket, True)
            line.popleft()
        del self._lines[name]

    def _still_clear(self, call: ToolCall, facts: Facts) -> bool:
        """For a call that has waited in line, inside the transaction that would admit it."""
        policy = call.policy
        try:
            for bound in policy.bounds:
                if bound.kind in ("paths", "uris"):  # a link may lead elsewhere by now
                    bound.check(call.name, call.values())
        except Refused:
            return False
        if policy.earners and "approved_by" not in call.extra and unearned(policy, facts):
            return False
        if policy.before is not None and policy.before.follows_run:
            holding = alarms_of(policy.before, call.subject(), call.estimate, facts)
            if any(alarm not in call.alarms for alarm in holding):
                return False
        return still_as_approved(call)

    def next_moment(self) -> float | None:
        """When a queued call may next be able to start: soon, if a live run holds what it needs."""
        store, run = self._journal.store, self._journal.run

        def is_moving(holder: str) -> bool:  # or has just ended, and let go
            return store.is_locked(holder) or not holds_anything(store, holder)

        moments = [
            queued.until or time.time()
            for queued in self.queued.values()
            if queued.until or any(holder != run and is_moving(holder) for holder in queued.holders)
        ]
        return min(moments, default=None)
