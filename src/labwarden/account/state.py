"""Where a run really stands. Its stored status is only what it last knew, before any crash or decision."""

from __future__ import annotations

import time
from typing import NamedTuple

from labwarden.ledger.index import ENDED
from labwarden.ledger.kinds.run import StartRecord, StatusRecord
from labwarden.ledger.outcomes import outcome_of
from labwarden.ledger.reading import news_for
from labwarden.ledger.records import timestamp
from labwarden.ledger.store import Store
from labwarden.values.decoding import plain
from labwarden.values.packing import unpack
from labwarden.values.wording import plural


class RunState(NamedTuple):
    state: str
    #: What it waits for, in a sentence. None if it is working or has ended.
    waits_for: str | None = None
    #: Whether `resume` is the way on.
    resumable: bool = False


def ended_as(store: Store, start: StartRecord, status: StatusRecord) -> str:
    """An undo returns its report even when a step of it has failed."""
    if status["status"] == "completed" and "undo_of" in start:
        return "failed" if plain(unpack(status["result"], store.blob))["failed"] else "completed"
    return outcome_of(status)


def _has_reason_to_go_on(store: Store, status: StatusRecord, waiting: int) -> bool:
    """Something that it was waiting for has come since it left memory."""
    if status["at"] < (status.get("wake_at") or 0) <= time.time():
        return True
    for news in news_for(store, status["chain"], status["heard"]):
        lifts = news.get("on") is False and status["status"] == "paused"  # of a pause, a breakpoint or the stop
        is_awaited = news["kind"] in ("cancel", "late") or (news["kind"] == "message" and not waiting)
        if lifts or is_awaited or (news["kind"] == "decision" and news["outcome"]):
            return True
    return False


def state_of(store: Store, start: StartRecord, status: StatusRecord | StartRecord, waiting: int) -> RunState:
    """`status` is its last such record, or else its start. `waiting` counts its open requests."""
    has_run = status["kind"] == "status"
    if status["kind"] == "start":
        status = {"kind": "status", "status": "running"}
    stored, why = status["status"], " ".join(f"{one.rstrip('.')}." for one in status.get("why", ()))
    person = f"{plural(waiting, 'request waits', 'requests wait')} for a person." if waiting else None
    if stored in ENDED:
        return RunState(ended_as(store, start, status), person)
    if store.is_locked(start["chain"]):
        return RunState("running", person)
    if outside := start.get("outside"):
        return RunState("waiting", person or f"It goes on when {outside} calls again.")
    if stored == "diverged":
        return RunState("diverged", "Its code has changed. Restore the code and resume, or fork.", resumable=True)
    if not has_run and store.record(start["chain"], 2) is None:
        return RunState("queued", "It has not started. A worker takes it, or resume it.", resumable=True)
    if stored == "running" or status.get("interrupted"):
        return RunState("interrupted", why or "Its process is gone.", resumable=True)
    if _has_reason_to_go_on(store, status, waiting):
        return RunState("ready", "What it waited for has come, and no process has it.", resumable=True)
    wake_at = status.get("wake_at")
    if waiting or stored == "paused" or wake_at is None:
        return RunState(stored, why if stored == "paused" and why else person or why)
    return RunState("queued", why or f"It sleeps until {timestamp(wake_at)}.", resumable=wake_at <= status["at"])
