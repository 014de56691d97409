"""`--confirm` on one failure: forks keep its first steps and run the rest afresh."""

import asyncio
import random
from collections import Counter
from pathlib import Path

import pytest

import labwarden as lw
from labwarden.runs.experiments import trials

made = Counter()
glitches = set()
noise = random.Random()


@lw.tool(effect="sandboxed", cost={"gpu_hours": 1})
async def weigh(sample: int) -> float:
    """A glitch is small enough to hide in the noise of the record, and happens once."""
    made[sample] += 1
    return 1 + noise.random() / 1000 + (0.02 if sample in glitches and made[sample] == 1 else 0)


@lw.agent
async def weighing():
    total = sum([await weigh(sample) for sample in range(16)])
    assert total < 16.02, "it is too heavy"


@pytest.fixture(autouse=True)
def fresh_bench():
    made.clear()
    glitches.clear()
    noise.seed(0)


def search_of(lab, run, **options):
    found = lab.locate(run, confirm=True, **options)
    (search,) = found.searches
    return found, search


@pytest.mark.parametrize("sample", [0, 6, 15])
def test_a_glitch_is_found_with_no_passing_run(lab, sample):
    glitches.add(sample)
    run = lab.run(weighing)
    found, search = search_of(lab, run)
    assert (search.verdict, search.path) == ("transient", f"weighing/weigh#{sample}")
    assert (found.runs[0].indexes[0], found.runs[0].evidence[0][0]) == (search.index, search.evidence)
    assert search.calls == search.cost["gpu_hours"] == made.total() - 16
    assert len(search.forks) < 16  # fewer than one a step
    assert lab.verify().ok


def test_a_fork_that_fails_by_chance_does_not_mislead_the_search(lab):
    unlucky = {2, 4}  # the forks in which the last weighing goes wrong too

    @lw.tool(effect="sandboxed")
    async def tare() -> float:
        made["tare"] += 1
        return 5 * (made["tare"] - 1 in unlucky)

    @lw.agent
    async def taring():
        assert sum([await weigh(sample) for sample in range(16)]) + await tare() < 16.02

    glitches.add(11)
    assert search_of(lab, lab.run(taring))[1].path == "taring/weigh#11"


def test_a_failure_that_always_recurs_costs_two_forks_and_blames_nothing(lab):
    @lw.tool(effect="sandboxed")
    async def solve() -> int:
        return 3

    @lw.agent
    async def solving():
        assert await solve() == 4

    search = search_of(lab, lab.run(solving))[1]
    assert (search.verdict, search.index, len(search.forks)) == ("not found", None, 2)


def test_it_stops_at_its_budget(lab):
    glitches.add(6)
    search = search_of(lab, lab.run(weighing), budget={"gpu_hours": 20})[1]
    assert (search.verdict, search.evidence, made.total()) == ("undecided", "the budget ran out", 16 + 20)


def test_of_calls_made_together_the_one_that_differs_is_blamed(lab):
    @lw.agent
    async def together():
        assert sum(await asyncio.gather(*map(weigh, range(6)))) < 6.02

    glitches.add(3)
    assert search_of(lab, lab.run(together))[1].path == "together/weigh#3"


@pytest.mark.parametrize("stand_in", [None, lambda: 1.0])
def test_the_world_is_not_changed_or_read_again_and_a_stand_in_proves_nothing(make_lab, stand_in):
    @lw.tool(effect="irreversible", rehearse=stand_in)
    async def cast() -> float:
        made["cast"] += 1
        return 0.0

    @lw.tool(effect="read")
    async def look() -> float:
        made["look"] += 1
        return 0.0

    @lw.agent
    async def casting():
        await weigh(0)
        assert await cast() + await look() > 0

    lab = make_lab("agents: {casting: {tools: [weigh, cast, look]}}\ntools: {cast: {approvals: 0}}")
    search = search_of(lab, lab.run(casting))[1]
    assert (made["cast"], search.index, lab.inbox()) == (1, None, [])
    if stand_in:
        assert (search.verdict, "stand-in" in search.evidence) == ("undecided", True)
    else:
        assert (search.verdict, made["look"]) == ("not found", 1)


def test_one_case_of_many_is_searched_alone_and_never_the_whole_campaign(lab):
    @lw.agent
    async def case(first: int):
        assert sum([await weigh(first + n) for n in range(3)]) < 3.02

    @lw.agent
    async def cases():
        await asyncio.gather(*(case(3 * n) for n in range(6)), return_exceptions=True)

    glitches.add(7)
    run = lab.run(cases)
    with pytest.raises(lw.BadInput, match="--by case"):
        lab.locate(run, confirm=True)
    assert search_of(lab, run, by="case")[1].path == "cases/case#2/weigh#1"
    assert {sample for sample, times in made.items() if times > 1} == {6, 7, 8}


def test_a_failure_known_only_from_a_label_is_not_forked(lab):
    run = lab.run(weighing)
    lab.label(run, outcome="fail")
    search = search_of(lab, run)[1]
    assert (search.verdict, search.forks, "--fail-when" in search.summary) == ("undecided", [], True)


DIES_IN_A_FORK = """
    import os
    from pathlib import Path
    import labwarden as lw

    @lw.tool(effect="sandboxed")
    async def solve() -> int:
        with open("calls", "a") as calls:
            calls.write("x")
        if Path("calls").read_text() == "xx":
            os._exit(9)
        return 3

    @lw.agent
    async def solving():
        assert await solve() == 4
"""


def test_a_test_whose_command_was_killed_is_not_carried_on(lab, cli, write):
    run = cli("run", f"{write('dying.py', DIES_IN_A_FORK)}:solving", "--json").json["run"]
    assert cli("locate", run, "--confirm").code == 9
    cli("resume", "--all")
    assert (sorted(run.status for run in lab.runs()), Path("calls").read_text()) == (["cancelled", "failed"], "xx")


def test_confirming_while_the_lab_is_stopped_is_one_refusal(lab):
    glitches.add(6)
    run = lab.run(weighing)
    lab.stop(reason="a leak")
    with pytest.raises(lw.Refused, match=r"No suspect was tested: .* stopped the lab \(a leak\)"):
        lab.locate(run, confirm=True)
    assert len(lab.runs()) == 1


def test_a_stop_that_comes_during_the_forks_ends_the_test(lab, monkeypatch):
    glitches.add(6)
    run, record = lab.run(weighing), trials.record_fork
    monkeypatch.setattr(trials, "record_fork", lambda *given: (record(*given), lab.stop())[0])
    with pytest.raises(lw.Refused, match="cut short"):
        lab.locate(run, confirm=True)
    assert (len(lab.runs()), made.total()) == (2, 16)
