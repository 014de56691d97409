"""Commits intents. Calls that are ready together share one transaction with their reservations."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import TYPE_CHECKING

from labwarden.errors import Refused
from labwarden.ledger.accounts import holds_anything
from labwarden.runtime.waits import Abandoned
from labwarden.trust.facts import Facts
from labwarden.trust.verdict import Queued, Subject, admit
from labwarden.values.canonical import Json

if TYPE_CHECKING:
    from labwarden.runtime.replay.call import ToolCall
    from labwarden.runtime.session import Session

_MOST_THREADS = 1000  # further calls wait before their intent, so a crash leaves none of them in doubt


@dataclass
class _Ticket:
    call: ToolCall
    subject: Subject
    #: True to start, False to go through the gate again, or a refusal.
    answer: bool | Refused | None = None


class Dispatcher:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._lines: defaultdict[str, deque[_Ticket]] = defaultdict(deque)
        self._threads: set[str] = set()
        #: By tool, why the first call in its line cannot start yet.
        self.queued: dict[str, Queued] = {}
        #: Whether anything has happened that could let a waiting call start.
        self.stirred = False

    async def admit(self, call: ToolCall, subject: Subject) -> bool:
        tool = call.tool
        if not (self._needs_intent(call, subject) or (not tool.is_async and len(self._threads) >= _MOST_THREADS)):
            self._count_thread(call)
            return True
        ticket = _Ticket(call, subject)
        self._lines[call.name].append(ticket)
        self.stirred = True
        try:
            # With no other call to share the commit, or to overtake, it need not wait for the run's next turn.
            if self._session.busy == 1 and sum(map(len, self._lines.values())) == 1:
                self.commit()
            while ticket.answer is None:
                await self._session.waits.park(call, firmly=True)
                if call.abandoned and ticket.answer is None:
                    raise Abandoned
        finally:
            ticket.answer = ticket.answer or False
        if isinstance(ticket.answer, Refused):
            raise ticket.answer
        return ticket.answer

    @staticmethod
    def _needs_intent(call: ToolCall, subject: Subject) -> bool:
        rules, gate = subject.policy.rules, subject.gate
        limited = rules.max_concurrent or rules.rate or subject.policy.windows
        costs = call.estimate or any(unit in gate.budget or unit in gate.run_budget for unit in subject.charges)
        return bool(call.changes_world or costs or call.tool.reconcile or limited)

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
        session = self._session
        session.requests.withdraw(call.path)
        fields = {**call.header(), "campaign": session.journal.campaign, "estimate": call.estimate}
        fields |= {"undoes": call.tool.undoes} if call.tool.undoes else {}
        session.recorder.add({"kind": "intent", **fields, **({"rate_limited": True} if call.policy.rules.rate else {})})

    def save_handle(self, call: ToolCall, handle: Json) -> None:
        recorder = self._session.recorder
        with recorder.transaction():
            if call.path in self._session.journal.results or self._session.released:
                return
            begun = self._session.journal.begun.get(call.path)
            if begun is None or begun.intent is None:
                recorder.add(
                    {"kind": "intent", **call.header(), "campaign": self._session.journal.campaign, "estimate": {}}
                )
            recorder.add({"kind": "handle", "path": call.path, "handle": [recorder.pack(handle)]})

    def send_back(self) -> None:
        """Something that the gate judged by has changed."""
        for line in self._lines.values():
            while line:
                self._answer(line.popleft(), False)
        self._lines.clear()
        self.queued.clear()

    def _answer(self, ticket: _Ticket, answer: bool | Refused) -> None:
        if ticket.answer is None:
            ticket.answer = answer
            self._session.waits.release(ticket.call)

    def commit(self) -> None:
        """Commit what the run has added, with the intents of the calls that may now start."""
        session = self._session
        if not (self._lines and self.stirred):
            return session.recorder.commit()
        self.stirred = False
        # The calls are released here but run only after this returns, which is after the commit.
        with session.recorder.transaction():
            session.steering.listen()  # a stop that was committed before us holds
            if session.warden.halted:
                return self.send_back()
            facts = Facts(session.store)
            for name, line in list(self._lines.items()):
                self._serve(name, line, facts)
        return None

    def _serve(self, name: str, line: deque[_Ticket], facts: Facts) -> None:
        self.queued.pop(name, None)
        while line:
            ticket, call = line[0], line[0].call
            if ticket.answer is None and not call.abandoned:
                if not self._session.warden.still_clear(call, facts):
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
                facts.suppose_start(ticket.subject.run, ticket.subject.policy.tool, time.time())
                if call.estimate:  # the index shows it only after the commit
                    facts.suppose_cost(ticket.subject.purses(facts), spent={}, reserved=call.estimate)
                self._write_intent(call)
                self._count_thread(call)
                self._answer(ticket, True)
            line.popleft()
        del self._lines[name]

    def next_moment(self) -> float | None:
        """When a queued call may next be able to start: soon, if a live run holds what it needs."""
        store, run = self._session.store, self._session.journal.run

        def is_moving(holder: str) -> bool:  # or has just ended, and let go
            return store.is_locked(holder) or not holds_anything(store, holder)

        moments = [
            queued.until or time.time()
            for queued in self.queued.values()
            if queued.until or any(holder != run and is_moving(holder) for holder in queued.holders)
        ]
        return min(moments, default=None)
