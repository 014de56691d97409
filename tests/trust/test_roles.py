"""Roles, delegation, proposals, check-ins and earned autonomy."""

import pytest
from trust import rig
from trust.rig import done, hot, sim

EACH_EFFECT = [["look"], sim(1), hot(400), hot(400, "synthesize")]
TOOLS = "tools: [look, simulate, heat, synthesize]"
NO_APPROVALS = "tools: {synthesize: {approvals: 0}}\n"


@pytest.mark.parametrize(
    ("role", "allowed"), [("archivist", 1), ("critic", 2), ("analyst", 2), ("planner", 3), ("operator", 4)]
)
def test_a_role_goes_no_further_than_its_ceiling(make_lab, role, allowed):
    lab = make_lab(NO_APPROVALS + f"agents: {{{role.title()}: {{{TOOLS}}}}}")
    run = rig.run(lab, *EACH_EFFECT, agent=rig.AGENTS[role])
    assert len(done()) == allowed
    assert run.result[allowed:] == ["refused: ceiling"] * (4 - allowed)


def test_a_scout_reads_and_proposes_and_a_person_has_the_proposal_executed(make_lab):
    lab = make_lab(f"agents: {{scout: {{{TOOLS}}}}}")
    run = rig.run(lab, "look", hot(400), hot(410), agent=rig.scout)
    assert [(request.kind, request.tool) for request in lab.inbox()] == [("proposal", "heat")]
    assert done("heat") == []
    lab.approve(run.waiting)
    lab.deny(lab.resume(run).waiting)
    assert lab.resume(run).result[2] == "refused: denied"
    assert done("heat") == [400]


def test_a_delegate_has_no_more_authority_than_its_caller(make_lab):
    lab = make_lab(NO_APPROVALS + f"agents: {{planner: {{{TOOLS}}}, operator: {{{TOOLS}}}}}")
    run = rig.run(lab, ["operator", [hot(400), hot(400, "synthesize")]], agent=rig.planner)
    assert run.result[0][1] == "refused: ceiling"
    assert "planner, which operator works for" in run.calls()[1]["error"]
    assert done() == [["heat", 400]]


def test_delegates_grants_that_pair_and_no_caller_further_up(make_lab):
    agents = f"critic: {{{TOOLS}}}, planner: {{delegates: operator}}, operator: {{{TOOLS}}}"
    lab = make_lab(NO_APPROVALS + f"agents: {{{agents}}}")
    work = ["operator", [hot(400, "synthesize")]]
    assert rig.run(lab, work, agent=rig.planner).result == [["made"]]
    assert rig.run(lab, ["planner", [work]], agent=rig.critic).result == [[["refused: ceiling"]]]
    assert done("synthesize") == [400]


def test_a_propose_only_agent_cannot_act_through_a_helper(make_lab):
    lab = make_lab(f"agents: {{planner: {{autonomy: propose-only, {TOOLS}}}, operator: {{{TOOLS}}}}}")
    run = rig.run(lab, ["operator", [hot(400)]], agent=rig.planner)
    assert [request.kind for request in run.requests] == ["proposal"]
    assert done() == []


def test_check_ins_count_across_restarts_and_hold_a_whole_batch(make_lab):
    lab = make_lab(f"agents: {{operator: {{check_in_every: 3, {TOOLS}}}}}")
    run = rig.run(lab, ["together", [sim(x) for x in range(8)]])
    for reached in (3, 6):
        assert len(done()) == reached
        assert len(lab.resume(run).waiting) == 1
        assert len(done()) == reached
        lab.approve(run.waiting)
        lab.resume(run)
    assert (run.status, len(done())) == ("completed", 8)


def test_after_a_denied_check_in_the_agent_makes_no_further_call(make_lab):
    lab = make_lab(f"agents: {{operator: {{check_in_every: 1, {TOOLS}}}}}")
    run = rig.run(lab, sim(1), sim(2), "look")
    lab.deny(run.waiting)
    assert lab.resume(run).result[1:] == ["refused: denied"] * 2
    assert len(done()) == 1


def approvals_needed(lab, run):
    count = 0
    while run.waiting:
        count += len(lab.approve(run.waiting))
        lab.resume(run)
    assert run.status == "completed"
    return count


def test_autonomy_is_earned_across_runs_and_lost_on_a_failure(make_lab):
    lab = make_lab(f"agents: {{operator: {{earn_after: 2, {TOOLS}}}}}")
    assert approvals_needed(lab, rig.run(lab, sim(1), sim(2), sim(3))) == 2
    assert approvals_needed(lab, run := rig.run(lab, sim(4))) == 0
    assert lab.authority(run)["agents"][0]["earned"] == {"streak": 4, "needed": 2}
    assert approvals_needed(lab, rig.run(lab, sim(-1), sim(5), sim(6), sim(7))) == 2


def test_autonomy_is_lost_on_a_change_of_version(make_lab):
    lab = make_lab(f"agents: {{operator: {{earn_after: 1, {TOOLS}}}}}")
    first = rig.make_agent("worker", "operator", "1")
    assert len(rig.run(lab, sim(1), agent=first).waiting) == 1
    lab.approve(lab.inbox())
    lab.resume(lab.runs()[0])
    assert rig.run(lab, sim(2), agent=first).status == "completed"
    second = rig.make_agent("worker", "operator", "2")
    assert [request.kind for request in rig.run(lab, sim(3), agent=second).requests] == ["proposal"]
    assert "The agent worker changed from 1 to 2." in [notice["text"] for notice in lab.notices()]


def test_calls_waiting_in_line_lose_their_autonomy_too(make_lab):
    lab = make_lab(f"agents: {{operator: {{earn_after: 1, {TOOLS}}}}}\ntools: {{simulate: {{max_concurrent: 1}}}}")
    approvals_needed(lab, rig.run(lab, sim(1)))
    run = rig.run(lab, ["together", [sim(-1), sim(2), sim(3)]])
    assert done("simulate") == [1, -1]
    assert [request.kind for request in run.requests] == ["proposal"] * 2
