import asyncio
import math
from typing import Annotated

import pytest
from waiting import until

import labwarden as lw

Kelvin = Annotated[float, lw.Unit("K")]
CONTRACT = """
budget: {gpu_hours: 10, lab_hours: 24}
agents:
  operator: {autonomy: AUTONOMY, tools: [look, simulate, adjust, react]}
tools:
  react: {limits: {temperature: [300 K, 500 K]}}
  adjust: {limits: {temperature: [26.85 degC, 226.85 °C]}}
"""


class Bench:
    """Tools that note each real call, and an agent that makes any calls at once."""

    def __init__(self):
        self.ran = ran = []

        def make(name, **options):
            def function(temperature: Kelvin = 400) -> float:
                ran.append((name, temperature))
                return temperature

            return lw.tool(function, name=name, **options)

        tools = {
            "look": make("look", effect="read"),
            "simulate": make("simulate", effect="sandboxed", cost={"gpu_hours": 6}),
            "adjust": make("adjust", effect="reversible"),
            "react": make("react", effect="irreversible", cost={"lab_hours": 4}),
            "undeclared": make("undeclared"),
        }

        async def attempt(name, temperature):
            try:
                return await tools[name](temperature)
            except lw.Refused as refusal:
                return f"{refusal.code}: {refusal}"

        @lw.agent(role="operator")
        async def calls(plan: list):
            results = await asyncio.gather(*(attempt(*step) for step in plan))
            return results + [edit.changes for edit in lw.edits()]

        self.agent = calls

    def run(self, lab, *plan, **options):
        return lab.run(self.agent, {"plan": list(plan)}, **options)


@pytest.fixture
def bench():
    return Bench()


@pytest.fixture
def auto(make_lab):
    return make_lab(CONTRACT.replace("AUTONOMY", "auto"))


@pytest.mark.parametrize(
    ("autonomy", "ran", "asked"),
    [
        ("read-only", ["look"], []),
        ("propose-only", ["look"], ["adjust", "react", "simulate"]),
        ("approval", [], ["adjust", "look", "react", "simulate"]),
        ("auto", ["adjust", "look", "simulate"], ["react"]),
    ],
)
def test_each_level_of_autonomy(make_lab, bench, autonomy, ran, asked):
    lab = make_lab(CONTRACT.replace("AUTONOMY", autonomy))
    bench.run(lab, *((name, 400) for name in ("look", "simulate", "adjust", "react", "undeclared")))
    assert sorted(name for name, _ in bench.ran) == ran
    assert sorted(request.tool for request in lab.inbox()) == asked


def test_with_no_contract_only_world_changing_tools_ask(lab, bench):
    bench.run(lab, *((name, 400) for name in ("look", "simulate", "adjust", "react", "undeclared")))
    assert sorted(name for name, _ in bench.ran) == ["look", "simulate"]
    assert [request.tool for request in lab.inbox()] == ["adjust", "react", "undeclared"]


def test_an_agent_that_is_not_listed_may_call_no_tool(make_lab, bench):
    run = bench.run(make_lab("agents: {analyst: {tools: [look]}}"), ("look", 400))
    assert run.result[0].startswith("unlisted-agent")
    assert (bench.ran, run.calls(failed=True)[0]["status"]) == ([], "refused")


def test_limits_are_inclusive_in_any_unit_and_nan_fails_them(auto, bench):
    allowed, refused = [300, 500, "226.85 °C"], [299.99, 500.01, math.nan, math.inf, "300 °C", "3 kg", None]
    results = bench.run(auto, *(("adjust", value) for value in allowed + refused)).result
    assert results[:3] == [300, 500, 500]
    assert [result.split(":")[0] for result in results[3:]] == ["limit"] * 5 + ["arguments"] * 2
    assert "300 °C (573.15 K) is above the limit of 500 K (contract.yaml:7)" in results[7]
    assert len(bench.ran) == 3


def test_parallel_approvals_answered_in_reverse_each_reach_their_own_call(auto, bench):
    run = bench.run(auto, ("react", 310), ("react", 320), ("react", 330))
    first, second, third = auto.inbox()
    auto.approve(third)
    assert (auto.resume(run).waiting, bench.ran) == ([first.id, second.id], [("react", 330)])
    auto.deny(second, reason="the catalyst is spent")
    auto.approve(first.id[:6])
    low, denied, high = auto.resume(run).result
    assert (low, high, bench.ran) == (310, 330, [("react", 330), ("react", 310)])
    assert denied.startswith("denied")
    assert "the catalyst is spent" in denied


def test_an_edit_is_recorded_beside_the_original_and_the_agent_is_told(lab, bench):
    run = bench.run(lab, ("react", 600))
    lab.approve(run.waiting, edit={"temperature": "226.85 °C"})
    assert lab.resume(run).result == [500, {"temperature": 500}]
    (call,) = run.calls()
    assert (call["args"], call["edit"]["by"], bench.ran) == (
        {"temperature": 500},
        [lab.whoami().name],
        [("react", 500)],
    )
    assert lab.inbox(everything=True)[0].fields["args"] == {"temperature": 600}


@pytest.mark.parametrize("edit", [{"temperature": 600}, {"temperature": "3 kg"}, {"temprature": 400}, [400]])
def test_an_edit_that_does_not_fit_leaves_the_request_open(auto, bench, edit):
    run = bench.run(auto, ("react", 400))
    with pytest.raises(lw.BadInput):
        auto.approve(run.waiting, edit=edit)
    assert (auto.resume(run).status, bench.ran) == ("waiting", [])


