"""Keeps the queue in step with the ledger, and takes over from workers that are gone."""

from __future__ import annotations

import time

from labwarden.errors import Error
from labwarden.ledger.journal import Journal
from labwarden.ledger.recorder import Recorder
from labwarden.runs.scheduler import Scheduler
from labwarden.runs.workers.monitor import Metrics, log
from labwarden.runs.workers.queue import Engine, Entry

_MOST_TAKERS = 5  # a run that has outlived so many workers may be what kills them
_REJOIN = 2.0  # seconds that other processes get to take their locks again after the server was away


def worker_lock(worker: str) -> str:
    return f"worker-{worker}"


class Sweeper:
    def __init__(self, scheduler: Scheduler, engine: Engine, metrics: Metrics, depth: int) -> None:
        self._store, self._scheduler, self._engine, self._metrics = scheduler.chain.store, scheduler, engine, metrics
        #: The queue is only topped up to this depth. The rest of a backlog waits in the ledger.
        self._depth = depth

    def sweep(self) -> None:
        backlog, entries = self._scheduler.backlog(), self._engine.entries()
        if time.monotonic() < self._store.regained + _REJOIN:
            return
        recovered = self._take_over(entries)
        queued = {entry.run for entry in entries}
        waiting = sum(entry.worker is None for entry in entries)
        fresh = [row for row in backlog if row.id not in queued]
        self._metrics.due.set(len(fresh) + waiting)
        # Runs that have begun go first: a person or a reserved budget is waiting on them.
        for row in sorted(fresh, key=lambda row: not row.status_seq):
            if waiting >= self._depth * (2 if row.status_seq else 1):
                break
            if self._may_take(row.id):
                self._engine.enqueue(row.id, urgent=bool(row.status_seq))
                waiting += 1
        if waiting or recovered:
            self._engine.wake()

    def _may_take(self, run: str) -> bool:
        try:
            return self._scheduler.is_ours(run)
        except (Error, ValueError, KeyError, TypeError) as error:  # one damaged run must not hold up the rest
            log("run unreadable", "error", run=run, error=str(error))
            self._scheduler.failed(run)
            return False

    def _take_over(self, entries: list[Entry]) -> bool:
        workers = {worker_lock(entry.worker): entry.worker for entry in entries if entry.worker}
        gone = [workers[name] for name in workers.keys() - self._store.locked(list(workers))]
        for worker in gone:
            theirs = [entry for entry in entries if entry.worker == worker]
            for entry in theirs:
                if entry.takers >= _MOST_TAKERS:
                    self._set_aside(entry)
            self._engine.recover(worker)
            self._metrics.takeovers.inc(len(theirs))
            log("taking over", "warning", gone=worker, runs=[entry.run for entry in theirs])
        return bool(gone)

    def _set_aside(self, entry: Entry) -> None:
        if not self._scheduler.is_due(entry.run) or (lock := self._store.lock(entry.run)) is None:
            return
        why = f"{entry.takers} workers died while running it. See their logs, then: labwarden resume {entry.run}"
        try:
            recorder = Recorder(Journal.load(self._store, entry.run))
            if not recorder.journal.ended:
                recorder.add({"kind": "notice", "topic": "alarm", "text": f"Run {entry.run} is paused: {why}"})
                recorder.add({"kind": "status", "status": "paused", "why": [why], "interrupted": True, "heard": -1})
                recorder.commit()
                log("run set aside", "error", run=entry.run, why=why)
        except Error as error:
            log("run unreadable", "error", run=entry.run, error=str(error))
        finally:
            lock.release()
