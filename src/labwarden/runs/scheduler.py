"""Which runs are due, and how one is taken up. `resume --all`, the console, A2A and the workers all ask here.

They differ only in which runs are theirs, and in where a run is then driven. Runs that only wait are never looked at.
"""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING

from labwarden.errors import NotOwner
from labwarden.ledger.kinds.run import StartRecord
from labwarden.ledger.reading import start_of
from labwarden.ledger.runs import (
    UNDER_WAY,
    RunRow,
    idle_reservations,
    run_row,
    runs_named,
    runs_to_wake,
    runs_with_status,
)
from labwarden.trust.lab_chain import LabChain

if TYPE_CHECKING:
    from labwarden.runs.launch import Launch

Reservations = frozenset[tuple[str, str]]


@dataclass
class _Rest:
    """A run that got nowhere is left alone for longer each time, unless something changes."""

    delay: float
    until: float
    news: int
    #: Those that it was queued behind. None if it failed.
    behind: Reservations | None


class Scheduler:
    def __init__(self, chain: LabChain, takes: Callable[[StartRecord], bool] = lambda start: True) -> None:
        """`takes` says from a run's first record whether the run is ours."""
        self.chain, self._store, self._takes = chain, chain.store, takes
        self._turn = threading.RLock()
        self._position = 0
        #: By run, the newest lab record about it, until the run has heard that.
        self._news: dict[str, int] = {}
        self._resting: dict[str, _Rest] = {}
        self._is_ours: dict[str, bool] = {}

    # Which runs are due.

    def due(self) -> list[str]:
        """Our runs that could go on and that no process has, oldest first."""
        return [row.id for row in self.backlog() if self.is_ours(row.id)]

    def backlog(self) -> list[RunRow]:
        """As `due`, without reading first records. So some may prove not to be ours."""
        with self._turn:
            self._listen()
            rows = runs_to_wake(self._store, time.time())
            rows += runs_named(self._store, self._news.keys() - {row.id for row in rows})
            wanted = {row.id: row for row in rows if self._wants_to_go_on(row)}
            self._news = {run: seq for run, seq in self._news.items() if run in wanted}
            self._resting = {run: rest for run, rest in self._resting.items() if run in wanted}
            self._is_ours = {run: known for run, known in self._is_ours.items() if run in wanted}
            idle = idle_reservations(self._store) if self._resting else None
            ready = [run for run in wanted if self._is_ours.get(run, True) and not self._rests(run, idle)]
        return sorted((wanted[run] for run in set(ready) - self._store.locked(ready)), key=lambda row: row.started)

    def is_ours(self, run: str) -> bool:
        """One that takes its calls from outside is nobody's: it goes on when its caller does."""
        if (known := self._is_ours.get(run)) is None:
            start = start_of(self._store, run)
            known = self._is_ours[run] = not start.get("outside") and self._takes(start)
        return known

    def is_due(self, run: str) -> bool:
        """Of a run that was due a while ago. It may be live."""
        with self._turn:
            self._listen()
            idle = idle_reservations(self._store) if run in self._resting else None
            return any(map(self._wants_to_go_on, runs_named(self._store, [run]))) and not self._rests(run, idle)

    def _listen(self) -> None:
        fresh = self.chain.refresh().records[self._position :]
        news = {str(run): record.seq for record in fresh if (run := record.data.get("run"))}
        lifts = [record.seq for record in fresh if record.data["kind"] == "stop" and not record.data["on"]]
        for row in runs_with_status(self._store, "paused", "running") if lifts else ():
            news[row.id] = max(news.get(row.id, -1), lifts[-1])
        self._news |= news
        self._position += len(fresh)

    def _wants_to_go_on(self, row: RunRow) -> bool:
        if row.status == "running":
            return True
        is_past = row.wake_at is not None and row.wake_at <= time.time()
        has_news = (row.status in UNDER_WAY or row.has_reservations) and self._news.get(row.id, -1) > row.heard
        if not (is_past or has_news):
            return False
        state = self._store.record(row.id, row.status_seq) if row.status == "paused" else None
        return not (state and state.data.get("interrupted"))  # only a person resumes that

    def _rests(self, run: str, idle: Reservations | None) -> bool:
        rest = self._resting.get(run)
        if rest is None or monotonic() >= rest.until or self._news.get(run, -1) > rest.news:
            return False
        return rest.behind is None or rest.behind == idle

    # Taking one up.

    def take(self, run: str) -> Launch | None:
        """Under its own contract. None if nothing is left to do, or if another process has it and hears by itself."""
        from labwarden.runs.launch import Launch

        with contextlib.suppress(NotOwner):
            if launch := Launch.reopen(self.chain.refresh(), run):
                return launch
            self.failed(run)  # it has ended, and has no use for its news
        return None

    def go_on(self, run: str) -> bool:
        """Take a run and drive it in this thread. False if it was not ours to drive."""
        from labwarden.runs.sync import block_on

        with contextlib.suppress(NotOwner):
            if launch := self.take(run):
                block_on(launch.drive())
                self.left(run)
                return True
        return False

    def failed(self, run: str) -> None:
        """It could not be loaded or driven, so it rests."""
        with self._turn:
            self._rest(run, self._news.get(run, -1), growth=2, longest=60, behind=None)

    def left(self, run: str) -> None:
        """It has left memory. If it asks to be woken at once, it is queued behind a call that nobody is running."""
        row = run_row(self._store, run)
        status = row.wake_at is not None and self._store.record(run, row.status_seq)
        with self._turn:
            # Each try adds two records to the run, and only makes up for a change that we missed.
            if status and (row.wake_at or 0) <= status.data["at"]:
                self._rest(run, row.heard, growth=16, longest=3600, behind=idle_reservations(self._store))
            else:
                self._resting.pop(run, None)

    def _rest(self, run: str, news: int, growth: int, longest: float, behind: Reservations | None) -> None:
        earlier = self._resting.get(run)
        delay = min(earlier.delay * growth, longest) if earlier and earlier.behind == behind else 1
        self._resting[run] = _Rest(delay, monotonic() + delay, news, behind)
