import pytest

import labwarden as lw
from labwarden import team


def firing(*temperatures, **rules):
    steps = [{"id": f"s{n}", "tool": "fire", "args": {"temperature": t}} for n, t in enumerate(temperatures)]
    return {"steps": steps, **rules}


def reviewed(lab, bench, *drafts):
    @lw.agent(role="operator")
    async def lead():
        return await team.operator(await team.review(*drafts, tools=bench.tools), bench.tools)

    return lab.run(lead)


def executed(lab, bench, model=None, **plan):
    @lw.agent(role="operator")
    async def lead():
        return await team.run_steps(team.Plan(**plan), bench.tools, model=model)

    return lab.run(lead)


def text(run):
    return "\n".join(run.requests[0].fields["details"]["text"])


def test_the_person_sees_what_the_critic_found_and_the_diff_that_mends_it(team_lab, bench):
    run = reviewed(team_lab, bench, firing("327 °C", 400))
    assert "327 °C (600.15 K) is above the limit of 500 K" in text(run)
    assert "~ s0 args temperature: 327 °C -> 500" in text(run)
    assert "There is no control" in text(run)
    assert bench.done == []


def test_an_edit_is_a_new_version_and_is_what_runs(team_lab, bench):
    run = reviewed(team_lab, bench, firing(450))
    team_lab.approve(run.waiting, edit=firing(420), reason="gentler")
    team_lab.approve(team_lab.resume(run).waiting)
    assert team_lab.resume(run).result.plan == "plan v2"
    assert bench.done == [("fired", 420)]
    versions = team_lab.plans.list(run)
    assert [(v["version"], v["approved"], v["why"]) for v in versions] == [(1, False, "a draft"), (2, True, "gentler")]
    assert team_lab.plans.diff(run, 1, 2) == versions[1]["diff"] == ["~ s0 args temperature: 450 -> 420"]


def test_tighter_limits_have_the_planner_mend_the_steps_and_ask_again(team_lab, bench):
    run = reviewed(team_lab, bench, firing(450))
    team_lab.approve(run.waiting, edit={"limits": {"temperature": [300, 420]}})
    (request,) = team_lab.resume(run).requests
    assert (request.args["version"], request.args["steps"][0]["args"]) == (3, {"temperature": 420})
    assert "450 K is above the limit" in text(run)


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        (firing(900), "900 K is above the limit of 500 K"),
        (firing("400 °C"), r"400 °C \(673.15 K\) is above"),
        (firing(440, limits={"temperature": [300, 420]}), r"limit of 420 K \(the plan\)"),
        (firing(420, version=2), "your other changes would be lost"),
        ({"version": 7}, "version: choose from 1"),
        ({"steps": [{"id": "s0", "tool": "melt"}]}, "no tool 'melt'"),
        ({"steps": [{"id": "s0", "tool": "fire"}]}, "fire needs temperature"),
        ({"steps": [{**firing(420)["steps"][0], "needs": ["s0"]}]}, "wait for each other"),
    ],
)
def test_an_edit_that_would_be_thrown_away_is_refused_as_it_is_typed(team_lab, bench, edit, problem):
    run = reviewed(team_lab, bench, firing(450))
    (request,) = run.waiting
    with pytest.raises(lw.BadInput, match=problem):
        team_lab.approve(request, edit=edit)
    assert (team_lab.request(request).state, team_lab.preferences.list()) == ("open", [])
    team_lab.approve(request, edit=firing(420))
    assert (team_lab.resume(run).requests[0].args["temperature"], team_lab.verify().ok) == (420, True)


def test_an_edit_cannot_drop_the_control_or_a_required_family(team_lab, bench):
    @lw.agent(role="operator")
    async def lead():
        goal = bench.goal.model_copy(update={"cover": ["Fe"], "control": bench.candidates[0]})
        study = team.Study(goal, bench.candidates, bench.tools)
        await study.carry_out(await study.recommend(2, first=["Cu1", "Fe1"]))

    (request,) = team_lab.run(lead).requests
    for steps, problem in ((request.args["steps"][1:], "needs a control"), (request.args["steps"][:2], "covers Fe")):
        with pytest.raises(lw.BadInput, match=problem):
            team_lab.approve(request, edit={"steps": steps})


