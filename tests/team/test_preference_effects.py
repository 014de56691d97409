"""A preference is held to what really runs, against the same study without it, and to what the plan says of it."""

from typing import Annotated

import pytest

import labwarden as lw
from labwarden import team


@pytest.fixture
def oven(make_lab):
    ran = []

    @lw.tool(effect="sandboxed")
    async def bake(temperature: Annotated[float, lw.Unit("K")], metal: str, minutes: int = 10) -> float:
        ran.append((metal, temperature, minutes))
        return temperature

    @lw.agent(role="operator")
    async def once():
        await bake(300, "none")

    def one(metal, t):
        return team.Candidate(name=f"{metal} {t} K", args={"temperature": t, "metal": metal}, tags=[metal])

    @lw.agent(role="operator")
    async def lead(first: list[str], size: int):
        """The Planner must bring 600 K within the limit, and add a control and a step with Fe."""
        goal = team.Goal(objective="Hardest", tool="bake", direction="max", control=one("none", 400), cover=["Fe"])
        study = team.Study(goal, [one(m, t) for m in ("Ni", "Cu", "Fe") for t in (350, 400, 600)], [bake])
        await study.carry_out(await study.recommend(size, first=first))
        return sorted(one.name for one in study.observations)

    lab = make_lab("""
        agents: {operator: {tools: [bake]}}
        tools: {bake: {limits: {temperature: [300 K, 500 K]}}}
    """)
    lab.run(once)

    def study(*first, seed=0, size=None, edit=None, **options):
        ran.clear()
        run = lab.run(lead, {"first": list(first), "size": size or len(first)}, seed=seed, **options)
        (request,) = run.requests
        lab.approve(request, edit=edit and edit(request.args))
        study.names, study.run = lab.resume(run).result, run
        study.grounding = request.fields["details"]["grounding"]
        return sorted(ran)

    study.lab, study.bake, study.ran = lab, bake, ran
    return study


def followed(oven):
    return [line.partition(" set ")[2] for line in oven.grounding["assumptions"] if line.startswith("Preference")]


@pytest.mark.parametrize("seed", range(4))
def test_a_preference_reaches_the_steps_that_the_planner_adds_and_mends(oven, seed):
    control = oven("Ni 600 K", size=2, seed=seed)
    assert ({minutes for *_, minutes in control}, followed(oven)) == ({10}, [])
    oven.lab.preferences.correct("bake", {"minutes": 20})
    ran = oven("Ni 600 K", size=2, seed=seed)
    assert ({minutes for *_, minutes in ran}, len(ran)) == ({20}, len(control))
    assert followed(oven) == [f"minutes=20 in {len(ran)} of {len(ran)} steps"]


def test_a_correction_reaches_a_step_that_is_mended_into_its_case_and_the_result_says_what_ran(oven):
    oven.lab.preferences.correct("bake", {"temperature": "450 K"}, when={"temperature": 500})
    assert oven("Fe 600 K", "Ni 350 K") == [("Fe", 450, 10), ("Ni", 350, 10), ("none", 400, 10)]
    assert oven.names == ["Fe 450 K", "Ni 350 K", "none 400 K"]
    marked = [call["label"] for call in oven.run.calls() if "edited" in call["marks"]]
    assert marked == ["Fe 450 K"]


def test_the_result_says_what_ran_after_a_persons_edit(oven):
    def gentler(plan):
        return {
            "steps": [s | {"args": s["args"] | {"temperature": 380}} if "Fe" in s["id"] else s for s in plan["steps"]]
        }

    assert oven("Fe 400 K", edit=gentler) == [("Fe", 380, 10), ("none", 400, 10)]
    assert oven.names == ["Fe 380 K", "none 400 K"]
    assert [call["label"] for call in oven.run.calls() if "edited" in call["marks"]] == ["Fe 380 K"]


def test_a_limit_beats_a_preference_and_the_grounding_does_not_claim_it(oven):
    oven.lab.preferences.correct("bake", {"temperature": 520})
    assert (oven("Fe 400 K"), followed(oven)) == ([("Fe", 500, 10), ("none", 400, 10)], [])


@pytest.mark.parametrize("seed", range(3))
def test_candidates_that_a_preference_makes_alike_run_once(oven, seed):
    oven.lab.preferences.correct("bake", {"temperature": 450})
    assert oven("Ni 350 K", "Ni 400 K", size=5, seed=seed) == [(m, 450, 10) for m in ("Cu", "Fe", "Ni", "none")]


def test_a_preference_reaches_a_step_that_another_feeds(oven):
    @lw.agent(role="operator")
    async def lead():
        steps = [
            {"id": "a", "tool": "bake", "args": {"temperature": 350, "metal": "Ni"}},
            {"id": "b", "tool": "bake", "args": {"metal": "Cu"}, "inputs": {"temperature": ["a", ""]}},
        ]
        await team.review({"steps": steps}, tools=[oven.bake])

    oven.lab.preferences.correct("bake", {"minutes": 20})
    assert [step["args"]["minutes"] for step in oven.lab.run(lead).requests[0].args["steps"]] == [20, 20]


def test_the_grounding_counts_every_step_that_has_run(oven):
    steps = 1 + sum(len(oven("Fe 600 K", "Ni 350 K")) for _ in range(2))
    oven("Fe 400 K")
    assert f"{steps} earlier steps with bake in this lab" in oven.grounding["basis"]


def temperatures(oven, **options):
    return {temperature for _, temperature, _ in oven("Fe 400 K", **options)}


def test_removing_a_proposal_leaves_what_is_in_force(oven):
    preferences = oven.lab.preferences
    accepted = preferences.correct("bake", {"temperature": 390}, when={"temperature": 400})
    preferences.freeze("paper")

    @lw.agent(role="operator")
    async def unadjusted():
        options = (lw.Option(oven.bake, {"temperature": t, "metal": "Ni"}, confidence=1, utility=1) for t in (400, 300))
        await lw.choose(*options)

    oven.lab.approve(oven.lab.run(unadjusted).waiting, pick=1, edit={"temperature": 380})
    (proposal,) = preferences.list()
    assert (proposal["id"], proposal["state"]) == (accepted["id"], "proposed")
    left = preferences.remove(proposal["id"])
    assert (left["state"], left["set"], left["in_force"]) == ("accepted", *[{"temperature": 390}] * 2)
    assert temperatures(oven, campaign="paper") == temperatures(oven) == {390}
    with pytest.raises(lw.BadInput, match="Look again"):  # a second click is for the proposal, which has gone
        preferences.remove(proposal["id"], version=proposal["version"])


def test_what_a_frozen_campaign_keeps_stays_in_view_until_it_is_itself_removed(oven, cli):
    preferences = oven.lab.preferences
    preferences.correct("bake", {"temperature": 390})
    preferences.freeze("paper")
    preferences.remove(preferences.correct("bake", {"temperature": 380})["id"])
    assert (temperatures(oven, campaign="paper"), temperatures(oven)) == ({390}, {400})
    assert "temperature=390 is in force in the frozen campaign paper" in " ".join(
        cli("preferences", "list").out.split()
    )
    preferences.remove(preferences.list()[0]["id"])
    assert (temperatures(oven, campaign="paper"), preferences.list()) == ({400}, [])


def test_a_correction_typed_in_the_shell_is_read_by_its_arguments_type(oven, cli):
    made = cli("preferences", "correct", "bake", "--when", "metal=304", "--set", "minutes=1e2", "--json").json
    assert (made["when"], made["set"]) == ({"metal": "304"}, {"minutes": 100})
