"""Runs that leave no trace: a throwaway store, and a clock that need not be waited for."""

from __future__ import annotations

import contextlib
import heapq
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from labwarden.ledger.kinds.run import OutcomeFields
from labwarden.ledger.sqlite import SqliteStore
from labwarden.ledger.store import Store
from labwarden.runtime.effects.clock import Timer
from labwarden.runtime.replay.call import Call
from labwarden.runtime.session import Session, Setup
from labwarden.runtime.variant import Perform, Variant
from labwarden.runtime.waits import Waiter, Waits
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.secrets import Redactor


class ScratchStore(SqliteStore):
    """It reads the large values of the real store, if there is one, and writes nothing there."""

    def __init__(self, folder: Path, real: Store | None) -> None:
        self.real = real
        super().__init__(folder, create=True)
        self.give_up_durability()

    def find_blob(self, digest: str) -> str | None:
        return super().find_blob(digest) or (self.real.find_blob(digest) if self.real else None)


@contextlib.contextmanager
def scratch_lab(real: Store | None = None) -> Iterator[LabChain]:
    with tempfile.TemporaryDirectory(prefix="labwarden-") as folder:
        store = ScratchStore(Path(folder), real)
        try:
            yield LabChain(store).refresh()
        finally:
            store.close()


class SimulatedTime(Waits):
    """When nothing else can happen, the clock jumps to the end of the shortest wait."""

    def __init__(self) -> None:
        super().__init__()
        self._wakings: list[tuple[float, int, Waiter]] = []
        self.elapsed = 0.0
        #: A call of unknown length is under way, so nobody can say whether a time-out comes first.
        self._stops_timeouts = False

    async def sleep_until(self, call: Waiter, moment: float, is_work: bool = True) -> None:
        if (seconds := call.args["seconds"] if isinstance(call, Timer) else moment - time.time()) > 0:
            await self.spend(call, seconds)

    async def spend(self, call: Waiter, seconds: float) -> None:
        heapq.heappush(self._wakings, (self.elapsed + seconds, next(self._arrivals), call))
        await self.park(call, why="simulated time")

    async def leave_open(self, call: Call) -> None:
        """Never answer the call. The run goes as far as it can without it."""
        self._stops_timeouts = True
        await self.park(call, why=f"The outcome of {call.path} is unknown.")

    def let_next_through(self) -> None:
        super().let_next_through()
        while self._wakings and self.busy == 0:
            moment, _, call = heapq.heappop(self._wakings)
            is_stopped = self._stops_timeouts and isinstance(call, Timer) and call.name == "timeout"
            if call in self.parked and not is_stopped:
                self.elapsed = moment
                self.release(call)


class _CallLimit:
    """An agent that polls until the world changes would never stop in simulated time."""

    def __init__(self, most: float) -> None:
        self._left = most

    async def perform(self, call: Call, proceed: Perform) -> OutcomeFields | None:
        self._left -= 1
        if self._left < 0:
            problem = "The dry run was stopped: the agent kept making calls and may never end."
            call.session.lifecycle.end("failed", problem)
        return await proceed(call)


def scratch_session(setup: Setup, clock: SimulatedTime, variant: Variant, most_calls: float = 20_000) -> Session:
    store = setup.journal.store
    # Recorded inputs were hashed without the real lab's secrets.
    redact = Redactor(store.real.folder) if isinstance(store, ScratchStore) and store.real else None
    performers = [_CallLimit(most_calls), *variant.performers]
    return Session(setup, replace(variant, performers=performers, waits=clock, redact=redact))