def test_a_person_selects_among_drafts_and_can_go_back_to_another(team_lab, bench):
    run = reviewed(team_lab, bench, firing(350), firing(450))
    team_lab.answer(run.waiting[0], "v2")
    team_lab.approve(team_lab.resume(run).waiting, edit={"version": 1})
    assert "temperature: 450 -> 350" in text(team_lab.resume(run))
    for _ in range(2):
        team_lab.approve(run.waiting)
        team_lab.resume(run)
    assert bench.done == [("fired", 350)]


def test_the_operator_refuses_a_plan_changed_after_approval(team_lab, bench):
    @lw.agent(role="operator")
    async def lead():
        plan = await team.review({"steps": [{"id": "a", "tool": "assay", "args": {"x": 1}}]}, tools=bench.tools)
        plan.steps[0].args["x"] = 2
        return await team.operator(plan, bench.tools)

    run = team_lab.run(lead)
    team_lab.approve(run.waiting)
    assert "not one that a person approved" in team_lab.resume(run).error
    assert bench.done == []


def test_steps_wait_for_their_inputs_fall_back_and_skip_after_a_failure(team_lab, bench):
    steps = [
        {"id": "second", "tool": "assay", "inputs": {"x": ("first", "yield")}},
        {"id": "first", "tool": "broken", "args": {"x": 7}, "fallback": ["assay"]},
        {"id": "doomed", "tool": "broken", "args": {"x": 1}},
        {"id": "after", "tool": "assay", "args": {"x": 2}, "needs": ["doomed"]},
    ]
    report = executed(team_lab, bench, steps=steps).result
    assert bench.done == [(7, "Ni"), (100, "Ni")]
    assert [(a.provider, bool(a.error)) for a in report["first"].attempts] == [("broken", True), ("assay", False)]
    assert (report["doomed"].status, report["after"].status, report.cost) == ("failed", "skipped", {"hours": 2})


def test_a_denied_step_does_not_fall_back(team_lab, bench):
    steps = [{"id": "a", "tool": "fire", "args": {"temperature": 400}, "fallback": ["warm"]}]
    run = executed(team_lab, bench, steps=steps)
    team_lab.deny(run.waiting)
    assert (team_lab.resume(run).result["a"].status, bench.done) == ("refused", [])


@pytest.mark.parametrize(
    ("abort", "last"),
    [
        ({"max_failures": 0}, "broken"),
        ({"when": "has(result.yield)"}, "assay"),
        ({"when": "result.temperature > 999"}, "assay"),
    ],
)
def test_an_abort_stops_the_plan_and_takes_it_back_newest_first(team_lab, bench, abort, last):
    steps = [{"id": f"w{t}", "tool": "warm", "args": {"temperature": f"{t} K"}} for t in (310, 320)]
    steps += [{"id": "trip", "tool": last, "args": {"x": 1}}, {"id": "never", "tool": "assay", "args": {"x": 2}}]
    run = executed(team_lab, bench, steps=steps, abort=abort, parallel=1)
    assert (run.result["never"].status, run.result.rollback.undone) == ("skipped", ["w320", "w310"])
    assert bench.done[-2:] == [("cooled", 320), ("cooled", 310)]
    assert team_lab.undo(run).result["undone"] == []


def test_status_shows_progress_and_an_eta_until_the_plan_ends(team_lab, bench):
    run = executed(team_lab, bench, steps=[{"id": "a", "tool": "assay", "args": {"x": 1}}, *firing(400)["steps"]])
    (line,) = team_lab.status(run)["running"]
    assert line["fraction"] == 0.5
    assert line["note"].startswith("plan v1: 1 of 2 steps, about ")
    team_lab.approve(run.waiting)
    assert team_lab.status(team_lab.resume(run))["running"] == []


