"""Finds the step of a failure that recurs: give each suspect step a value from a passing run, beside a control."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from labwarden.debug.confirm.likeness import NEAR, difference
from labwarden.debug.confirm.probe import Blame, Probe
from labwarden.debug.confirm.trials import repair
from labwarden.locate.explain import value_of
from labwarden.locate.results import RankedRun
from labwarden.traces import Step, Trace
from labwarden.traces.files import as_text

_MOST_STEPS = 3
_MOST_DONORS = 200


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


def _context(trace: Trace, step: Step, leaving_out: str) -> dict[tuple[str, int, str], object]:
    """The values so far, by action, by how many calls of it ago, and by field."""
    values, ago = {}, dict[str, int]()
    for earlier in reversed([other for other in trace.steps if other.index <= step.index]):
        back = ago[earlier.action] = ago.get(earlier.action, -1) + 1
        for group, record in (("args", earlier.args), ("result", None if earlier is step else earlier.result)):
            for name, value in record.items() if isinstance(record, dict) and back < 2 else ():
                values[earlier.action, back, f"{group}.{name}"] = value
    values.pop((step.action, 0, leaving_out), None)
    return values


def _distance(ours: dict[tuple[str, int, str], object], theirs: dict[tuple[str, int, str], object]) -> float:
    return sum(difference(ours.get(key), theirs.get(key)) for key in ours.keys() | theirs.keys())


async def first_that_matters(run: RankedRun, donors: Donors, probe: Probe) -> Blame | None:
    """Repairing a symptom can flip the outcome too. So steps are tried earliest first, and one is passed over
    only if its repair leaves the later suspects as they were.
    """
    listed = zip(run.short_list(_MOST_STEPS), run._fields, strict=False)
    waiting = sorted(((step, name) for (step, _, _), name in listed), key=lambda item: item[0].index)
    case, is_cleared = run.trace, True  # whether the leading step, if it was passed over, could be tried
    while waiting:
        step, name = waiting.pop(0)
        name = "result" if name and name.startswith("result") else name
        donor = donors.nearest(case, step, name) if name and name.startswith(("args", "result")) else None
        if not (name and donor and (trial := repair(case, [step], name, value_of(donor, name)))):
            is_cleared = is_cleared and step.index != run.indexes[0]
            continue
        is_last = not any(other.kind == "call" and other.index > step.index for other in case.steps)
        if name == "result" and _fields(step) == _fields(donor) and (is_last or not is_cleared):
            continue  # any fault spoils later numbers, and a right answer put in their place proves nothing
        repaired = await probe.attempt(trial, share=0.5)
        if repaired.passed:
            change = f"{name} = {as_text(value_of(donor, name))[:80]}"
            evidence = f"the case passed with {change} (fork {repaired.fork}), and failed again without"
            return None if (await probe.attempt(trial.control())).passed else Blame(step, evidence)
        after = {other.path: other for other in repaired.case.steps}
        waiting = [(later, its) for later, its in waiting if _is_as_before(later, after.get(later.path), its)]
    return None


def _fields(step: Step) -> set[str]:
    return set(step.result) if isinstance(step.result, dict) else set()


def _is_as_before(step: Step, again: Step | None, name: str | None) -> bool:
    if again is None or not (name and name.startswith(("args", "result"))):
        return again is not None
    if name == "result" and isinstance(step.result, dict) and isinstance(again.result, dict):
        return _fields(step) == _fields(again)
    return difference(value_of(step, name), value_of(again, name)) < NEAR
