"""A fork that tries some cases of its parent again, each from one step on, and spends nothing on the rest.

docs/localization.md describes `confirms`, the part of its start record that says what to try.
"""

from __future__ import annotations

from labwarden.ledger.index import ENDED
from labwarden.ledger.journal import Journal
from labwarden.ledger.records import Fields
from labwarden.runtime.replay.call import Call, ToolCall, unfit
from labwarden.runtime.replay.fork import Fork
from labwarden.runtime.replay.reuse_rules import ReuseRules, changed_world, with_changes
from labwarden.runtime.session import Session, Setup
from labwarden.values.decoding import decode
from labwarden.values.packing import LARGE

_ASKS_A_PERSON = ("question", "plan")


class TrialSession(Session):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.plan: Fields = self.journal.start["confirms"]
        self.open_cases = set(self.plan["cases"])

    def case_of(self, path: str) -> str | None:
        return next((case for case in self.open_cases if path.startswith(f"{case}/")), None)

    def make_fork(self, parent: Journal) -> Fork:
        return _TrialFork(self, parent, _TrialRules(self, parent))

    def note(self, fields: Fields, size: int = LARGE + 1) -> None:
        super().note(fields, size)
        path, parent = fields["path"], self.journal.parent
        assert parent is not None
        if path not in self.open_cases:
            return
        # An earlier case's repair may hand this one other inputs, which makes it another case.
        if fields["type"] == "return" or fields.get("inputs_hash") != parent.notes[path, "agent"]["inputs_hash"]:
            self.open_cases.remove(path)
        if not self.open_cases:
            self.end("cancelled", "This fork only tested a suspect, and the cases that it tried have ended.")

    async def perform(self, call: Call) -> Fields | None:
        if call.kind in _ASKS_A_PERSON:
            await self.waits.park(call, why=f"{call.name} would ask a person")
        elif isinstance(call, ToolCall) and self.case_of(call.path) is None:
            await self.waits.park(call, why="it waits for a call outside the case")
        return await super().perform(call)

    async def live(self) -> Fields:
        """Nobody should find a test in their inbox, so where a run would wait, this one ends."""
        status = await super().live()
        if status["status"] in (*ENDED, "diverged") or self.leaving is not None:
            return status
        asked = [why for request in self.journal.open_requests.values() for why in request.get("why") or ()]
        why = next(iter([*asked, *status.get("why", ())]), "it would wait for a person")
        self.end("cancelled", f"This fork only tested a suspect, and stopped: {why}", stopped=why)
        return await super().live()


def end_if_abandoned_test(session: Session) -> None:
    """The command that would have read this fork's outcome is gone, so resuming it would only spend."""
    if "confirms" in session.journal.start and not isinstance(session, TrialSession):
        session.end("cancelled", "This fork only tested a suspect, and the test was interrupted.")


class _TrialRules(ReuseRules):
    def __init__(self, session: TrialSession, parent: Journal) -> None:
        super().__init__(session, parent)
        self._trial = session
        self._places = {item["path"]: place for place, item in enumerate(parent.items)}
        really_done = (entry for entry in parent.results.values() if not entry.get("rehearsed"))
        self._changed = {entry["resource"] for entry in really_done if changed_world(entry)}

    def objection(self, call: Call, entry: Fields) -> str | None:
        if not isinstance(call, ToolCall) or entry["status"] == "cancelled":
            return super().objection(call, entry)
        case = self._trial.case_of(call.path)
        if case is None or self._is_kept(call.path, self._trial.plan["cases"][case]):
            return None  # even if its tool has changed, since only the suspect is being tested
        if call.path not in self._trial.plan["arguments"] and self._only_on_record(call, entry):
            return super().objection(call, entry)
        return "the case is being tried again"

    def _is_kept(self, path: str, cut: Fields) -> bool:
        if path not in self._places or not cut:
            return False
        if "after" in cut:
            return self._places[path] <= self._places[cut["after"]]
        return self._places[path] < self._places[cut["from"]]

    def _only_on_record(self, call: ToolCall, entry: Fields) -> bool:
        """A person's edit, a change to the world, or a reading of something that the run has changed."""
        if entry.get("edited"):
            return True
        if entry.get("effect") == "read":
            return entry.get("resource") in self._changed and call.tool.rehearse is None
        return changed_world(entry) and entry["status"] == "ok" and call.tool.rehearse is None


class _TrialFork(Fork):
    def override(self, call: ToolCall) -> None:
        was_done = call.overridden
        super().override(call)
        if not was_done and (changes := self._journal.start["confirms"]["arguments"].get(call.path)):
            call.overridden = True
            try:
                changed = with_changes(call.values(), decode(changes))
            except ValueError as error:
                raise unfit(call.name, error) from None
            call.change({name: changed[name] for name in (dotted.partition(".")[0] for dotted in changes)})
