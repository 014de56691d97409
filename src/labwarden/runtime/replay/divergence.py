"""Says where a run's code and its record part ways."""

from __future__ import annotations

import json
from collections.abc import Iterable

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import ErrorFields
from labwarden.ledger.kinds.run import AgentNote, CallRecord, StatusFields
from labwarden.runtime.replay.call import Call
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain
from labwarden.values.wording import shortened


def show_call(name: str, args: Json, widest: int = 300) -> str:
    listed = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in plain(args).items())
    return f"{name}({shortened(listed, widest)})"


def divergence(journal: Journal, recorded: CallRecord | AgentNote, now: str) -> ErrorFields:
    before = show_call(
        recorded["agent"] if recorded["kind"] == "note" else recorded["name"], journal.unpack(recorded["args"])
    )
    message = (
        f"The code no longer matches the record at {recorded['path']}.\n"
        f"  recorded: {before}\n  now:      {now}\n"
        f"Restore the code and resume, or go on with the new code: labwarden fork {journal.run}"
    )
    return {"kind": "Diverged", "message": message, "path": recorded["path"], "recorded": before, "now": now}


def missing_call(
    journal: Journal, recorded: CallRecord, pending: Iterable[Call], ended: StatusFields | None
) -> ErrorFields:
    """`ended` is the status that the root agent ended with, if it has."""
    ending = "the agent returns" if ended else "no such call is made"
    if ended and (error := ended.get("error")):
        ending = f"the agent raises {error['kind']}: {error['message']}"
    new = [call for call in pending if journal.recorded(call.path) is None and call.kind != "timer"]
    scope = recorded["path"].rpartition("/")[0]
    instead = min(new, key=lambda call: call.scope.path != scope, default=None)
    now = f"{show_call(instead.name, instead.args)} at {instead.path}" if instead else ending
    return divergence(journal, recorded, now)
