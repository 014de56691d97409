"""The begun calls of a cancelled run whose code is gone, or no longer matches its record."""

from __future__ import annotations

from collections.abc import Iterator

from labwarden.define.tools import Tool
from labwarden.ledger.journal import Begun
from labwarden.ledger.kinds.parts import ErrorFields, only
from labwarden.ledger.kinds.run import EndedFields
from labwarden.ledger.recorder import Recorder
from labwarden.runtime.replay.call import Scope, SessionView, ToolCall
from labwarden.runtime.replay.matching import asked_in
from labwarden.trust.actions import WORLD_CHANGING, Effect

_HEADER = ("path", "type", "name", "agent", "args", "inputs_hash", "asked", "version", "effect", "resource")


class _GoneTool(Tool[object]):
    def register(self, kind: type) -> None:
        """No contract may take it for the real one."""


def _gone(**args: object) -> object:
    raise LookupError("the tool's code is gone, so its job cannot be re-attached")


def _write_off(recorder: Recorder, begun: Begun) -> None:
    about: EndedFields = only(begun.header, _HEADER)
    if begun.intent is not None:
        about |= {
            "intent": begun.intent["seq"],
            "campaign": recorder.journal.campaign,
            "cost": begun.intent["estimate"],
        }
    error: ErrorFields = {"kind": "Cancelled", "message": "the run was cancelled"}
    recorder.add({"kind": "result", **about, "status": "cancelled", "error": error})


def calls_to_settle(session: SessionView) -> Iterator[ToolCall]:
    """Gives the calls that may have changed the world, for a person to settle. The rest are written off."""
    for path, begun in list(session.journal.begun.items()):
        intent = begun.intent
        if intent is None or intent.get("effect") not in WORLD_CHANGING:
            _write_off(session.recorder, begun)
            continue
        effect: Effect = "reversible" if intent["effect"] == "reversible" else "irreversible"
        scope = Scope(session, path.rpartition("/")[0], session.journal.actors(path)[-1])
        call = ToolCall(scope, _GoneTool(_gone, name=intent["name"], effect=effect), (), {})
        call.path, call.asked = path, asked_in(intent)
        yield call
