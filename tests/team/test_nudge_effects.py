"""Each field of a nudge is held to its effect: against the same search with no nudge, over several seeds."""

import itertools
from types import SimpleNamespace

import pytest

import labwarden as lw
from labwarden import team
from labwarden.team import surrogate

SEEDS = range(3)
SPREAD = ("Ni0", "Cu3", "Fe5", "Ni10", "Cu13", "Fe16", "Ni19", "Cu9")


def true_yield(args):
    return 100 - (args["x"] - 7) ** 2 - 40 * (args["metal"] == "Fe")


@pytest.fixture
def search(team_lab, bench):
    """The batches of a search that starts with eight results. Fe is the poor family. Each nudge is sent in turn."""

    @lw.tool(effect="sandboxed", cost={"hours": 1})
    async def assay(x: float, metal: str) -> dict:
        return {"yield": true_yield({"x": x, "metal": metal})}

    @lw.agent(role="operator")
    async def lead(batch: int):
        seen = [team.Observation(**dict(c), value=true_yield(c.args)) for c in bench.candidates if c.name in SPREAD]
        await team.Study(bench.goal, bench.candidates, [assay], observations=seen).search(batch=batch, evaluations=8)

    def search(seed, *nudges, batch=4, edit=None):
        run = team_lab.run(lead, {"batch": batch}, seed=seed)
        for nudge in nudges:
            team_lab.nudge(run, nudge)
            team_lab.approve(run.waiting)
            team_lab.resume(run)
        shown = "\n".join(run.requests[0].fields["details"]["text"])
        team_lab.approve(run.waiting, edit=edit)
        assert team_lab.resume(run).status == "completed"
        plans = [v["plan"] for v in team_lab.plans.list(run) if v["by"] == "planner"]
        batches = [[step["args"] for step in plan["steps"]] for plan in plans]
        return SimpleNamespace(batches=batches, picks=[*itertools.chain(*batches)], shown=shown)

    return search


def count(picks, *metals):
    return sum(args["metal"] in metals for args in picks)


@pytest.fixture(params=SEEDS)
def seed(request, monkeypatch):
    """Once it has results the planner is nearly deterministic, so each seed also starts from other ones."""
    shifted = [f"{name[:2]}{(int(name[2:]) + 2 * request.param) % 20}" for name in SPREAD]
    monkeypatch.setitem(globals(), "SPREAD", shifted)
    return request.param


def test_prioritize_is_a_floor_and_never_a_cap(search, seed):
    control, nudged = search(seed, batch=3), search(seed, {"prioritize": ["Ni", "Cu"]}, batch=3)
    assert count(nudged.picks, "Ni", "Cu") >= max(count(control.picks, "Ni", "Cu"), 7)  # two thirds would be 6
    for more, batch in (({}, 4), ({}, 2), ({"adapt_above": 1e-6}, 4)):
        nudged = search(seed, {"prioritize": ["Fe"], **more}, batch=batch)
        assert "At least 67% of each batch" in nudged.shown
        assert all(count(picks, "Fe") >= 2 / 3 * len(picks) for picks in nudged.batches)


def test_the_focus_that_a_person_sets_is_the_share(search, seed):
    low, high = (search(seed, {"prioritize": ["Fe"]}, edit={"focus": focus}) for focus in (0.25, 1))
    assert 2 <= count(low.picks, "Fe") < count(high.picks, "Fe") == 8


def test_exclude_and_penalize_keep_out_what_the_control_takes(search, seed):
    control = search(seed).picks
    best = max(control, key=true_yield)
    assert count(search(seed, {"exclude": [best["metal"]]}).picks, best["metal"]) == 0
    for sign, is_hit in ((">=", lambda x: x >= best["x"]), ("<=", lambda x: x <= best["x"])):
        nudged = search(seed, {"penalize": [f"x {sign} {best['x']}"]})
        assert [args for args in nudged.picks if is_hit(args["x"])] == []
        assert f"penalize: x at or {'above' if sign == '>=' else 'below'} {best['x']:g}" in nudged.shown
    high = [
        sum(true_yield(a) > 95 for a in picks) for picks in (search(seed, {"penalize": ["yield > 80"]}).picks, control)
    ]
    assert high[0] < high[1]


def test_the_budget_less_the_reserve_is_what_is_spent(search, seed):
    assert len(search(seed).picks) == 8
    nudged = search(seed, {"budget": {"hours": 7}, "reserve": {"hours": 2}})
    assert (len(nudged.picks), "the budget covers about 5" in nudged.shown) == (5, True)
    assert len(search(seed, {"budget": {"hours": 7}}).picks) == 6  # a tenth is held back


def test_diversity_puts_every_family_in_each_batch(search, seed):
    def families(found):
        return [len({args["metal"] for args in picks}) for picks in found.batches]

    assert min(families(search(seed))) < 3
    assert families(search(seed, {"diversity": {"metal": 3}})) == [3, 3]
    assert "only 2 places" in search(seed, {"diversity": {"metal": 3}}, batch=2).shown


def test_above_the_uncertainty_threshold_it_goes_further_from_the_best(search, seed):
    def reach(found):
        return sum(100 - true_yield(args) for args in found.picks)

    control = search(seed)
    assert reach(search(seed, {"adapt_above": 1e-6})) > reach(control)
    assert search(seed, {"adapt_above": 1e6}).batches[0] == control.batches[0]


def test_a_cleared_field_leaves_the_search_as_if_it_had_not_been_nudged(team_lab, search):
    set_ = {"prioritize": ["Fe"], "exclude": ["Ni"], "penalize": ["x < 12"], "diversity": {"metal": 2}}
    set_ |= {"adapt_above": 1e-6, "budget": {"hours": 3}, "reserve": {"hours": 2}}
    cleared = {name: "" if name == "adapt_above" else type(value)() for name, value in set_.items()}
    assert search(0, set_, cleared).batches == search(0).batches
    assert "reserve: the default, a tenth" in team_lab.nudges(team_lab.runs()[0])["sent"][-1]["restated"]


def test_a_model_cannot_swap_a_prioritized_pick_for_another(team_lab, bench, scripted, monkeypatch):
    monkeypatch.setattr(surrogate, "_PRIORITY", 1e-9)  # so that its shortlist has other families
    schedule = team.nudges.Schedule(budget={}, reserve={}, prioritize=["Fe"])

    def planned(model):
        @lw.agent(role="operator")
        async def lead():
            seen = [team.Observation(**dict(c), value=true_yield(c.args)) for c in bench.candidates[::7]]
            return await team.planner(
                bench.goal, bench.candidates, bench.tools, seen, size=1, schedule=schedule, model=model
            )

        return team_lab.run(lead, seed=0).result

    alone = planned(None)
    own, other = alone.plan.steps[0].id, alone.grounding.rejected[0].partition(":")[0]
    model = scripted(*({"answer": {"names": [name], "why": "it is in stock"}} for name in (other, own)))
    assert (own[:2], other[:2] != "Fe", planned(model).plan.steps[0].id) == ("Fe", True, own)


def test_a_search_that_has_ended_takes_no_nudge(team_lab, bench):
    @lw.agent(role="operator")
    async def lead():
        await team.Study(bench.goal, bench.candidates, bench.tools).search(evaluations=1)
        await lw.ask("Sum up?")

    run = team_lab.run(lead)
    team_lab.approve(run.waiting)
    with pytest.raises(lw.BadInput, match="nothing in it would hear"):
        team_lab.nudge(team_lab.resume(run), {"exclude": ["Fe"]})
