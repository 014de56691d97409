"""Runs that leave no trace: a throwaway store, and a clock that need not be waited for."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from labwarden.ledger.sqlite import SqliteStore
from labwarden.ledger.store import Store
from labwarden.runtime.replay.call import Call
from labwarden.runtime.session import Session, Setup
from labwarden.runtime.waits import Waits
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

    def __init__(self, session: Session) -> None:
        super().__init__(session.nudge)
        self._session = session
        self._wakings: list[tuple[float, int, Call]] = []
        self._order = itertools.count()
        self.elapsed = 0.0
        #: A call of unknown length is under way, so nobody can say whether a time-out comes first.
        self.holds_timeouts = False

    async def sleep_until(self, call: Call, moment: float, is_work: bool = True) -> None:
        if (seconds := call.args["seconds"] if call.kind == "timer" else moment - time.time()) > 0:
            await self.spend(call, seconds)

    async def spend(self, call: Call, seconds: float) -> None:
        heapq.heappush(self._wakings, (self.elapsed + seconds, next(self._order), call))
        await self.park(call, why="simulated time")

    def let_next_through(self) -> None:
        super().let_next_through()
        session = self._session
        while self._wakings and not session.ready and len(session.tasks) == len(self.parked):
            moment, _, call = heapq.heappop(self._wakings)
            if call in self.parked and not (self.holds_timeouts and call.name == "timeout"):
                self.elapsed = moment
                self.release(call)


class ScratchSession(Session):
    def __init__(self, setup: Setup, most_calls: int = 20_000) -> None:
        super().__init__(setup)
        self.waits = self.clock = SimulatedTime(self)
        self._calls_left = most_calls
        if isinstance(self.store, ScratchStore) and self.store.real is not None:
            self.redact = Redactor(self.store.real.folder)  # recorded inputs were hashed without the lab's secrets

    def count_call(self) -> None:
        """An agent that polls until the world changes would never stop here."""
        self._calls_left -= 1
        if self._calls_left < 0:
            self.end("failed", "The dry run was stopped: the agent kept making calls and may never end.")

    async def leave_open(self, call: Call) -> None:
        """Never answer the call. The run goes as far as it can without it."""
        self.clock.holds_timeouts = True
        await self.waits.park(call, why=f"The outcome of {call.path} is unknown.")
