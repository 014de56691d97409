"""Runs trials in forks, within a budget, and reads how each case ends.

A search learns of a run only what is here: its trace, its outcome, and which calls were rehearsed.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from labwarden.debug.confirm.trials import Trial
from labwarden.debug.fork_options import Edits
from labwarden.errors import BadInput
from labwarden.ledger.accounts import spent_by
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import AgentNote
from labwarden.traces import Trace, split_by
from labwarden.traces.ledger import LedgerReader
from labwarden.values.canonical import Row
from labwarden.values.encoding import encode

_GATE = {"Refused: budget": "the budget ran out", "Refused: arguments": "the tool refused the value"}

#: Given a run, edits, `confirms` and a budget, it stores a rehearsed fork and drives it as a `TrialFork`.
Forker = Callable[[str, Edits, Row, Mapping[str, float]], Awaitable[Journal]]


@dataclass
class Arm:
    """By name, each case as it ended in its fork, or else why it did not."""

    cases: dict[str, Trace] = field(default_factory=dict)
    undecided: dict[str, str] = field(default_factory=dict)
    #: The paths of calls that a stand-in answered.
    rehearsed: set[str] = field(default_factory=set)
    forks: list[str] = field(default_factory=list)
    #: Of tools and models, made again.
    calls: int = 0
    cost: Counter[str] = field(default_factory=Counter)

    def passed(self, name: str) -> bool:
        return self.cases[name].outcome == "pass"


class Bench:
    def __init__(self, reader: LedgerReader, fork: Forker, budget: Mapping[str, float], fail_when: str | None) -> None:
        self._reader, self._fork, self._fail_when = reader, fork, fail_when
        self._left = dict(budget)
        self._recorded: dict[str, Trace] = {}

    def fails_on_record(self, case: Trace) -> bool:
        """A fork's outcome is read from its ledger, so a failure that only a label knows of cannot flip."""
        run, _, path = str(case.id).partition("/")
        if run not in self._recorded:
            self._recorded[run] = self._reader.trace(run)
        found = self._case_in(self._recorded[run], path)
        return found is not None and found.outcome == "fail"

    async def run(self, trials: Sequence[Trial], share: float = 1.0) -> Arm:
        """Cases of one run share a fork. It may spend `share` of what is left of the budget."""
        arm, allowed = Arm(), {unit: left * share for unit, left in self._left.items()}
        by_run: dict[str, list[Trial]] = defaultdict(list)
        for trial in trials:
            by_run[trial.run].append(trial)
        for waiting in by_run.values():
            while waiting:  # one case may keep the next from starting, which then gets another fork
                left = {unit: max(amount - arm.cost[unit], 0) for unit, amount in allowed.items()}
                waiting = await self._try(waiting, left, arm)
        self._left = {unit: max(left - arm.cost[unit], 0) for unit, left in self._left.items()}
        return arm

    async def _try(self, trials: list[Trial], budget: Mapping[str, float], arm: Arm) -> list[Trial]:
        edits: Edits = {
            "results": {path: value for trial in trials for path, value in trial.results.items()},
            "input": trials[0].input,
        }
        confirms = {
            "cases": {trial.scope: trial.cut for trial in trials},
            "arguments": {path: encode(values) for trial in trials for path, values in trial.arguments.items()},
            "repeat": trials[0].repeat,
        }
        try:
            journal = await self._fork(trials[0].run, edits, confirms, budget)
        except BadInput as error:
            arm.undecided |= {trial.case.name: str(error).partition(". ")[0].rstrip(".") for trial in trials}
            return []
        made = [entry for entry in journal.results.values() if not (entry.get("reused") or entry.get("edited"))]
        arm.forks.append(journal.run)
        arm.calls += sum(entry["type"] in ("tool", "model") and entry["status"] in ("ok", "failed") for entry in made)
        arm.rehearsed |= {entry["path"] for entry in made if entry.get("rehearsed")}
        arm.cost.update(spent_by(journal.store, "run", journal.run))
        trace = self._reader.trace(journal.run)
        left = [trial for trial in trials if not self._judge(trial, trace, journal, arm)]
        if len(left) < len(trials):
            return left
        why = (journal.ending and journal.ending.get("stopped")) or "the fork did not come to the end of the case"
        arm.undecided |= {trial.case.name: why.rstrip(".") for trial in left}
        return []

    def _judge(self, trial: Trial, fork: Trace, journal: Journal, arm: Arm) -> bool:
        assert journal.parent is not None
        case = self._case_in(fork, str(trial.case.id).partition("/")[2])
        notes = (run.note(trial.scope, AgentNote) for run in (journal, journal.parent))
        starts = [note and note["inputs_hash"] for note in notes]
        if case is None or starts[0] != starts[1]:
            return False
        # A budget that is spent says nothing about the case, even if the parent met the same refusal.
        before = {step.error for step in trial.case.steps} - {"Refused: budget"}
        if refused := [_GATE[step.error] for step in case.steps if step.error in _GATE.keys() - before]:
            arm.undecided[trial.case.name] = refused[0]
        else:
            arm.cases[trial.case.name] = case
        return True

    def _case_in(self, run: Trace, path: str) -> Trace | None:
        """The whole run if `path` is empty. None if it did not end."""
        try:
            cases = split_by([run], path.rpartition("/")[2].partition("#")[0]).traces if path else [run]
        except BadInput:
            return None
        ended = (case for case in cases if case.outcome or case.stopped)
        case = next((case for case in ended if case.steps[0].path == (path or run.steps[0].path)), None)
        if case is not None and self._fail_when:
            from labwarden.traces.rule import apply_rule

            apply_rule([case], self._fail_when)
        return case
