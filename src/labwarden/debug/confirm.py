"""Puts suspects to the test: repairs them in rehearsed forks, beside control forks that change nothing."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Iterator

from labwarden.debug.confirm_steps import Donors, try_steps
from labwarden.debug.confirm_trials import Bench, Trial, repair
from labwarden.locate import Localization, RankedRun, Suspect
from labwarden.locate.confirmation import Confirmation
from labwarden.locate.explain import value_of
from labwarden.traces import Trace
from labwarden.traces.files import as_text

_MOST_SUSPECTS = 3


async def confirm(found: Localization, cases: list[Trace], bench: Bench, trials: int) -> None:
    """`cases` are the failed ones that the lab can fork. What the forks show is added to `found`."""
    testable = {case.name: case for case in cases}
    for number, repairs in list(_hypotheses(found, testable))[:_MOST_SUSPECTS]:
        random.Random(0).shuffle(repairs)
        found.confirmations.append(await _test(number, found.suspects[number], repairs, bench, trials))
    confirmed = [found.suspects[test.suspect] for test in found.confirmations if test.verdict == "confirmed"]
    claims = tuple(suspect.claim for suspect in confirmed)
    rest = [
        run
        for run in found.runs
        if run.trace.name in testable and not any(why.endswith(claims) for whys in run.evidence for why in whys)
    ]
    await confirm_steps(found, rest[:trials], bench)
    if not (found.confirmations or found.step_forks):
        found.notes.append("Nothing was put to the test. That takes a suspect argument or result, and passing runs.")


async def confirm_steps(found: Localization, runs: list[RankedRun], bench: Bench) -> None:
    donors = Donors(run.trace for run in found.runs if run.trace.outcome == "pass")
    tests = await try_steps([run for run in runs if bench.fails_on_record(run.trace)], donors, bench)
    found.step_forks += tests.forks
    if tests.forks:
        found.notes.append(
            f"Steps of {tests.cases} failures with no confirmed cause were tried in {len(tests.forks)} forks. "
            f"In {tests.found}, repairing one step made it pass while its control failed; that step now ranks first."
        )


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
