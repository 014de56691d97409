"""Tests a cause that several failures share: some are repaired in forks, beside controls that change nothing."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator, Sequence

from labwarden.debug.confirm.bench import Bench
from labwarden.debug.confirm.trials import Trial, repair
from labwarden.locate import Confirmation, Suspect
from labwarden.locate.explain import value_of
from labwarden.traces import Trace
from labwarden.traces.files import as_text

_MOST_SUSPECTS = 3


async def test_causes(
    suspects: Sequence[Suspect], cases: dict[str, Trace], bench: Bench, trials: int
) -> list[Confirmation]:
    confirmations = []
    for number, repairs in list(_hypotheses(suspects, cases))[:_MOST_SUSPECTS]:
        random.Random(0).shuffle(repairs)
        confirmations.append(await _test(number, suspects[number], repairs[:trials], bench))
    return confirmations


def _hypotheses(suspects: Sequence[Suspect], cases: dict[str, Trace]) -> Iterator[tuple[int, list[Trial]]]:
    """The causes, or if none of them has a value to change, the first argument that goes with them."""
    repairs = {
        number: [
            trial
            for place in suspect.places
            if place.run in cases and (trial := _repair(suspect, cases[place.run], place.index))
        ]
        for number, suspect in enumerate(suspects)
        if suspect.significant and suspect.passing_value is not None
    }
    usable = [number for number, trials in repairs.items() if trials]
    causes = [number for number in usable if suspects[number].role == "cause"]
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


async def _test(number: int, suspect: Suspect, repairs: list[Trial], bench: Bench) -> Confirmation:
    assert suspect.condition is not None
    name = suspect.condition.field.removeprefix("args.")
    chosen = [trial for trial in repairs if bench.fails_on_record(trial.case)]
    repaired = await bench.run(chosen, share=0.5)
    control = await bench.run([trial.control() for trial in chosen if trial.case.name in repaired.cases])
    undecided = Counter((repaired.undecided | control.undecided).values())
    needs_rule = "only a label or a file says that they failed, and a fork needs a rule (--fail-when)"
    undecided[needs_rule] = len(repairs) - len(chosen)
    return Confirmation(
        suspect=number,
        change=f"{name} = {as_text(suspect.passing_value)} in {suspect.action}",
        trials=len(control.cases),
        flips=sum(map(repaired.passed, control.cases)),
        control_flips=sum(map(control.passed, control.cases)),
        undecided=dict(+undecided),
        forks=repaired.forks,
        control_forks=control.forks,
        calls=repaired.calls + control.calls,
        cost={unit: round(amount, 9) for unit, amount in (repaired.cost + control.cost).items()},
    )
