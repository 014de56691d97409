"""Makes a run go on after a person has acted on it in the console.

Each run gets a `labwarden resume` process of its own. It loads the code as it is now, a crash in a tool cannot
take the console down, and closing the console does not cut off a call to an instrument.
"""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from labwarden.errors import Error
from labwarden.ledger.index import ENDED
from labwarden.ledger.runs import length_of, run_row
from labwarden.runs.access import Access
from labwarden.runs.scheduler import Scheduler

_EVERY = 0.5


class Resumer:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._scheduler: Scheduler | None = None
        self._followed: set[str] = set()
        self._asked: set[str] = set()
        self._processes: dict[str, tuple[subprocess.Popen[bytes], int]] = {}
        self._stirred = threading.Event()
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="resumer", daemon=True)
        #: By run, why it could not go on.
        self.problems: dict[str, str] = {}

    def follow(self, *runs: str) -> None:
        """Resume these whenever they are due. Runs that nobody acted on here are left alone."""
        for run in runs:
            self.problems.pop(run, None)
        self._followed.update(runs)
        self._stirred.set()

    def resume(self, run: str) -> None:
        """Also if it is not due, as when it was interrupted or its code was mended."""
        self._asked.add(run)
        self.follow(run)

    @property
    def busy(self) -> list[str]:
        return sorted({*self._processes, *self._asked})

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closed = True
        self._stirred.set()
        self._thread.join()

    def _work(self) -> None:
        while not self._closed:
            self._stirred.wait(_EVERY)
            self._stirred.clear()
            if self._followed:
                with contextlib.suppress(Error):  # the pages show a store's trouble, and this tries again
                    chain = self._access.chain()
                    if self._scheduler is None or self._scheduler.chain is not chain:  # the lab may have been closed
                        self._scheduler = Scheduler(chain)
                    self._reap(self._scheduler)
                    self._launch(self._scheduler)

    def _file(self, run: str, suffix: str) -> Path:
        return self._access.store.folder / "console" / f"{run}.{suffix}"

    def _launch(self, scheduler: Scheduler) -> None:
        due = self._followed.intersection(scheduler.due())
        for run in (due | self._asked) - self._processes.keys():
            try:
                self._file(run, "log").parent.mkdir(exist_ok=True)
                with self._file(run, "json").open("wb") as report, self._file(run, "log").open("ab") as log:
                    position = length_of(self._access.store, run)
                    process = subprocess.Popen(
                        [sys.executable, "-P", "-m", "labwarden", "resume", run, "--json"],
                        env={**os.environ, **self._access.environment()},
                        stdin=subprocess.DEVNULL,
                        stdout=report,
                        stderr=log,
                        start_new_session=True,
                    )
                self._processes[run] = (process, position)
            except OSError as error:
                self._give_up(run, f"{error}.")
            self._asked.discard(run)

    def _reap(self, scheduler: Scheduler) -> None:
        for run, (process, position) in list(self._processes.items()):
            if process.poll() is None:
                continue
            scheduler.left(run)
            try:
                report = json.loads(self._file(run, "json").read_bytes())
            except (OSError, ValueError):
                report = {"error": f"Its process ended with code {process.returncode}. See {self._file(run, 'log')}."}
            lost_a_race = "ok" in report and (
                self._access.store.is_locked(run) or length_of(self._access.store, run) != position
            )
            if "status" not in report and not lost_a_race:
                self._give_up(run, report["error"])
            elif run_row(self._access.store, run).status in ENDED:
                self._followed.discard(run)
            del self._processes[run]

    def _give_up(self, run: str, why: str) -> None:
        self.problems[run] = why
        self._followed.discard(run)
