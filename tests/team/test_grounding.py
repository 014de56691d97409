import pydantic
import pytest

import labwarden as lw
from labwarden import team
from labwarden.team.grounding import Grounding


def approve_all(lab, run):
    while run.waiting:
        lab.approve(run.waiting)
        lab.resume(run)
    return run


def test_a_recommendation_cannot_leave_a_part_out():
    with pytest.raises(pydantic.ValidationError) as raised:
        Grounding(claim="it works", confidence=2, assumptions=[])
    wrong = {problem["loc"][0] for problem in raised.value.errors()}
    assert wrong == {"confidence", "calibration", "assumptions", "rejected", "cost", "time", "undo", "basis"}


def test_the_calibration_hint_comes_from_the_ledger(team_lab, bench):
    @lw.agent(role="operator")
    async def lead():
        seen = [team.Observation(**dict(c), value=100 - (c.args["x"] - 7) ** 2) for c in bench.candidates[:20:2]]
        study = team.Study(bench.goal, bench.candidates, bench.tools, observations=seen)
        recommendation = await study.recommend(1, first=["Ni7"])
        await study.carry_out(recommendation)
        return recommendation.grounding

    first, second, third = (approve_all(team_lab, team_lab.run(lead)).result for _ in range(3))
    assert "no history" in first.calibration
    assert "no history" in first.time
    assert (second.calibration, third.calibration) == ("1 of 1 like this succeeded.", "2 of 2 like this succeeded.")
    assert (third.cost, len(third.rejected), third.outside) == ({"hours": 1}, 3, [])


def test_a_result_past_its_bound_reverts_to_the_named_version_and_plans_again(make_lab):
    flows = []

    @lw.tool(effect="reversible", undo=lambda flow: flows.remove(flow))
    def set_flow(flow: float) -> float:
        flows.append(flow)
        return flow if flow < 10 else -50  # the column floods

    @lw.agent(role="operator")
    async def lead():
        goal = team.Goal(objective="Most output", tool="set_flow", direction="max")
        candidates = [team.Candidate(name=f"f{flow}", args={"flow": flow}) for flow in range(1, 13)]
        study = team.Study(goal, candidates, [set_flow])
        await study.carry_out(await study.recommend(7, first=[f"f{flow}" for flow in range(1, 8)]))
        bold = await study.recommend(1, first=["f12"])
        outcome = await study.carry_out(bold)
        return bold.grounding, outcome.held, outcome.restored.version, outcome.instead.plan.version

    lab = make_lab("agents: {operator: {tools: [set_flow]}}")
    run = approve_all(lab, lab.run(lead))
    grounding, *outcome = run.result
    assert grounding.outside == ["f12 has flow 12, and I have seen only 1 to 7"]
    assert (grounding.undo.revert_to, outcome) == (1, [False, 1, 4])
    assert sorted(flows) == [1, 2, 3, 4, 5, 6, 7]
    versions = lab.plans.list(run)
    assert (versions[2]["by"], versions[2]["plan"]["steps"]) == ("undo path", versions[0]["plan"]["steps"])


@pytest.mark.parametrize(
    ("given", "question", "answer", "kelvin"),
    [
        (300, "300 K, not 300 °C?", "300 °C", 573.15),
        ("25 degrees", "25 °C, not 25 °F?", "25 °C", 298.15),
        ("3 bar", "I cannot read", "350 K", 350),
        ("27 °C", None, None, 300.15),
    ],
)
def test_only_ambiguous_input_is_restated(lab, given, question, answer, kelvin):
    @lw.agent
    async def lead():
        return await team.clarify("temperature", given, "K")

    run = lab.run(lead)
    if question:
        assert question in run.requests[0].fields["question"]
        lab.answer(run.waiting[0], answer)
    assert lab.resume(run).result == pytest.approx(kelvin)


def test_the_confidence_is_less_sure_where_it_hangs_on_one_result(team_lab, bench):
    @lw.agent(role="operator")
    async def lead(known: list[int]):
        seen = [team.Observation(**dict(bench.candidates[x]), value=100 - (x - 7) ** 2) for x in known]
        study = team.Study(bench.goal, bench.candidates[:20], bench.tools, observations=seen)
        return (await study.recommend(1, first=["Ni18"])).grounding

    lone, dense = (team_lab.run(lead, {"known": xs}).result for xs in ([0, 1, 2, 3, 4, 19], [*range(18), 19]))
    assert lone.spread > 0.05 > dense.spread
    assert f"± {lone.spread:.2f} that Ni18" in lone.lines()[0]
