"""What `--confirm` does: test the causes that failures share, then search each other failure for its step."""

from __future__ import annotations

from collections import Counter

from labwarden.debug.confirm.bench import Bench
from labwarden.debug.confirm.causes import test_causes
from labwarden.debug.confirm.probe import Probe, Undecided
from labwarden.debug.confirm.repairs import Donors, first_that_matters
from labwarden.debug.confirm.reruns import Reruns
from labwarden.locate import Localization, RankedRun, StepSearch
from labwarden.traces import Trace


async def confirm(found: Localization, cases: list[Trace], bench: Bench, trials: int) -> None:
    """`cases` are the failed ones that the lab can fork. What the forks show is added to `found`."""
    testable = {case.name: case for case in cases}
    found.confirmations = await test_causes(found.suspects, testable, bench, trials)
    confirmed = [found.suspects[test.suspect] for test in found.confirmations if test.verdict == "confirmed"]
    # A wrong result may itself have a cause, so only a confirmed argument spares a failure its search.
    claims = tuple(one._claim for one in confirmed if one.condition and one.condition.field.startswith("args"))
    rest = [
        run
        for run in found.runs
        if run.trace.name in testable and not any(why.endswith(claims) for whys in run.evidence for why in whys)
    ]
    donors = Donors(run.trace for run in found.runs if run.trace.outcome == "pass")
    found.searches = [await _search(run, donors, bench) for run in rest[:trials]]
    if found.searches:
        found.notes.append(_account(found.searches, len(rest)))
    elif not found.confirmations:
        found.notes.append("Nothing was put to the test, since no run of this lab's own failed.")


async def _search(run: RankedRun, donors: Donors, bench: Bench) -> StepSearch:
    search = StepSearch(run.trace.name)
    probe = Probe(bench, search)
    try:
        if not bench.fails_on_record(run.trace):
            raise Undecided("only a label or a file says that it failed, and a fork needs a rule (--fail-when)")
        if blame := await Reruns(run, probe).find():
            search.verdict = "transient"
        elif blame := await first_that_matters(run, donors, probe):
            search.verdict = "repaired"
    except Undecided as why:
        search.verdict, search.evidence = "undecided", str(why)
        return search
    if blame:
        search.index, search.path, search.evidence = blame.step.index, blame.step.path, blame.evidence
        run._promote(blame.step.index, blame.evidence)
    return search


def _account(searches: list[StepSearch], waiting: int) -> str:
    verdicts = Counter(search.verdict for search in searches)
    forks, calls = sum(len(search.forks) for search in searches), sum(search.calls for search in searches)
    return (
        f"Failures searched one by one: {len(searches)} of {waiting}, in {forks:,} forks that "
        f"made {calls:,} calls. A step was found, and now ranks first, in {verdicts['transient']} by running it "
        f"afresh and in {verdicts['repaired']} by repairing it."
    )
