"""A fork that tries some cases of its parent again, each from one step on, and spends nothing on the rest.

docs/localization.md describes `confirms`, the part of its start record that says what to try.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping

from labwarden.ledger.index import ENDED
from labwarden.ledger.kinds.run import AgentNote, Note, OutcomeFields, ResultRecord, StatusFields
from labwarden.runtime.replay.ancestry import changed_world
from labwarden.runtime.replay.call import Call, ToolCall
from labwarden.runtime.replay.reuse_rules import ReuseRules
from labwarden.runtime.session import Session, Setup
from labwarden.runtime.variant import Perform, Variant
from labwarden.values.canonical import Row

_ONLY_A_TEST = "This fork only tested a suspect"
_ASKS_A_PERSON = ("question", "plan")


class TrialFork:
    """Its session's performer, and the judge of its reuse and its stay."""

    def __init__(self, setup: Setup, make: Callable[[Setup, Variant], Session] = Session) -> None:
        self._journal, parent = setup.journal, setup.journal.parent
        assert parent is not None
        self._parent = parent
        self._plan: Row = self._journal.start["confirms"]
        self._open_cases = set(self._plan["cases"])
        self._places = {item["path"]: place for place, item in enumerate(parent.items)}
        really_done = (entry for entry in parent.results.values() if not entry.get("rehearsed"))
        self._changed = {entry["resource"] for entry in really_done if changed_world(entry)}
        self.session = make(setup, Variant([self], reuse=self, stay=self, on_note=self._close_cases))

    def _case_of(self, path: str) -> str | None:
        return next((case for case in self._open_cases if path.startswith(f"{case}/")), None)

    def _close_cases(self, note: Note) -> None:
        if (path := note["path"]) not in self._open_cases:
            return
        # An earlier case's repair may hand this one other inputs, which makes it another case.
        before = self._parent.note(path, AgentNote)
        if not (note["type"] == "agent" and before and note["inputs_hash"] == before["inputs_hash"]):
            self._open_cases.remove(path)
        if not self._open_cases:
            self.session.lifecycle.end("cancelled", f"{_ONLY_A_TEST}, and the cases that it tried have ended.")

    async def perform(self, call: Call, proceed: Perform) -> OutcomeFields | None:
        if call.kind in _ASKS_A_PERSON:
            await self.session.waits.park(call, why=f"{call.name} would ask a person")
        elif isinstance(call, ToolCall) and self._case_of(call.path) is None:
            await self.session.waits.park(call, why="it waits for a call outside the case")
        return await proceed(call)

    def leave_with(self, usual: StatusFields) -> StatusFields | None:
        """Nobody should find a test in their inbox, so where a run would wait, this one ends."""
        if usual["status"] in ENDED or self.session.lifecycle.stopping:
            return usual
        asked = [why for request in self._journal.open_requests.values() for why in request.get("why") or ()]
        why = next(iter([*asked, *usual.get("why", ())]), "it would wait for a person")
        self.session.lifecycle.end("cancelled", f"{_ONLY_A_TEST}, and stopped: {why}", stopped=why)
        return None

    def objection(self, call: Call, entry: ResultRecord, usual: ReuseRules) -> str | None:
        if not isinstance(call, ToolCall) or entry["status"] == "cancelled":
            return usual.objection(call, entry)
        case = self._case_of(call.path)
        if case is None or self._is_kept(call.path, self._plan["cases"][case]):
            return None  # even if its tool has changed, since only the suspect is being tested
        if call.path not in self._plan["arguments"] and self._only_on_record(call, entry):
            return usual.objection(call, entry)
        return "the case is being tried again"

    def _is_kept(self, path: str, cut: Mapping[str, str]) -> bool:
        if path not in self._places or not cut:
            return False
        if "after" in cut:
            return self._places[path] <= self._places[cut["after"]]
        return self._places[path] < self._places[cut["from"]]

    def _only_on_record(self, call: ToolCall, entry: ResultRecord) -> bool:
        """A person's edit, a change to the world, or a reading of something that the run has changed."""
        if entry.get("edited"):
            return True
        if entry.get("effect") == "read":
            return entry.get("resource") in self._changed and call.tool.rehearse is None
        return changed_world(entry) and entry["status"] == "ok" and call.tool.rehearse is None


def trial_session(setup: Setup) -> Session:
    return TrialFork(setup).session


def end_if_abandoned_test(session: Session) -> None:
    """The command that would have read this fork's outcome is gone, so resuming it would only spend."""
    if "confirms" in session.journal.start and not isinstance(session.variant.stay, TrialFork):
        session.lifecycle.end("cancelled", f"{_ONLY_A_TEST}, and the test was interrupted.")
