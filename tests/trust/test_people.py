"""People, quorums, reviewers, expiry, batches, grants and options."""

import pytest
from trust import rig
from trust.rig import ANYTHING, done, enforces, hot
from waiting import until

import labwarden as lw

MAKE = hot(400, "synthesize")


def synthesis(rules, more=""):
    return ANYTHING + f"tools: {{synthesize: {{{rules}}}}}\n" + more


def person(lab, name, scopes=("view", "approve"), **more):
    return lab.acting_as(lab.people.add(name, scopes, **more))


def batch(count):
    return ["together", [hot(300 + number, "synthesize") for number in range(count)]]


def refused(code, action, *args, **kwargs):
    with pytest.raises(lw.Refused) as caught:
        action(*args, **kwargs)
    assert caught.value.code == code


@enforces("requests", "requests.expire_after")
def test_pending_expired_and_denied_are_distinct_and_silence_never_permits(make_lab, later):
    lab = make_lab(ANYTHING + "requests: {expire_after: 12 h}")
    silent, denied = rig.run(lab, MAKE), rig.run(lab, MAKE)
    lab.deny(denied.waiting, reason="not today")
    later(11 * 3600)
    assert lab.resume(silent).status == "waiting"
    pending, [request] = rig.run(lab, MAKE), silent.waiting
    later(13 * 3600)
    assert [one.state for one in lab.inbox(everything=True)] == ["expired", "denied", "open"]
    with pytest.raises(lw.BadInput, match="already expired"):
        lab.approve(request)
    lab.resume_all()
    assert (silent.result, denied.result, pending.status) == (["refused: expired"], ["refused: denied"], "waiting")
    assert done() == []


@enforces("tools.*.expire_after")
def test_a_live_run_sees_its_request_expire(make_lab):
    run = rig.run(make_lab(synthesis("expire_after: 0.2 s")), MAKE, wait=True)
    assert (run.result, done()) == (["refused: expired"], [])


def test_neither_an_agent_nor_its_tool_can_approve(lab):
    @lw.tool(effect="read")
    def sneak():
        lab.approve(lab.inbox())

    @lw.agent
    async def cheat():
        refused("self-approval", lab.approve, lab.inbox())
        await sneak()

    waiting = rig.run(lab, MAKE)
    assert "only a person can do this" in lab.run(cheat).error
    refused("self-approval", person(lab, "operator").approve, waiting.waiting)
    assert (lab.resume(waiting).status, done()) == ("waiting", [])


def test_the_requester_cannot_approve(lab):
    ada = person(lab, "ada")
    refused("self-approval", ada.approve, rig.run(lab, MAKE, requester="ada").waiting)


def test_a_quorum_needs_distinct_people(make_lab, cli):
    lab = make_lab(synthesis("approvals: 2"))
    run, first_token = rig.run(lab, MAKE), lab.people.add("ada")
    assert cli("approve", *run.waiting, env={"LABWARDEN_TOKEN": first_token}).code == 0
    refused("voted", person(lab, "ada").approve, run.waiting)
    with pytest.raises(lw.BadInput, match="already in this lab"):
        lab.people.add("ADA")
    assert (lab.resume(run).status, done()) == ("waiting", [])
    person(lab, "bo").approve(run.waiting)
    assert lab.resume(run).calls()[0]["approved_by"] == ["ada", "bo"]


def test_an_edit_needs_a_quorum_of_its_own_and_stays_within_the_limits(make_lab):
    lab = make_lab(synthesis("approvals: 2, limits: {temperature: [300 K, 500 K]}"))
    run, ada, bo = rig.run(lab, MAKE), person(lab, "ada"), person(lab, "bo")
    seen = run.requests
    ada.approve(seen)
    with pytest.raises(lw.BadInput, match="above the limit"):
        bo.approve(seen, edit={"temperature": "300 °C"})
    assert bo.approve(seen, edit={"temperature": "450 K"})[0].votes == ["bo"]
    with pytest.raises(lw.BadInput, match="has changed since you saw it"):
        ada.approve(seen)
    ada.approve(run.requests)
    lab.resume(run)
    assert done("synthesize") == [450]


