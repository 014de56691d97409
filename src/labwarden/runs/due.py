"""Which runs are due, found without looking at the runs that only wait."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass

from labwarden.ledger.runs import UNDER_WAY, RunRow, idle_reservations, runs_named, runs_to_wake, runs_with_status
from labwarden.trust.lab_chain import LabChain


@dataclass
class _Rest:
    """A run that got nowhere is left alone for longer each time, unless something changes."""

    delay: float
    until: float
    news: int
    holds: frozenset[tuple[str, str]] | None


class Agenda:
    def __init__(self, chain: LabChain) -> None:
        self._chain, self._store = chain, chain.store
        self._turn = threading.RLock()
        self._position = 0
        #: By run, the newest lab record about it, until the run has heard that.
        self._news: dict[str, int] = {}
        self._resting: dict[str, _Rest] = {}

    def _listen(self) -> None:
        fresh = self._chain.refresh().records[self._position :]
        news = {record.data["run"]: record.seq for record in fresh if record.data.get("run")}
        lifts = [record.seq for record in fresh if record.kind == "stop" and not record.data["on"]]
        for row in runs_with_status(self._store, "paused", "running") if lifts else ():
            news[row.id] = max(news.get(row.id, -1), lifts[-1])
        self._news |= news
        self._position += len(fresh)

    def due(self) -> list[RunRow]:
        """Oldest first. Some may be live."""
        with self._turn:
            self._listen()
            rows = runs_to_wake(self._store, time.time())
            rows += runs_named(self._store, self._news.keys() - {row.id for row in rows})
            wanted = {row.id: row for row in rows if self._wants_to_go_on(row)}
            self._news = {run: seq for run, seq in self._news.items() if run in wanted}
            self._resting = {run: rest for run, rest in self._resting.items() if run in wanted}
            holds = idle_reservations(self._store) if self._resting else None
            return sorted((row for row in wanted.values() if not self._rests(row, holds)), key=lambda row: row.started)

    def is_due(self, run: str) -> bool:
        with self._turn:
            self._listen()
            return any(
                self._wants_to_go_on(row)
                and not self._rests(row, idle_reservations(self._store) if run in self._resting else None)
                for row in runs_named(self._store, [run])
            )

    def _wants_to_go_on(self, row: RunRow) -> bool:
        if row.status == "running":
            return True
        is_past = row.wake_at is not None and row.wake_at <= time.time()
        has_news = (row.status in UNDER_WAY or row.has_reservations) and self._news.get(row.id, -1) > row.heard
        if not (is_past or has_news):
            return False
        state = self._store.record(row.id, row.status_seq) if row.status == "paused" else None
        return not (state and state.data.get("interrupted"))  # only a person resumes that

    def _rests(self, row: RunRow, holds: frozenset[tuple[str, str]] | None) -> bool:
        rest = self._resting.get(row.id)
        if rest is None or time.monotonic() >= rest.until or self._news.get(row.id, -1) > rest.news:
            return False
        return rest.holds is None or rest.holds == holds

    def failed(self, run: str) -> None:
        with self._turn:
            self._rest(run, self._news.get(run, -1), growth=2, longest=60, holds=None)

    def left(self, run: str, status: dict[str, object]) -> None:
        """A run that asks to be woken at once is queued behind a call that nobody is running."""
        wake_at, at, heard = status.get("wake_at"), status.get("at"), status.get("heard")
        with self._turn:
            # Each try adds two records to the run, and only makes up for a change that we missed.
            if isinstance(wake_at, float) and isinstance(at, float) and isinstance(heard, int) and wake_at <= at:
                self._rest(run, heard, growth=16, longest=3600, holds=idle_reservations(self._store))
            else:
                self._resting.pop(run, None)

    def _rest(self, run: str, news: int, growth: int, longest: float, holds: frozenset[tuple[str, str]] | None) -> None:
        earlier = self._resting.get(run)
        delay = min(earlier.delay * growth, longest) if earlier and earlier.holds == holds else 1
        self._resting[run] = _Rest(delay, time.monotonic() + delay, news, holds)
