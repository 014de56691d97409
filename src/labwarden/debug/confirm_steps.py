"""Tests the short list of one failed case, where no suspect that several failures share accounts for it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from labwarden.debug.confirm_trials import Bench, repair
from labwarden.locate.explain import value_of
from labwarden.locate.results import RankedRun
from labwarden.traces import Step, Trace
from labwarden.traces.files import as_text

_MOST_STEPS = 3
_MOST_DONORS = 200


@dataclass
class StepTests:
    cases: int = 0
    found: int = 0
    forks: list[str] = field(default_factory=list)


class Donors:
    """Calls in passing runs, from which a repair takes its value."""

    def __init__(self, passing: Iterable[Trace]) -> None:
        self._calls: dict[tuple[str | None, str], list[tuple[Trace, Step]]] = defaultdict(list)
        for trace in passing:
            for step in trace.steps:
                if step.kind == "call" and not step.error:
                    self._calls[trace.task, step.action].append((trace, step))

    def nearest(self, case: Trace, step: Step, field: str) -> Step | None:
        """The call most like this one in all but `field`, after a run so far that is most like this one's."""
        ours = _context(case, step, field)
        donors = self._calls[case.task, step.action][:_MOST_DONORS]
        usable = [(trace, call) for trace, call in donors if value_of(call, field) not in (None, value_of(step, field))]
        distances = [_distance(ours, _context(trace, call, field)) for trace, call in usable]
        return usable[distances.index(min(distances))][1] if usable else None


def _context(trace: Trace, step: Step, leaving_out: str) -> dict[tuple[str, int, str], Any]:
    """The values so far, by action, by how many calls of it ago, and by field."""
    values, ago = {}, dict[str, int]()
    for earlier in reversed([other for other in trace.steps if other.index <= step.index]):
        back = ago[earlier.action] = ago.get(earlier.action, -1) + 1
        for group, record in (("args", earlier.args), ("result", None if earlier is step else earlier.result)):
            for name, value in record.items() if isinstance(record, dict) and back < 2 else ():
                values[earlier.action, back, f"{group}.{name}"] = value
    values.pop((step.action, 0, leaving_out), None)
    return values


def _distance(ours: dict[Any, Any], theirs: dict[Any, Any]) -> float:
    return sum(_difference(ours.get(key), theirs.get(key)) for key in ours.keys() | theirs.keys())


def _difference(one: Any, other: Any) -> float:
    if one == other:
        return 0
    try:
        a, b = (float(str(value).partition(" ")[0]) for value in (one, other))
    except ValueError:
        return 1
    apart = 5 * abs(a - b) / (abs(a) + abs(b) or 1)
    return apart if apart < 1 else 1


async def try_steps(runs: Sequence[RankedRun], donors: Donors, bench: Bench) -> StepTests:
    tests = StepTests(len(runs))
    for run in runs:
        if (found := await _first_that_matters(run, donors, bench, tests.forks)) is not None:
            run.promote(*found)
            tests.found += 1
    return tests


async def _first_that_matters(run: RankedRun, donors: Donors, bench: Bench, forks: list[str]) -> tuple[int, str] | None:
    """Repairing a symptom can flip the outcome too. So steps are tried earliest first, and one is passed over
    only if its repair leaves the later suspects as they were.
    """
    listed = zip(run.short_list(_MOST_STEPS), run.fields, strict=False)
    waiting = sorted(((step, name) for (step, _, _), name in listed), key=lambda item: item[0].index)
    case = run.trace
    while waiting:
        step, name = waiting.pop(0)
        name = "result" if name and name.startswith("result") else name
        donor = donors.nearest(case, step, name) if name and name.startswith(("args", "result")) else None
        if not (name and donor and (trial := repair(case, [step], name, value_of(donor, name)))):
            if step.index == run.indexes[0]:
                return None  # the leading step has no value to repair, as in a loop, so nothing can clear it
            continue
        repaired = await bench.run([trial], share=0.5)
        forks += repaired.forks
        if repaired.passed.get(case.name):
            control = await bench.run([trial.unchanged()])
            forks += control.forks
            change = f"{name} = {as_text(value_of(donor, name))[:80]}"
            why = f"passes with {change} (fork {repaired.forks[-1]}), and fails again without"
            return (step.index, why) if control.passed.get(case.name) is False else None
        after = {other.path: other for other in repaired.cases[case.name].steps} if repaired.cases else {}
        waiting = [(later, its) for later, its in waiting if _is_as_before(later, after.get(later.path), its)]
    return None


def _is_as_before(step: Step, again: Step | None, name: str | None) -> bool:
    if again is None or not (name and name.startswith(("args", "result"))):
        return again is not None
    if name == "result" and isinstance(step.result, dict) and isinstance(again.result, dict):
        return step.result.keys() == again.result.keys()
    return _difference(value_of(step, name), value_of(again, name)) < 0.1