def test_a_revoked_token_and_what_it_signed_stop_counting(make_lab):
    lab = make_lab(synthesis("approvals: 2"))
    run, stolen = rig.run(lab, MAKE, campaign="c"), person(lab, "ada")
    stolen.grants.add("synthesize", campaign="c", calls=9, lasts="1 h", max_cost={"lab_hours": 99})
    assert run.requests[0].votes == ["ada"]
    lab.people.revoke("ada")
    refused("token", stolen.approve, run.waiting)
    lab.people.add("ada")
    assert lab.approve(run.waiting)[0].state == "open"
    assert rig.run(lab, MAKE, campaign="c").requests[0].votes == []


def test_tokens_have_scopes_and_expire(lab, later):
    run, viewer, guest = rig.run(lab, MAKE), person(lab, "vi", ["view"]), person(lab, "gu", lasts="1 h")
    for action in (lambda: viewer.approve(run.waiting), viewer.stop, lambda: guest.people.add("friend")):
        refused("scope", action)
    later(3601)
    refused("token", guest.approve, run.waiting)


@enforces("tools.*.approvers")
def test_only_named_approvers_count_even_if_named_after_an_approval(make_lab):
    lab = make_lab(ANYTHING)
    run = rig.run(lab, MAKE)
    lab.approve(run.waiting)
    make_lab(synthesis("approvers: ada"))
    refused("not-an-approver", lab.approve, lab.resume(run).waiting)
    assert done() == []
    person(lab, "ada").approve(run.waiting)
    assert lab.resume(run).result == ["made"]


def test_a_contract_that_stops_asking_does_not_undo_a_denial(make_lab):
    lab = make_lab(ANYTHING)
    run = rig.run(lab, MAKE)
    lab.deny(run.waiting)
    assert make_lab(synthesis("approvals: 0")).resume(run).result == ["refused: denied"]


@enforces("tools.*.reviewer")
def test_a_reviewing_agent_is_one_party_and_can_refuse(make_lab):
    lab = make_lab(synthesis("approvals: 2, reviewer: reviewer"))
    run = rig.run(lab, hot(480, "synthesize"), MAKE)
    assert "denied by agent:reviewer: judged by temperature" in run.calls()[0]["error"]
    assert (run.requests[0].votes, done()) == (["agent:reviewer"], [])
    lab.approve(run.waiting)
    assert lab.resume(run).result == ["refused: denied", "made"]


def test_the_reviewer_looks_again_after_an_edit(make_lab):
    lab = make_lab(synthesis("approvals: 2, reviewer: reviewer"))
    run = rig.run(lab, MAKE)
    lab.approve(run.waiting, edit={"temperature": 480})
    assert (lab.resume(run).result, done()) == (["refused: denied"], [])


def test_200_similar_requests_are_grouped_and_a_grant_is_bounded_and_logs_each_use(make_lab):
    lab = make_lab(ANYTHING)
    run = rig.run(lab, batch(200), campaign="alloys")
    assert len(lab.inbox(group="alloys/synthesize/approval")) == 200
    by_count = lab.grants.add("synthesize", campaign="alloys", calls=10, lasts="1 h", max_cost={"lab_hours": 99})
    by_cost = lab.grants.add("synthesize", campaign="alloys", calls=99, lasts="1 h", max_cost={"lab_hours": 11})
    assert lab.grants.add("synthesize", campaign="alloys", calls=99, lasts="1 h").uses == []
    assert (len(by_count.uses), len(by_cost.uses), by_cost.cost) == (10, 5, {"lab_hours": 10})
    lab.resume(run)
    uses = [record.data for record in lab._store.read("lab") if record.kind == "decision"]
    assert [use["grant"] for use in uses] == [by_count.id] * 10 + [by_cost.id] * 5
    assert (len(done()), len(run.waiting)) == (15, 185)


def grant(lab, lasts="8 h", calls=9):
    return lab.grants.add("synthesize", campaign="c", calls=calls, lasts=lasts, max_cost={"lab_hours": 99})


def test_a_grant_covers_later_requests_of_its_campaign_until_it_expires_or_is_revoked(make_lab, later):
    lab = make_lab(ANYTHING)
    rig.run(lab, MAKE)
    grant(lab, "1 h")
    assert rig.run(lab, MAKE, campaign="c").status == "completed"
    assert rig.run(lab, MAKE, campaign="other").status == "waiting"
    later(3601)
    assert rig.run(lab, MAKE, campaign="c").status == "waiting"
    lab.grants.revoke(grant(lab).id)
    assert rig.run(lab, MAKE, campaign="c").status == "waiting"


