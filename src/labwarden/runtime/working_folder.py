"""A run goes on in the folder where it began, so that its relative paths mean the same from cron."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator

from labwarden.define import loading
from labwarden.errors import BadInput
from labwarden.ledger.journal import Journal


class _WorkingFolder:
    """A process has only one, so it moves only when no run is live, and moves back when the last one leaves."""

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._users = 0
        self._home: str | None = None

    @contextlib.contextmanager
    def of(self, journal: Journal) -> Iterator[None]:
        # A worker, and whatever feeds a run from outside, works in a folder of its own.
        wanted = None if loading.only or "outside" in journal.start else journal.start.get("cwd")
        with self._turn:
            if wanted and os.path.isdir(wanted) and not os.path.samefile(wanted, "."):
                if self._users:
                    raise BadInput(
                        f"Run {journal.run} works in {wanted}, and this process has a live run in {os.getcwd()}. "
                        f"Go on with it from a shell: labwarden resume {journal.run}"
                    )
                self._home = os.getcwd()
                os.chdir(wanted)
            self._users += 1
        try:
            yield
        finally:
            with self._turn:
                self._users -= 1
                if not self._users and self._home is not None:
                    home, self._home = self._home, None
                    os.chdir(home)


in_folder_of = _WorkingFolder().of
