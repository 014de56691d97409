"""Whether a session is stopping: for good, or to leave its run for a later resume."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Unpack

from labwarden.ledger.kinds.run import EndingTerms, StatusFields
from labwarden.ledger.recorder import Recorder


class Lifecycle:
    def __init__(self, recorder: Recorder, nudge: Callable[[], None]) -> None:
        self._recorder, self._nudge = recorder, nudge
        #: Set by `leave`: the status to record once world-changing calls have ended.
        self.leaving: StatusFields | None = None
        self.leave_by = 0.0
        #: The paths of the world-changing calls that are executing.
        self.acting: set[str] = set()
        #: An error of our own or of the store's, which stops the session with no status recorded.
        self.crash: BaseException | None = None
        #: The run has left memory, and nothing more may be recorded for it.
        self.released = False

    @property
    def stopping(self) -> bool:
        return self.leaving is not None or self._recorder.journal.ending is not None

    def end(self, status: str, message: str, **more: Unpack[EndingTerms]) -> None:
        """Stop the run for good. No agent hears of it, and no further call starts."""
        if self._recorder.journal.ending is None:
            self._recorder.add({"kind": "ending", "status": status, "message": message, **more})
            self._nudge()

    def leave(self, status: str = "running", message: str | None = None, patience: float = 0) -> None:
        """Start nothing more, and leave the run for a later resume.

        World-changing calls are seen to their end; other calls get `patience` seconds to finish.
        """
        self.leave_by = time.time() + patience
        self.leaving = {"status": status, "why": [message], "interrupted": True} if message else {"status": status}
        self._nudge()
