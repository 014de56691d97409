from collections import Counter

import pytest

import labwarden as lw
from labwarden import team


def searching(lab, bench, nudge=None, evaluations=12, batch=3, known=(), **options):
    """`known` are candidates whose results the study starts with."""
    seen = [
        team.Observation(**dict(c), value=100 - (c.args["x"] - 7) ** 2 - 5 * ("Fe" in c.tags))
        for c in bench.candidates
        if c.name in known
    ]

    @lw.agent(role="operator")
    async def lead():
        study = team.Study(bench.goal, bench.candidates, bench.tools, observations=seen, board="main", **options)
        await study.search(nudge and team.Nudge(**nudge), batch=batch, evaluations=evaluations)
        return {"stopped": study.stopped, "tried": [one.name for one in study.observations[len(seen) :]]}

    return lab.run(lead, seed=0)


SPREAD = ("Ni0", "Cu3", "Fe5", "Ni10", "Cu13", "Fe16", "Ni19", "Cu9")


def finish(lab, run, **decision):
    lab.approve(run.waiting, **decision)
    return lab.resume(run)


def text(run):
    return "\n".join(run.requests[0].fields["details"]["text"])


def reasons(run):
    return " ".join(note["summary"] for (_, kind), note in run._journal.notes.items() if kind == "reason")


def test_nothing_runs_before_the_schedule_is_approved_and_then_the_peak_is_found(team_lab, bench):
    run = searching(team_lab, bench, evaluations=15)
    assert bench.done == []
    assert {"Ni7", "Cu7"} & set(finish(team_lab, run).result["tried"])
    assert len(bench.done) == 15
    assert team_lab.replay(run).ok
    assert team_lab.fork(run).executed == 0


def test_a_nudge_mid_run_gets_a_new_schedule_that_the_picks_follow(team_lab, bench):
    run = searching(team_lab, bench, known=SPREAD)
    team_lab.nudge(run, {"prioritize": "Fe", "penalize": ["x < 8"], "budget": {"hours": 10}})
    finish(team_lab, run)
    assert team_lab.nudges(run)["in_force"] == ["budget: 100 hours", "reserve: 10 hours"]
    assert "67% to Fe: 6 hours" in text(run)
    tried = finish(team_lab, run, edit={"reserve": {"hours": 4}}).result
    assert Counter(metal for _, metal in bench.done)["Fe"] >= 4
    assert min(x for x, _ in bench.done) >= 8
    assert (len(bench.done), tried["stopped"]) == (6, "its budget is spent, apart from the reserve")


def test_each_batch_keeps_its_diversity(team_lab, bench):
    run = finish(team_lab, searching(team_lab, bench, {"diversity": {"metal": 3}, "prioritize": ["Ni"]}, known=SPREAD))
    batches = [v["plan"]["steps"] for v in team_lab.plans.list(run) if v["by"] == "planner"]
    assert [len({step["args"]["metal"] for step in steps}) for steps in batches] == [3, 3, 3, 3]


@pytest.mark.parametrize(("penalty", "near_peak"), [([], True), (["yield > 90"], False)])
def test_a_penalty_on_the_measure_avoids_what_is_predicted_to_break_it(team_lab, bench, penalty, near_peak):
    run = searching(team_lab, bench, {"penalize": penalty}, 1, known=SPREAD)
    assert finish(team_lab, run).status == "completed"
    assert (abs(bench.done[0][0] - 7) <= 2) == near_peak


@pytest.mark.parametrize(("threshold", "adapts"), [(0.01, True), (1000, False)])
def test_it_reweights_only_above_the_uncertainty_threshold(team_lab, bench, threshold, adapts):
    run = finish(team_lab, searching(team_lab, bench, {"adapt_above": threshold}, 3, known=SPREAD))
    assert ("half of these explore" in reasons(run)) == adapts


def test_an_abort_threshold_ends_the_search(team_lab, bench):
    run = finish(team_lab, searching(team_lab, bench, known=SPREAD, abort=team.Abort(when="result.yield > 90")))
    assert "was aborted" in run.result["stopped"]
    assert len(bench.done) <= 3


def test_a_nudge_cannot_raise_the_contracts_budget(team_lab, bench):
    run = searching(team_lab, bench, {"budget": {"hours": 5000}})
    assert run.requests[0].args["budget"] == {"hours": 100}


@pytest.mark.parametrize(
    ("edit", "problem"), [({"exclude": ["Au"]}, "no 'Au'"), ({"reserve": {"hours": 500}}, "more than")]
)
def test_an_edit_of_a_schedule_is_refused_as_it_is_typed(team_lab, bench, edit, problem):
    run = searching(team_lab, bench)
    with pytest.raises(lw.BadInput, match=problem):
        team_lab.approve(run.waiting, edit=edit)
    assert len(team_lab.inbox()) == 1


def test_a_denied_schedule_leaves_the_last_in_force(team_lab, bench):
    run = searching(team_lab, bench, evaluations=6)
    team_lab.nudge(run, {"budget": {"hours": 1}})
    team_lab.deny(finish(team_lab, run).waiting)
    assert len(team_lab.resume(run).result["tried"]) == 6


def test_the_knobs_explore_and_stop(team_lab, bench):
    exploiting = finish(team_lab, searching(team_lab, bench, evaluations=3, known=SPREAD))
    exploring = team_lab.fork(exploiting, knobs={"exploration": 1.0})
    assert exploring.result["tried"] != exploiting.result["tried"]
    run = searching(team_lab, bench, known=SPREAD)
    team_lab.turn_knob(run, "min_improvement", 50.0, reason="good enough")
    assert finish(team_lab, run).result == {
        "stopped": "no candidate is expected to improve on the best by 50",
        "tried": [],
    }


