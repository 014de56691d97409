"""The calls under way, and those that cannot go on by themselves. A run whose calls are all parked can leave memory."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol


class Waiter(Protocol):
    kind: str
    abandoned: bool
    #: Stops whatever it is waiting on now, if that may be stopped.
    interrupt: Callable[[], object] | None


@dataclass
class Parked:
    future: asyncio.Future[None]
    why: str | None
    until: float | None
    #: Whether reaching `until` lets work go on, as after a sleep, or only ends a wait, as a time-out does.
    is_work: bool


class Waits:
    def __init__(self) -> None:
        #: Set when the session has something to look at.
        self.stirred = asyncio.Event()
        self.nudge = self.stirred.set
        self.tasks: set[asyncio.Task[None]] = set()
        self.parked: dict[Waiter, Parked] = {}
        self._by_key: defaultdict[Hashable, dict[Waiter, None]] = defaultdict(dict)
        self._line: list[tuple[float, int, bool, asyncio.Future[None]]] = []
        self._passing = 0
        self._arrivals = itertools.count()

    @property
    def busy(self) -> int:
        """How many calls can go on without a person, a deadline or another call."""
        return len(self.tasks) - len(self.parked)

    async def park(
        self,
        call: Waiter,
        *keys: Hashable,
        why: str | None = None,
        until: float | None = None,
        is_work: bool = False,
        firmly: bool = False,
    ) -> None:
        """Wait for one of the keys, or until then. Unless `firmly`, raises if the call is abandoned."""
        if call.abandoned and not firmly:
            raise Abandoned
        loop = asyncio.get_running_loop()
        parked = self.parked[call] = Parked(loop.create_future(), why, until, is_work)
        for key in keys:
            self._by_key[key][call] = None
        timer = None if until is None else loop.call_later(until - time.time(), self.release, call)
        call.interrupt = lambda: self.release(call)
        self.nudge()
        try:
            await parked.future
        finally:
            call.interrupt = None
            self.parked.pop(call, None)
            if timer is not None:
                timer.cancel()
            for key in keys:
                self._by_key.get(key, {}).pop(call, None)
        if call.abandoned and not firmly:
            raise Abandoned

    async def sleep_until(self, call: Waiter, moment: float, is_work: bool = True) -> None:
        while time.time() < moment:
            await self.park(call, until=moment, is_work=is_work)

    def release(self, call: Waiter) -> None:
        if (parked := self.parked.pop(call, None)) and not parked.future.done():
            parked.future.set_result(None)

    def wake(self, key: Hashable) -> None:
        for call in self._by_key.pop(key, ()):
            self.release(call)

    async def take_turn(self, call: Waiter, moment: float, is_timer: bool) -> None:
        """Deadlines and decisions that passed while the run was unloaded take effect in the order they fell."""
        future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._line, (moment, next(self._arrivals), is_timer, future))
        self.nudge()
        await future
        self._passing -= 1
        self.nudge()

    def let_next_through(self) -> None:
        if self._line and not self._passing:
            is_timer = self._line[0][2]
            while self._line and self._line[0][2] == is_timer:
                self._passing += 1
                heapq.heappop(self._line)[3].set_result(None)


class Abandoned(Exception):
    """The agent no longer waits for the call, or the run is ending."""
