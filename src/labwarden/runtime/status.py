"""Where a run stands: whether it has ended, must stay in memory, or can be left as rows."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from labwarden.ledger.index import ENDED
from labwarden.ledger.records import Fields
from labwarden.runtime.undo import owes_undo
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.facts import earns_trust
from labwarden.trust.requests import PAUSES

if TYPE_CHECKING:
    from labwarden.runtime.replay.call import ToolCall
    from labwarden.runtime.session import Session

# With a request open, a run stays for sleeps that end within this many seconds of its last real progress.
_LINGER = 30
# With none open, it stays this long for a rate limit or a time window. It always stays for its own sleeps.
_PATIENCE = 900


def status_now(session: Session) -> Fields | None:
    """The status to record, or None while the run must stay in memory."""
    journal, parked = session.journal, session.waits.parked
    if session.leaving is not None:
        unsaved = [call for call in session.acting if not getattr(journal.begun.get(call.path), "handle", None)]
        jobs = sum(bool(begun.handle and begun.intent) for begun in journal.begun.values())
        computing = time.time() < session.leave_by and session.busy > jobs
        return None if unsaved or computing else session.leaving
    if session.busy > 0 or (session.dispatcher.stirred and session.dispatcher.has_line):
        return None
    if journal.ending is not None:
        ending = journal.ending
        if ending["status"] == "cancelled" or not parked:
            kind = "Cancelled" if ending["status"] == "cancelled" else "Aborted"
            return {"status": ending["status"], "error": {"kind": kind, "message": ending["message"]}}
    elif session.root is not None and session.root.done() and not parked and not journal.open_pauses:
        return dict(session.root.result())
    return None if session.setup.wait and (journal.open_requests or session.warden.halted) else _idle(session)


def _idle(session: Session) -> Fields | None:
    journal, parked, now = session.journal, session.waits.parked.values(), time.time()
    whys = list(dict.fromkeys(wait.why for wait in parked if wait.why))
    kinds = {request["type"] for request in journal.open_requests.values()}
    needs_person = bool(kinds or whys)
    timed = [wait.until for wait in parked if wait.until is not None]
    work = [wait.until for wait in parked if wait.until is not None and wait.is_work]
    queued = session.dispatcher.next_moment()
    if queued is not None and queued < now + (_LINGER if needs_person else _PATIENCE):
        return None
    if min(work, default=float("inf")) < session.last_progress + _LINGER or (timed and not needs_person):
        return None
    for wait in session.dispatcher.queued.values():
        holders = ", ".join(sorted(set(wait.holders) - {journal.run}))
        whys.append(f"A call is queued: {wait.why}" + (f". Resume or cancel run {holders}" if holders else ""))
        timed.append(wait.until or now)
    if not (kinds or whys):
        if not session.post.receivers:
            message = "Every agent waits for something that no call will bring, such as an empty queue or a lock."
            return {"status": "failed", "error": {"kind": "Deadlock", "message": message}}
        if session.setup.wait:
            return None
        whys.append("An agent waits for a message")
    is_paused = session.warden.halted or (kinds <= set(PAUSES) if kinds else any(wait.why for wait in parked))
    return {
        "status": "paused" if is_paused else "waiting",
        "why": whys[:20],
        "wake_at": min(timed, default=None),
    }


def conclude(session: Session, status: Fields) -> None:
    journal = session.journal
    if status["status"] in ENDED:
        for request_id, request in list(journal.open_requests.items()):
            if request["type"] != "in-doubt":  # what happened to the world still has to be found out
                session.requests.close(request_id, "withdrawn")
        if owes_undo(journal):
            status = {**status, "wake_at": time.time()}  # it is due until its undo has started
    session.recorder.add({"kind": "status", **status, **journal.counts(), "heard": session.steering.position})
    session.recorder.commit()


def consequences(call: ToolCall, fields: Fields) -> Fields:
    """What a result means for later calls: for earned autonomy, and for reuse in a fork."""
    found: Fields = {}
    if (earners := call.policy.earners) and not call.rehearsed:
        earned = earns_trust(fields, edited="edit" in call.extra)
        found |= {} if earned is None else {"streaks": [[actor.name, actor.version, earned] for actor, _ in earners]}
    if call.extra.get("effect") == "read":
        resource, intents = (
            call.extra.get("resource"),
            (begun.intent for begun in call.session.journal.begun.values()),
        )
        if during := sum(bool(i and i["effect"] in WORLD_CHANGING and i["resource"] == resource) for i in intents):
            found["during"] = during
    return found