def test_an_invalid_nudge_gets_a_message_for_each_field_and_is_not_sent(team_lab, bench, cli):
    run = searching(team_lab, bench)
    with pytest.raises(lw.BadInput) as raised:
        team_lab.nudge(run, {"budget": {"hours": -1}, "penalize": ["lots"], "divrsity": {}})
    assert raised.value.fields.keys() == {"budget.hours", "penalize.0", "divrsity"}
    ended = cli("nudge", run.id, "--prioritize", "Fe,Mg", "--diversity", "metal=4", "--budget", "hour=3")
    assert ended.code == 2
    assert all(part in ended.err for part in ("no 'Mg'", "only 3 values", "Did you mean 'hours'?"))
    with pytest.raises(lw.BadInput, match="no model"):
        team_lab.nudge(run, "more iron")
    assert team_lab.nudges(run)["sent"] == []


@pytest.mark.parametrize(("reply", "status"), [("yes", "waiting"), ("no", "completed")])
def test_a_nudge_in_words_is_restated_and_used_only_if_confirmed(team_lab, bench, scripted, reply, status):
    model = scripted({"answer": {"prioritize": ["iron"]}}, {"answer": {"prioritize": ["Fe"]}})
    run = searching(team_lab, bench, evaluations=6, model=model)
    team_lab.nudge(run, "more iron, please")
    (question,) = finish(team_lab, run).requests
    assert question.fields["question"].endswith("you mean: prioritize: Fe?")
    assert "no 'iron'" in model.heard[1]
    team_lab.answer(question, reply)
    assert team_lab.resume(run).status == status


def test_a_model_backed_planner_chooses_only_from_the_shortlist(team_lab, bench, scripted):
    def planned(model):
        @lw.agent(role="operator")
        async def lead():
            seen = [team.Observation(**dict(c), value=-((c.args["x"] - 7) ** 2)) for c in bench.candidates[::7]]
            return await team.planner(bench.goal, bench.candidates, bench.tools, seen, size=1, model=model)

        return team_lab.run(lead, seed=0).result

    runner_up = planned(None).grounding.rejected[0].partition(":")[0]
    model = scripted(*({"answer": {"names": [name], "why": "it is in stock"}} for name in ("Au1", runner_up)))
    assert [step.id for step in planned(model).plan.steps] == [runner_up]


def test_the_planner_follows_the_board(team_lab, bench):
    for title in ("Ni7", "Cu7", "Fe19"):
        team_lab.board.post(title)
    team_lab.board.dismiss("Ni7", reason="no stock")
    team_lab.board.assign("Cu7", "Ana")
    team_lab.board.rank("Fe19", 1)
    team_lab.board.rank(team_lab.board.post("mine", args={"x": 2.5})["id"], 1)
    team_lab.board.rank(team_lab.board.post("typo", args={"y": 1})["id"], 1)
    run = finish(team_lab, searching(team_lab, bench, known=SPREAD))
    assert run.result["tried"][:2] == ["mine", "Fe19"]
    assert not {"Ni7", "Cu7"} & set(run.result["tried"])
    states = {card["title"]: card["state"] for card in team_lab.board.list(everything=True)}
    assert states == {"Ni7": "dismissed", "Cu7": "open", "Fe19": "done", "mine": "done", "typo": "open"}


def test_an_agent_triages_once_through_resumes_and_never_overrules_a_person(lab, cli):
    cli("board", "post", "theirs")
    assert cli("board", "dismiss", "theirs", "--json").json["state"] == "dismissed"

    @lw.agent
    async def triage():
        board = team.Board()
        await board.assign(await board.rank(await board.post("ours"), 2), "planner")
        await lw.ask("Go on?")
        await board.finish(await board.post("theirs"), "done anyway")

    run = lab.run(triage)
    lab.answer(run.waiting[0], "yes")
    assert "only a person changes it" in lab.resume(run).error
    (card,) = cli("board", "list", "--json").json
    assert (card["by"], card["rank"], card["assignee"], len(card["history"])) == ("agent:triage", 2, "planner", 3)


def test_a_rehearsal_posts_nothing(lab):
    @lw.agent
    async def poster():
        await team.Board().post("idea")

    assert (lab.run(poster, dry_run=True).status, lab.board.list()) == ("completed", [])


def test_an_excluded_family_is_never_evaluated_even_if_it_is_ranked_first(team_lab, bench):
    team_lab.board.rank(team_lab.board.post("Ni7")["id"], 1)
    run = searching(team_lab, bench, {"exclude": ["Ni", "Cu"]}, evaluations=25, batch=10)
    assert "20 more evaluations at most" in text(run)
    assert finish(team_lab, run).result["stopped"] == "no candidate is left"
    assert Counter(metal for _, metal in bench.done) == {"Fe": 20}


def test_a_study_takes_up_real_results_of_the_same_tool_and_does_not_repeat_them(team_lab, bench):
    @lw.agent(role="operator")
    async def earlier(x: int):
        await bench.assay(x)

    @lw.agent(role="operator")
    async def lead():
        study = team.Study(bench.goal, bench.candidates, bench.tools)
        return {one.name: one.value for one in await study.recall()}, len(study.untried)

    team_lab.run(earlier, {"x": 7})
    team_lab.fork(team_lab.run(earlier, {"x": 6}), results={"earlier/assay#0": {"yield": 1000}})
    assert team_lab.run(lead).result == ({"Ni6": 99, "Ni7": 100}, 58)
    bench.assay.version = "mended"
    assert team_lab.run(lead).result == ({}, 60)
