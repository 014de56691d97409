"""Feeds a run's code its record, and says where the two part ways."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import TYPE_CHECKING

from labwarden.ledger.journal import Journal
from labwarden.ledger.records import Fields
from labwarden.runtime.replay.call import Call
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain

if TYPE_CHECKING:
    from labwarden.runtime.session import Session


def feed(session: Session) -> None:
    """Deliver each recorded result in turn, then check that the calls left unfinished are made again."""
    journal = session.journal
    recorded = [item for item in journal.items if item["kind"] == "result"]
    session.loop.step()
    for entry in recorded:
        if not _is_asked_for(session, entry):
            return
        session.deliver(entry)
    for begun in journal.begun.values():
        if not _is_asked_for(session, begun.header):
            return


def _is_asked_for(session: Session, entry: Fields) -> bool:
    session.spin()
    if not (session.diverged or entry["path"] in session.pending or entry.get("injected")):
        ended = None
        if session.root is not None and session.root.done():
            error = session.root.result().get("error")
            ended = f"the agent raises {error['kind']}: {error['message']}" if error else "the agent returns"
        session.diverged = _missing_call(session.journal, entry, session.pending.values(), ended)
    return session.diverged is None


def show_call(name: str, args: Json, widest: int = 300) -> str:
    listed = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in plain(args).items())
    return f"{name}({listed if len(listed) <= widest else listed[: widest - 1] + '…'})"


def divergence(journal: Journal, recorded: Fields, now: str) -> Fields:
    before = show_call(recorded.get("name") or recorded["agent"], journal.unpack(recorded["args"]))
    message = (
        f"The code no longer matches the record at {recorded['path']}.\n"
        f"  recorded: {before}\n  now:      {now}\n"
        f"Restore the code and resume, or go on with the new code: labwarden fork {journal.run}"
    )
    return {"kind": "Diverged", "message": message, "path": recorded["path"], "recorded": before, "now": now}


def _missing_call(journal: Journal, recorded: Fields, pending: Iterable[Call], ending: str | None) -> Fields:
    new = [call for call in pending if journal.recorded(call.path) is None and call.kind != "timer"]
    scope = recorded["path"].rpartition("/")[0]
    instead = min(new, key=lambda call: call.scope.path != scope, default=None)
    now = f"{show_call(instead.name, instead.args)} at {instead.path}" if instead else ending or "no such call is made"
    return divergence(journal, recorded, now)
