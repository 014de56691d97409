"""Time and chance, as replay can repeat them."""

from __future__ import annotations

import asyncio
import datetime
import random as random_module
import time
from collections.abc import Coroutine

from labwarden.ledger.kinds.run import CallRecord, DeadlineNote, OutcomeFields, ResultRecord
from labwarden.runtime.replay.call import Call, Scope, current_scope, scope_if_any
from labwarden.values.encoding import encode


def random() -> random_module.Random:
    """A generator that gives the same numbers on replay. It comes from the run's seed and the call's path."""
    scope = current_scope("lw.random")
    return random_module.Random(f"{scope.session.journal.start['seed']}/{scope.next_path('random')}")


def now() -> Coroutine[object, None, datetime.datetime]:
    """The time in UTC, recorded so that replay sees the same."""

    async def perform(call: Call) -> OutcomeFields:
        return call.session.success(encode(datetime.datetime.now(datetime.UTC)))

    return Call(current_scope("lw.now"), "clock", "now", {}, perform).wait()


class Timer(Call):
    """A sleep or a time-out. Its deadline is stored, so a restart neither loses nor lengthens it."""

    def __init__(self, scope: Scope, handle: asyncio.TimerHandle, delay: float, is_sleep: bool) -> None:
        super().__init__(scope, "timer", "sleep" if is_sleep else "timeout", {"seconds": float(delay)}, Timer._pass)
        self.handle = handle

    def matches(self, recorded: CallRecord) -> bool:
        return True  # a deadline that was stored stands, whatever the code asks for now

    def deliver(self, entry: ResultRecord) -> None:
        self.session.loop.fire(self.handle)

    async def _pass(self) -> OutcomeFields:
        session = self.session
        self.note({"kind": "note", "type": "deadline", "until": time.time() + self.args["seconds"]})
        noted = session.journal.note(self.path, DeadlineNote)
        assert noted is not None
        deadline = noted["until"]
        await session.waits.sleep_until(self, deadline, is_work=self.name == "sleep")
        await session.waits.take_turn(self, deadline, is_timer=True)
        return {"status": "ok"}


class Timers:
    """The clock of the agents' loop: each of its timers is a call."""

    def __init__(self, root: Scope) -> None:
        self._root = root
        self._set: dict[int, Timer] = {}

    def set(self, handle: asyncio.TimerHandle, delay: float, is_sleep: bool) -> None:
        timer = self._set[id(handle)] = Timer(scope_if_any() or self._root, handle, delay, is_sleep)
        timer.session.submit(timer)

    def cancel(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._set.pop(id(handle), None):
            timer.abandon()
