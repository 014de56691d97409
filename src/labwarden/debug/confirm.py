"""Puts suspects to the test: repairs them in rehearsed forks, beside control forks that change nothing."""

from __future__ import annotations

import copy
import random
from collections import Counter
from collections.abc import Iterator
from typing import Any

from labwarden.debug.confirm_trials import Bench, Trial
from labwarden.locate import Localization, Suspect
from labwarden.locate.confirmation import Confirmation
from labwarden.locate.explain import value_of
from labwarden.traces import Step, Trace
from labwarden.traces.files import as_text
from labwarden.traces.ledger import RETURN

_MOST_SUSPECTS = 3


async def confirm(found: Localization, cases: list[Trace], bench: Bench, trials: int) -> None:
    """`cases` are the failed ones that the lab can fork. What the forks show is added to `found`."""
    testable = {case.name: case for case in cases}
    for number, repairs in list(_hypotheses(found, testable))[:_MOST_SUSPECTS]:
        random.Random(0).shuffle(repairs)
        found.confirmations.append(await _test(number, found.suspects[number], repairs, bench, trials))
    if not found.confirmations:
        found.notes.append("No suspect was put to the test. That takes a significant argument or result.")


def _hypotheses(found: Localization, cases: dict[str, Trace]) -> Iterator[tuple[int, list[Trial]]]:
    """The causes, or if none of them has a value to change, the first argument that goes with them."""
    repairs = {
        number: [
            trial
            for place in suspect.places
            if place.run in cases and (trial := _repair(suspect, cases[place.run], place.index))
        ]
        for number, suspect in enumerate(found.suspects)
        if suspect.significant and suspect.passing_value is not None
    }
    usable = [number for number, trials in repairs.items() if trials]
    causes = [number for number in usable if found.suspects[number].role == "cause"]
    arguments = [number for number in usable if repairs[number][0].arguments]
    return ((number, repairs[number]) for number in causes or arguments[:1])


def _repair(suspect: Suspect, case: Trace, index: int) -> Trial | None:
    assert suspect.condition is not None
    field = suspect.condition.field
    step = next(step for step in case.steps if step.index == index)
    # A retry often repeats the mistake, so every call like this one is repaired.
    alike = [
        other
        for other in case.steps
        if other is step or (other.action == step.action and suspect.condition.holds(value_of(other, field)))
    ]
    return repair(case, [other for other in alike if other.kind == step.kind], field, suspect.passing_value)


def repair(case: Trace, steps: list[Step], field: str, value: Any) -> Trial | None:
    """None where a fork cannot change that field, or where changing it would only paper over the failure."""
    group, _, name = field.partition(".")
    first = steps[0]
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
    return copy.copy(record) | {head: _with_field(record.get(head), rest, value)}


async def _test(number: int, suspect: Suspect, repairs: list[Trial], bench: Bench, most: int) -> Confirmation:
    assert suspect.condition is not None
    name = suspect.condition.field.removeprefix("args.")
    confirmation = Confirmation(number, f"{name} = {as_text(suspect.passing_value)} in {suspect.action}")
    chosen = [trial for trial in repairs[:most] if bench.fails_on_record(trial.case)]
    repaired = await bench.run(chosen, share=0.5)
    control = await bench.run([trial.unchanged() for trial in chosen if trial.case.name in repaired.passed])
    undecided = Counter((repaired.undecided | control.undecided).values())
    undecided["only a label or a file says that they failed; use --fail-when"] = len(repairs[:most]) - len(chosen)
    confirmation.trials = len(control.passed)
    confirmation.flips = sum(repaired.passed[case] for case in control.passed)
    confirmation.control_flips = sum(control.passed.values())
    confirmation.undecided = dict(+undecided)
    confirmation.forks, confirmation.control_forks = repaired.forks, control.forks
    confirmation.cost = {unit: round(amount, 9) for unit, amount in (repaired.cost + control.cost).items()}
    return confirmation
