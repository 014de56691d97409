"""When a run may leave memory, and with what status: because it has ended, or can be left as rows."""

from __future__ import annotations

import time
from dataclasses import dataclass, field
from typing import Protocol

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import StatusFields
from labwarden.runtime.calls.intents import Intents
from labwarden.runtime.lifecycle import Lifecycle
from labwarden.runtime.permissions import Permissions
from labwarden.runtime.replay.mailboxes import Mailboxes
from labwarden.runtime.waits import Waits
from labwarden.trust.requests import PAUSES

# With a request open, a run stays for sleeps that end within this many seconds of its last real progress.
_LINGER = 30
# With none open, it stays this long for a rate limit or a time window. It always stays for its own sleeps.
_PATIENCE = 900


class Stay(Protocol):
    """Who has the last word on when a run leaves memory."""

    def leave_with(self, usual: StatusFields) -> StatusFields | None:
        """The status to record in place of the usual one, or None to stay."""


@dataclass
class Status:
    journal: Journal
    waits: Waits
    lifecycle: Lifecycle
    permissions: Permissions
    intents: Intents
    mailboxes: Mailboxes
    last_progress: float = field(default_factory=time.time)

    def now(self, ended: StatusFields | None, wait: bool) -> StatusFields | None:
        """The status to record, or None while the run must stay. `ended` is the root agent's, if it has ended."""
        journal, lifecycle, parked = self.journal, self.lifecycle, self.waits.parked
        if lifecycle.leaving is not None:
            unsaved = [path for path in lifecycle.acting if not getattr(journal.begun.get(path), "handle", None)]
            jobs = sum(bool(begun.handle and begun.intent) for begun in journal.begun.values())
            computing = time.time() < lifecycle.leave_by and self.waits.busy > jobs
            return None if unsaved or computing else lifecycle.leaving
        if self.waits.busy > 0 or (self.intents.stirred and self.intents.has_line):
            return None
        if (ending := journal.ending) is not None:
            if ending["status"] == "cancelled" or not parked:
                kind = "Cancelled" if ending["status"] == "cancelled" else "Aborted"
                return {"status": ending["status"], "error": {"kind": kind, "message": ending["message"]}}
        elif ended and not parked and not journal.open_pauses:
            return ended
        return None if wait and (journal.open_requests or self.permissions.halted) else self._idle(wait)

    def _idle(self, wait: bool) -> StatusFields | None:
        journal, parked, now = self.journal, self.waits.parked.values(), time.time()
        whys = list(dict.fromkeys(one.why for one in parked if one.why))
        kinds = {request["type"] for request in journal.open_requests.values()}
        needs_person = bool(kinds or whys)
        timed = [one.until for one in parked if one.until is not None]
        work = [one.until for one in parked if one.until is not None and one.is_work]
        moment = self.intents.next_moment()
        if moment is not None and moment < now + (_LINGER if needs_person else _PATIENCE):
            return None
        if min(work, default=float("inf")) < self.last_progress + _LINGER or (timed and not needs_person):
            return None
        for queued in self.intents.queued.values():
            holders = ", ".join(sorted(set(queued.holders) - {journal.run}))
            whys.append(f"A call is queued: {queued.why}" + (f". Resume or cancel run {holders}" if holders else ""))
            timed.append(queued.until or now)
        if not (kinds or whys):
            if not self.mailboxes.receivers:
                message = "Every agent waits for something that no call will bring, such as an empty queue or a lock."
                return {"status": "failed", "error": {"kind": "Deadlock", "message": message}}
            if wait:
                return None
            whys.append("An agent waits for a message")
        is_paused = self.permissions.halted or (kinds <= set(PAUSES) if kinds else any(one.why for one in parked))
        return {"status": "paused" if is_paused else "waiting", "why": whys[:20], "wake_at": min(timed, default=None)}