def test_an_approved_call_meets_the_contract_as_it_is_now(auto, bench, write):
    run = bench.run(auto, ("react", 400))
    auto.approve(run.waiting, edit={"temperature": 480})
    write("contract.yaml", "version: 1" + CONTRACT.replace("AUTONOMY", "auto").replace("500 K", "450 K"))
    assert "480 K is above the limit of 450 K" in auto.resume(run).result[0]
    assert bench.ran == []


def test_a_denial_holds_even_if_the_contract_then_stops_asking(auto, bench, write):
    run = bench.run(auto, ("react", 400))
    auto.deny(run.waiting)
    write(
        "contract.yaml",
        "version: 1" + CONTRACT.replace("AUTONOMY", "auto").replace("react: {", "react: {approvals: 0, "),
    )
    assert (auto.resume(run).result[0].split(":")[0], bench.ran) == ("denied", [])


def test_a_request_is_decided_once(auto, bench):
    (request,) = bench.run(auto, ("react", 400)).waiting
    auto.deny(request)
    with pytest.raises(lw.BadInput, match="already denied"):
        auto.approve(request)


def test_runs_of_a_campaign_share_its_budget(auto, bench):
    results = [bench.run(auto, ("simulate", 400), campaign=name).result[0] for name in ("night", "night", "other")]
    assert results[0] == results[2] == 400
    assert "it needs 6 gpu_hours, and the campaign's budget has 4 of 10 left" in results[1]
    assert auto.budget("night")[0] == {
        "campaign": "night", "unit": "gpu_hours", "limit": 10, "spent": 6, "reserved": 0, "left": 4,
    }  # fmt: skip


def test_a_call_blocked_only_by_reservations_queues_and_runs_once_they_settle_low(make_lab):
    at_once = []

    @lw.tool(effect="sandboxed", cost=lambda hours: {"gpu_hours": hours})
    async def job(hours: float, name: int):
        at_once.append(lab.budget()[0]["reserved"])
        lw.call().charge(gpu_hours=1)
        return name

    @lw.agent(role="operator")
    async def batch():
        return [str(one) for one in await asyncio.gather(*(job(6, n) for n in range(6)), return_exceptions=True)]

    lab = make_lab("budget: {gpu_hours: 10}\nagents: {operator: {tools: [job]}}")
    results = lab.run(batch).result
    assert (results[:5], at_once) == (list("01234"), [6] * 5)
    assert "has 5 of 10 left" in results[5]


@pytest.mark.parametrize("hours", [-1, math.nan, "many"])
def test_a_cost_that_is_no_amount_is_refused(lab, hours):
    @lw.tool(effect="sandboxed", cost=lambda: {"gpu_hours": hours})
    def job():
        pytest.fail("it ran")

    @lw.agent
    async def runs():
        await job()

    assert lab.run(runs).calls()[0]["error_kind"] == "cost"


def test_ten_hours_left_and_five_six_hour_jobs_in_five_processes_runs_one(cli, write, lab, tmp_path):
    write(
        "job.py",
        """
        import pathlib, time
        import labwarden as lw

        @lw.tool(effect="sandboxed", cost={"gpu_hours": 6})
        def job():
            pathlib.Path(f"ran-{lw.call().run}").touch()
            while not pathlib.Path("finish").exists():
                time.sleep(0.02)

        @lw.agent(role="operator")
        async def main():
            await job()
        """,
    )
    write("contract.yaml", "version: 1\nbudget: {gpu_hours: 10}\nagents: {operator: {tools: [job]}}")
    started = [cli.start("run", "job.py:main", "--contract", "contract.yaml", "--campaign", "night") for _ in range(5)]
    until(lambda: list(tmp_path.glob("ran-*")) and len(lab.runs()) == 5, 200)
    write("finish", "")
    assert sorted(process.wait() for process in started) == [0, 1, 1, 1, 1]
    assert (len(list(tmp_path.glob("ran-*"))), lab.budget("night")[0]["spent"]) == (1, 6)


def test_an_answer_must_fit_its_type_and_choices(lab):
    @lw.agent
    async def asks():
        return await asyncio.gather(lw.ask("How hot?", type=Kelvin), lw.ask("Which face?", choices=["111", "100"]))

    run = lab.run(asks)
    hot, face = run.waiting
    for request, wrong in ((hot, "3 kg"), (face, "110")):
        with pytest.raises(lw.BadInput):
            lab.answer(request, wrong)
    with pytest.raises(lw.BadInput, match="labwarden answer"):
        lab.approve(hot)
    lab.answer(hot, "26.85 °C")
    lab.answer(face, "111")
    assert lab.resume(run).result == [300, "111"]


def test_a_request_shows_the_agents_reason(lab, bench):
    @lw.tool
    def anneal():
        pass

    @lw.agent
    async def explains():
        lw.reason("Lowest energy.", retrieved=["dataset:meam"], scores={"Ni3Al": 0.9})
        await anneal()

    run = lab.run(explains)
    assert run.requests[0]["reason"] == {
        "summary": "Lowest energy.",
        "retrieved": ["dataset:meam"],
        "scores": {"Ni3Al": 0.9},
    }
    lab.approve(run.waiting)
    assert lab.resume(run).calls()[0]["reason"] == "Lowest energy."


def test_a_long_question_or_plan_reaches_the_inbox_whole(lab):
    details = {f"sample {number}": number for number in range(500)}

    @lw.agent
    async def asks():
        return await asyncio.gather(
            lw.ask("Why? " * 400, details=details), lw.propose("Plan", details, details=details)
        )

    run = lab.run(asks)
    question, plan = run.requests
    assert (question["question"], question["details"], plan.args) == ("Why? " * 400, details, details)
    lab.answer(question, "Because.")
    lab.approve(plan, edit={"sample 0": 7})
    assert lab.resume(run).result == ["Because.", details | {"sample 0": 7}]