def test_a_model_backed_operator_may_stop_after_a_failure(team_lab, bench, scripted):
    steps = [{"id": "a", "tool": "broken", "args": {"x": 1}}, {"id": "b", "tool": "assay", "args": {"x": 1}}]
    report = executed(team_lab, bench, scripted({"answer": True}), steps=steps, parallel=1).result
    assert (report["b"].status, bench.done) == ("skipped", [])


def test_the_critic_finds_gaps_and_bias_and_a_model_only_adds_notes(team_lab, bench, scripted):
    model = scripted({"answer": ["The order of samples is confounded with x."]})
    steps = [team.Step(id=c.name, tool="assay", args=c.args, tags=c.tags) for c in bench.candidates[:4]]
    goal = bench.goal.model_copy(update={"cover": ["Fe"], "control": bench.candidates[0]})

    @lw.agent(role="operator")
    async def lead():
        return await team.critic(
            team.Plan(steps=steps, budget={"hours": 3}),
            bench.tools,
            goal=goal,
            candidates=bench.candidates,
            model=model,
        )

    found = [(f.kind, f.blocking) for f in team_lab.run(lead).result.findings]
    assert found == [
        ("cost", True), ("control", True), ("coverage", True), ("coverage", False), ("bias", False),
        ("coverage", False), ("model", False),
    ]  # fmt: skip


def test_a_persons_own_plan_is_critiqued_from_the_shell(cli, write, lab):
    cli("init")
    write("mine.yaml", "steps:\n- {id: hot, tool: run_reactor, args: {temperature: 300 °C}}")
    ended = cli("plan", "critique", "mine.yaml", "lab.py", "--contract", "contract.yaml", "--json")
    assert (ended.code, ended.json["cost"], lab.store.exists) == (1, {"lab_hours": 4}, False)
    assert "573.15 K" in ended.json["findings"][0]["text"]


@pytest.mark.parametrize(
    ("plan", "fields"),
    [
        ({"steps": [{"id": "a"}], "paralel": 2, "abort": {"when": "1 +"}}, {"steps.0.tool", "paralel", "abort.when"}),
        ({"steps": [{"id": "a", "tool": "t", "needs": "z"}] * 2}, {"steps.0.needs", "steps.1.needs", "steps.1.id"}),
        (firing(400, limits={"temprature": [0, 1]}), {"limits.temprature"}),
    ],
)
def test_an_invalid_plan_gets_a_message_for_each_field(lab, plan, fields):
    with pytest.raises(lw.BadInput) as raised:
        lab.plans.critique(plan, "lab.py")
    assert raised.value.fields.keys() == fields


@pytest.mark.parametrize(
    ("samples", "temperatures", "confounded"),
    [("aabb", (350, 350, 450, 450), True), ("aabb", (350, 450, 350, 450), False), ("abcd", (1, 2, 3, 4), False)],
)
def test_the_critic_finds_arguments_that_change_together(team_lab, bench, samples, temperatures, confounded):
    plan = firing(*temperatures)
    for step, sample in zip(plan["steps"], samples, strict=True):
        step["args"]["sample"] = sample
    assert ("temperature and sample change together" in text(reviewed(team_lab, bench, plan))) == confounded


@pytest.mark.parametrize(("last", "flagged"), [(40, ["s8"]), (9, [])])
def test_the_operator_flags_an_anomaly_while_the_plan_goes_on(team_lab, bench, last, flagged):
    steps = [{"id": f"s{n}", "tool": "assay", "args": {"x": x}} for n, x in enumerate([3, 4, 5, 6, 7, 8, 10, 11, last])]
    run = executed(team_lab, bench, steps=[*steps, {**firing(400)["steps"][0], "id": "end"}], parallel=1)
    assert ("anomalies in s8" in team_lab.status(run)["running"][0]["note"]) == bool(flagged)
    team_lab.approve(run.waiting)
    assert (list(team_lab.resume(run).result.anomalies), run.result["end"].status) == (flagged, "ok")
