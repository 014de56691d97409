"""`locate` on a lab's own runs, and `--confirm` on forks of them."""

import asyncio
from dataclasses import replace
from typing import Annotated

import pytest

import labwarden as lw
from labwarden.campaigns import CAMPAIGNS

Energy = Annotated[float, lw.Unit("eV")]
CUTOFFS = [300 + 5 * (7 * n % 40) for n in range(40)]
executed = []


@lw.tool(effect="sandboxed", cost={"gpu_hours": 1})
def converge(cutoff: Energy) -> dict:
    executed.append(cutoff)
    if cutoff < 400:
        raise RuntimeError(f"no convergence at {cutoff}")
    return {"energy": -1 - cutoff / 1e4}


@lw.tool(effect="irreversible")
def cast() -> str:
    executed.append("cast")
    return "cast"


@lw.agent
async def raising(cutoff: float):
    return await converge(cutoff)


@lw.agent
async def catching(cutoff: float):
    try:
        return await converge(cutoff)
    except lw.ToolFailed:
        return {"energy": None}


@lw.agent
async def retrying(cutoff: float):
    try:
        return await converge(cutoff)
    except lw.ToolFailed:
        return await converge(cutoff + 50)


@lw.agent
async def casting(cutoff: float):
    await converge(cutoff)
    return await cast()


@lw.agent
async def sweep(agent: str, in_turn: bool = False):
    work = {"raising": raising, "catching": catching, "retrying": retrying}[agent]
    if in_turn:
        for cutoff in CUTOFFS:
            await asyncio.gather(work(cutoff), return_exceptions=True)
    else:
        await asyncio.gather(*map(work, CUTOFFS), return_exceptions=True)
    await converge(999)


@pytest.fixture(autouse=True)
def nothing_executed():
    executed.clear()


def condition_of(found):
    return found.suspects[0].action, found.suspects[0].condition.to_json()


def below(value):
    return "converge", {"field": "args.cutoff", "op": "<", "value": value, "unit": "eV"}


@pytest.mark.parametrize(
    ("agent", "failed", "limit"), [("raising", 20, 400), ("catching", 20, 400), ("retrying", 10, 350)]
)
def test_a_case_fails_when_its_error_is_not_cured(lab, agent, failed, limit):
    found = lab.locate(lab.run(sweep, input={"agent": agent}), by=agent)
    assert (found.failed, found.passed) == (failed, 40 - failed)
    assert condition_of(found) == below(limit)
    assert found.suspects[0].set_by == "sweep"


@pytest.mark.parametrize("agent", [raising, catching])
def test_a_campaign_of_runs_is_compared_and_confirmed(lab, agent):
    runs = [lab.run(agent, input={"cutoff": cutoff}, campaign="night") for cutoff in CUTOFFS]
    found = lab.locate("night", runs[0], trials=5, confirm=True)
    assert [run.trace.name for run in found.runs] == [run.id for run in runs]
    assert condition_of(found) == below(400)
    assert (found.confirmations[0].flips, found.confirmations[0].control_flips) == (5, 0)
    again = lab.locate("night")
    assert (len(again.runs), again.notes[0][:24]) == (40, "night: left out 10 forks")


def test_a_fork_has_the_steps_that_it_reused(lab):
    run = lab.run(sweep, input={"agent": "raising"})
    same = lab.fork(lab.fork(run))
    assert same.executed == 0
    steps, parents = ({step.path: replace(step, index=0) for step in lab.trace(one).steps} for one in (same, run))
    assert steps == parents
    repaired = lab.fork(run, failed=True, set={"converge.cutoff": 500})
    assert [one.trace.outcome for one in lab.locate(repaired, by="raising").runs] == ["pass"] * 40


def test_one_run_points_to_its_cases(lab):
    assert "(--by raising)" in lab.locate(lab.run(sweep, input={"agent": "raising"}).id[:6]).verdict


def test_a_case_that_has_not_ended_is_no_pass(lab):
    @lw.agent
    async def both():
        await asyncio.gather(casting(300), casting(450), return_exceptions=True)

    found = lab.locate(lab.run(both), by="casting")
    assert (found.failed, found.passed) == (1, 0)
    assert "1 calls of casting have not ended" in found.notes[0]


@pytest.mark.parametrize("in_turn", [False, True])
def test_confirm_executes_only_the_sampled_cases_in_both_arms(lab, in_turn):
    run = lab.run(sweep, input={"agent": "catching", "in_turn": in_turn})
    before = lab.log(run)
    executed.clear()
    (test,) = lab.locate(run, by="catching", trials=6, confirm=True).confirmations
    assert (test.verdict, test.trials, test.flips, test.control_flips) == ("confirmed", 6, 6, 0)
    assert executed[:6] == [450] * 6
    assert len(executed) == 12
    assert all(cutoff < 400 for cutoff in executed[6:])
    assert test.to_json()["interval"] == [0.61, 1.0]
    assert test.p_value == pytest.approx(1 / 924)
    assert test.cost == {"gpu_hours": 12}
    assert lab.log(run) == before
    assert lab.verify().ok