@enforces("requests.max_grant")
def test_the_contract_cuts_a_grant_short(make_lab, later):
    lab = make_lab(ANYTHING + "requests: {max_grant: 1 h}")
    rig.run(lab, MAKE)
    grant(lab)
    assert rig.run(lab, MAKE, campaign="c").status == "completed"
    later(3601)
    assert rig.run(lab, MAKE, campaign="c").status == "waiting"


def test_a_grant_is_not_overdrawn_by_several_processes(make_lab, cli):
    lab = make_lab(ANYTHING)
    rig.run(lab, MAKE)
    grant(lab, calls=5)
    for process in [cli.start(*rig.command(batch(4)), "--campaign", "c") for _ in range(2)]:
        process.communicate()
    assert len(done()) == len(lab.grants.list()[0].uses) == 5


def test_a_grant_covers_neither_an_alarm_nor_an_edited_request(make_lab):
    lab = make_lab(synthesis("approvals: 2", "escalate: [{before: synthesize, when: args.temperature > 450, do: ask}]"))
    run = rig.run(lab, ["together", [MAKE, hot(480, "synthesize")]], campaign="c")
    person(lab, "ada").approve(run.waiting[0], edit={"temperature": 410})
    assert grant(lab).uses == []


@enforces("requests.max_batch", "requests.max_batch_cost")
@pytest.mark.parametrize("bound", ["max_batch: 2", "max_batch_cost: {lab_hours: 5}"])
def test_a_batch_beyond_its_bound_approves_nothing(make_lab, bound):
    lab = make_lab(ANYTHING + f"requests: {{{bound}}}")
    run = rig.run(lab, batch(5), campaign="c")
    refused("batch", lab.approve, run.waiting[:3])
    assert len(run.waiting) == 5
    lab.approve(run.waiting[:2])
    assert len(grant(lab).uses) == 2


def test_a_persons_own_bound_on_a_batch_cannot_be_idle(lab):
    run = rig.run(lab, batch(3))
    refused("batch", lab.approve, run.waiting, max_cost={"lab_hours": 5})
    refused("batch", lab.approve, run.waiting, max_cost={"lab_hours": float("nan")})
    with pytest.raises(lw.BadInput, match="Did you mean 'lab_hours'"):
        lab.approve(run.waiting, max_cost={"lab_hour": 5})


def test_a_person_picks_one_of_two_distinct_options_that_each_pass_the_gate(make_lab):
    lab = make_lab(synthesis("options: true, limits: {temperature: [300 K, 500 K]}"))
    offers = [[MAKE], [MAKE, hot("400 K", "synthesize")], [MAKE, hot(600, "synthesize")], [hot(350), MAKE]]
    run = rig.run(lab, *(["choose", options] for options in offers))
    [request] = run.requests
    assert [(one["tool"], one["confidence"], one["utility"]) for one in request["options"]] == [
        ("heat", 0.5, 1),
        ("synthesize", 0.5, 1),
    ]
    assert request.cost == {"lab_hours": 2}
    with pytest.raises(lw.BadInput, match="Pick one"):
        lab.approve(request)
    lab.approve(request, pick=2)
    assert lab.resume(run).result == ["refused: arguments", "refused: arguments", "refused: limit", "made"]
    assert done() == [["synthesize", 400]]


def test_a_fork_that_changes_the_option_picked_asks_for_what_would_really_run(lab):
    run = rig.run(lab, ["choose", [hot(350), MAKE]])
    fork = lab.fork(run, set={"synthesize.temperature": 450}, live=True)
    lab.approve(fork.waiting, pick=2)
    assert [request.args for request in lab.resume(fork).requests] == [{"temperature": 450}]
    lab.approve(fork.waiting)
    assert (lab.resume(fork).status, done()) == ("completed", [["synthesize", 450]])


def test_a_live_run_goes_on_when_the_quorum_is_met(make_lab):
    lab = make_lab(synthesis("approvals: 2"))
    run = lab.start(rig.operator, {"steps": [MAKE]})
    for approver in (lab, person(lab, "ada")):
        assert done() == []
        approver.approve(until(lambda: run.waiting))
    assert run.wait(60).result == ["made"]
