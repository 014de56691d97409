"""Tries failed cases again in forks, with or without a repair, and reads how each one ends."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from labwarden.errors import BadInput
from labwarden.ledger.records import Fields
from labwarden.ledger.store import Store
from labwarden.locate.explain import value_of
from labwarden.runtime.journal import Journal
from labwarden.traces import Step, Trace, split_by
from labwarden.traces.ledger import RETURN, LedgerReader
from labwarden.trust.admission import total
from labwarden.values.encoding import encode

_GATE = {"Refused: budget": "the budget ran out", "Refused: arguments": "the tool refused the value"}


class Forker(Protocol):
    async def __call__(self, run: str, edits: Fields, confirms: Fields, budget: Mapping[str, float]) -> Journal:
        """Store a rehearsed fork and drive it with a `TrialSession`."""


@dataclass
class Trial:
    """One failed case, tried again from the call at `first`. The other fields are its repair."""

    case: Trace
    first: str
    #: By the path of a call, new values by field.
    arguments: dict[str, dict[str, Any]] = field(default_factory=dict)
    results: dict[str, Any] = field(default_factory=dict)
    input: dict[str, Any] = field(default_factory=dict)

    @property
    def run(self) -> str:
        return str(self.case.id).partition("/")[0]

    @property
    def scope(self) -> str:
        return str(self.case.steps[0].path)

    def unchanged(self) -> Trial:
        return Trial(self.case, self.first)


def repair(case: Trace, steps: list[Step], field: str, value: Any) -> Trial | None:
    """None where a fork cannot change that field, or where changing it would only paper over the failure."""
    group, _, name = field.partition(".")
    first = steps[0]
    if name.rpartition(".")[2] == "length" and isinstance(value_of(first, field.rpartition(".")[0]), list):
        return None
    if group == "args" and first.kind == "call":
        return Trial(case, str(first.path), arguments={str(step.path): {name: value} for step in steps})
    if group == "args" and "/" not in str(first.path) and "." not in name:
        return Trial(case, "", input={name: value})
    is_own_verdict = first.path == f"{case.steps[0].path}/{RETURN}"
    if group != "result" or first.error or is_own_verdict or (first.kind != "call" and first.action != RETURN):
        return None
    results = {str(step.path).removesuffix(f"/{RETURN}"): _with_field(step.result, name, value) for step in steps}
    later = (step for step in case.steps if step.index >= first.index and step.kind == "call")
    return Trial(case, str(next(later, first).path), results=results)


def _with_field(record: Any, name: str, value: Any) -> Any:
    if not name or not isinstance(record, dict):
        return value
    head, _, rest = (name, "", "") if name in record else name.partition(".")
    return record | {head: _with_field(record.get(head), rest, value)}


@dataclass
class Arm:
    """By case, whether it passed, or else why that cannot be said."""

    passed: dict[str, bool] = field(default_factory=dict)
    cases: dict[str, Trace] = field(default_factory=dict)
    undecided: dict[str, str] = field(default_factory=dict)
    forks: list[str] = field(default_factory=list)
    cost: Counter[str] = field(default_factory=Counter)


class Bench:
    def __init__(self, store: Store, fork: Forker, budget: Mapping[str, float], fail_when: str | None) -> None:
        self._store, self._fork, self._fail_when = store, fork, fail_when
        self._reader = LedgerReader(store)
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
        edits = {
            "results": {path: value for trial in trials for path, value in trial.results.items()},
            "input": trials[0].input,
        }
        confirms = {
            "cases": {trial.scope: trial.first for trial in trials},
            "arguments": {path: encode(values) for trial in trials for path, values in trial.arguments.items()},
        }
        try:
            journal = await self._fork(trials[0].run, edits, confirms, budget)
        except BadInput as error:
            arm.undecided |= {trial.case.name: str(error).partition(". ")[0].rstrip(".") for trial in trials}
            return []
        arm.forks.append(journal.run)
        arm.cost.update(total(self._store, "spent", "run", journal.run))
        trace = self._reader.trace(journal.run)
        left = [trial for trial in trials if not self._judge(trial, trace, journal, arm)]
        if len(left) < len(trials):
            return left
        why = (journal.ending or {}).get("stopped", "the fork did not come to the end of the case")
        arm.undecided |= {trial.case.name: why.rstrip(".") for trial in left}
        return []

    def _judge(self, trial: Trial, fork: Trace, journal: Journal, arm: Arm) -> bool:
        assert journal.parent is not None
        case = self._case_in(fork, str(trial.case.id).partition("/")[2])
        starts = [run.notes.get((trial.scope, "agent"), {}).get("inputs_hash") for run in (journal, journal.parent)]
        if case is None or starts[0] != starts[1]:
            return False
        before = {step.error for step in trial.case.steps}
        if refused := [_GATE[step.error] for step in case.steps if step.error in _GATE.keys() - before]:
            arm.undecided[trial.case.name] = refused[0]
        else:
            arm.passed[trial.case.name] = case.outcome == "pass"
            arm.cases[trial.case.name] = case
        return True

    def _case_in(self, run: Trace, path: str) -> Trace | None:
        """The whole run if `path` is empty. None if it did not end."""
        try:
            cases = split_by([run], path.rpartition("/")[2].partition("#")[0]).traces if path else [run]
        except BadInput:
            return None
        case = next(
            (case for case in cases if case.outcome and case.steps[0].path == (path or run.steps[0].path)), None
        )
        if case is not None and self._fail_when:
            from labwarden.traces.rule import apply_rule

            apply_rule([case], self._fail_when)
        return case