def test_a_failure_that_goes_away_by_itself_is_not_confirmed(lab):
    outage = [True]

    @lw.tool(effect="sandboxed")
    def submit(cutoff: float) -> int:
        if outage[0] and cutoff < 400:
            raise OSError("the node is down")
        return 1

    @lw.agent
    async def job(cutoff: float):
        await submit(cutoff)

    @lw.agent
    async def jobs():
        await asyncio.gather(*map(job, CUTOFFS), return_exceptions=True)

    run = lab.run(jobs)
    outage[0] = False
    (test,) = lab.locate(run, by="job", confirm=True).confirmations
    assert (test.verdict, test.flips, test.control_flips) == ("inconclusive", 10, 10)


def test_a_bystander_is_refuted(lab):
    @lw.tool(effect="sandboxed")
    def measure(dwell: int) -> int:
        return 1

    @lw.agent
    async def sample(name: str):
        cracked = int(name[1:]) % 2
        await measure(10 + cracked)
        assert not cracked

    @lw.agent
    async def samples():
        await asyncio.gather(*(sample(f"s{n}") for n in range(40)), return_exceptions=True)

    (test,) = lab.locate(lab.run(samples), by="sample", confirm=True).confirmations
    assert (test.change, test.verdict, test.flips) == ("dwell = 10 in measure", "refuted", 0)


def test_a_result_is_repaired_too(lab):
    @lw.tool(effect="sandboxed")
    def look_up(name: str) -> dict:
        return {"grade": "old" if int(name[1:]) % 3 == 0 else "new", "name": name}

    @lw.agent
    async def use(name: str):
        assert (await look_up(name))["grade"] == "new"

    @lw.agent
    async def uses():
        await asyncio.gather(*(use(f"s{n}") for n in range(45)), return_exceptions=True)

    (test,) = lab.locate(lab.run(uses), by="use", confirm=True).confirmations
    assert (test.change, test.verdict) == ("result.grade = new in look_up", "confirmed")


def test_confirm_keeps_to_its_budget_and_to_the_campaigns(make_lab):
    lab = make_lab("budget: {gpu_hours: 53}\nagents: {sweep: {tools: [converge]}, raising: {tools: [converge]}}")
    run = lab.run(sweep, input={"agent": "raising"})
    executed.clear()
    (test,) = lab.locate(run, by="raising", budget={"gpu_hours": 8}, confirm=True).confirmations
    assert (len(executed), test.trials, test.undecided) == (8, 4, {"the budget ran out": 6})
    lab.locate(run, by="raising", confirm=True)
    assert len(executed) == 12
    with pytest.raises(lw.BadInput, match="gpu_hours"):
        lab.locate(run, by="raising", budget={"gpu_hour": 8}, confirm=True)


def test_confirm_changes_no_world_and_asks_nobody(make_lab):
    lab = make_lab("agents: {casting: {tools: [converge, cast]}}\ntools: {cast: {approvals: 0}}")
    for cutoff in CUTOFFS[:24]:
        lab.run(casting, input={"cutoff": cutoff}, campaign="night")
    executed.clear()
    (test,) = lab.locate("night", trials=2, confirm=True).confirmations
    assert "cast" not in executed
    assert (test.verdict, test.trials) == ("inconclusive", 0)
    assert "stand-in" in test.summary
    assert lab.inbox() == []


def test_the_alloy_screen_has_its_cause_named_and_borne_out(cli):
    pytest.importorskip("lammps")
    campaign = CAMPAIGNS["screen"]
    run = cli("run", campaign.target, "--contract", campaign.contract, "--json").json["run"]
    found = cli("locate", run, "--by", "evaluate", "--confirm", "--json").json
    top, test = found["suspects"][0], found["confirmations"][0]
    assert (top["action"], top["condition"]["field"], top["condition"]["op"]) == ("relax", "args.max_steps", "<")
    assert (top["significant"], top["set_by"]) == (True, "plan_relaxation")
    assert (test["verdict"], test["flip_rate"], test["control_flip_rate"]) == ("confirmed", 1, 0)
    assert [request["run"] for request in cli("inbox", "--json").json] == [run]


def test_a_lone_failure_has_its_step_confirmed_and_a_harmless_oddity_cleared(lab):
    @lw.tool(effect="sandboxed")
    def stir(speed: int) -> str:
        return "stirred"

    @lw.agent
    async def mix(name: str):
        await stir(900 if name == "s7" else 100)
        await converge(45 if name == "s7" else 450)

    @lw.agent
    async def mixes():
        await asyncio.gather(*(mix(f"s{n}") for n in range(30)), return_exceptions=True)

    run = lab.run(mixes)
    assert lab.locate(run, by="mix").runs[7].actions[0] == "stir"
    found = lab.locate(run, by="mix", confirm=True)
    assert (found.runs[7].actions[0], found.searches[0].verdict) == ("converge", "repaired")
    assert found.runs[7].evidence[0][0].startswith("the case passed with args.cutoff = 450 eV")
