"""Dry runs, shadows, canaries, checkpoints, undo, escalation and the stop switch."""

import math
from pathlib import Path

import pytest
from trust import rig
from trust.rig import ANYTHING, done, hot, sim
from waiting import until

import labwarden as lw


def escalating(*rules, more=""):
    return ANYTHING + more + "\nescalate:\n" + "".join(f"  - {{{rule}}}\n" for rule in rules)


def test_a_dry_run_uses_stand_ins_and_stops_where_there_is_none(make_lab):
    run = rig.run(make_lab(ANYTHING), sim(1), hot(400), hot(400, "synthesize"), dry_run=True)
    assert done() == [["simulate", 1]]
    assert [call["rehearsed"] for call in run.calls()] == [False, True]
    assert run.status == "paused"
    assert "no `rehearse=` stand-in" in run.error


def test_a_shadow_run_records_the_difference_and_the_agent_gets_the_real_result(make_lab):
    run = rig.run(make_lab(ANYTHING + "tools: {heat: {mode: shadow}}"), hot(400))
    assert run.result == [{"reached": 398, "gas": "Ar"}]
    assert run.calls()[0]["shadow"] == [{"field": "result.reached", "real": 398, "shadow": 400}]
    assert done("heat") == [400]


@pytest.mark.parametrize(("first", "ran"), [(1, 5), (-1, 1)])
def test_a_batch_is_released_only_after_its_canary_passes(make_lab, first, ran):
    lab = make_lab(ANYTHING + "tools: {simulate: {canary: 1}}")
    run = rig.run(lab, ["together", [sim(first), *(sim(x) for x in range(2, 6))]])
    kinds = [record.kind for record in lab._store.read(run.id) if record.kind in ("intent", "result")]
    assert kinds[:2] == ["intent", "result"]
    assert len(done()) == ran


def test_a_canary_under_review_holds_its_batch_through_a_restart(make_lab):
    lab = make_lab(
        escalating("after: simulate, when: result.yield == 1, do: ask", more="tools: {simulate: {canary: 1}}")
    )
    run = rig.run(lab, ["together", [sim(1), sim(2), sim(3)]])
    lab.resume(run)
    assert done("simulate") == [1]
    lab.deny(run.waiting)
    assert lab.resume(run).result == [["refused: denied", "refused: canary", "refused: canary"]]


def test_undo_goes_back_newest_first_and_lists_what_it_cannot(make_lab, cli):
    lab = make_lab(ANYTHING + "tools: {synthesize: {approvals: 0}}")
    steps = [hot(300), ["checkpoint", "warm"], hot(400), hot(400, "synthesize"), ["save", {"path": "a"}], hot(500)]
    run = rig.run(lab, *steps)
    undone = cli("undo", run.id, "--to", "warm", "--json")
    assert (undone.code, done("cool")) == (0, [500, 400])
    assert undone.json["cannot"] == [
        {"path": "operator/save#0", "why": "its tool has no `undo=`"},
        {"path": "operator/synthesize#0", "why": "it is irreversible"},
    ]
    assert lab.undo(run).result["undone"] == ["operator/heat#0"]
    assert lab.undo(run).result["undone"] == []
    assert done("cool") == [500, 400, 300]
    with pytest.raises(lw.BadInput, match="Did you mean 'warm'"):
        lab.undo(run, "worm")


def test_undo_goes_through_the_gate_and_stops_at_a_denial(make_lab):
    lab = make_lab(ANYTHING)
    run = rig.run(lab, hot(300), hot(400))
    make_lab(ANYTHING + "tools: {heat: {approvals: 1}}")
    undoing = lab.undo(run)
    assert [(request.tool, request.args) for request in undoing.requests] == [("heat.undo", {"temperature": 400})]
    with pytest.raises(lw.BadInput, match="under way"):
        lab.undo(run)
    lab.deny(undoing.waiting)
    assert [left["path"] for left in lab.resume(undoing).result["failed"]] == ["operator/heat#1", "operator/heat#0"]
    assert done("cool") == []


def test_a_rule_can_notify_and_hold_nothing(make_lab):
    lab = make_lab(escalating("after: simulate, when: result.yield > 0.5, do: notify"))
    assert rig.run(lab, sim(0.1), sim(0.9), sim(0.2)).status == "completed"
    assert [notice["text"] for notice in lab.notices()] == [
        "operator/simulate#1: the rule `result.yield > 0.5` holds (contract.yaml:5)"
    ]


@pytest.mark.parametrize(("decide", "status", "ran"), [("approve", "completed", 2), ("deny", "cancelled", 1)])
def test_a_pause_holds_through_restarts_until_a_person_decides(make_lab, decide, status, ran):
    lab = make_lab(escalating("after: simulate, when: result.yield > 0.5, do: pause"))
    run = rig.run(lab, sim(0.9), hot(400))
    assert (lab.resume(run).status, len(done())) == ("paused", 1)
    assert run.requests[0]["details"]["result"] == {"yield": 0.9}
    getattr(lab, decide)(run.waiting)
    assert (lab.resume(run).status, len(done())) == (status, ran)


@pytest.mark.parametrize("when", ["result.missing > 1", "result.yield", "result.yield > 1 / 0"])
def test_a_rule_that_cannot_be_evaluated_pauses(make_lab, when):
    run = rig.run(make_lab(escalating(f"after: simulate, when: {when}, do: notify")), sim(0.9), hot(400))
    assert (run.status, done("heat")) == ("paused", [])
    assert "could not be evaluated" in run.error


def test_nan_does_not_slip_past_a_rule(make_lab):
    run = rig.run(make_lab(escalating("before: simulate, when: args.x > 1, do: ask")), sim(math.nan))
    assert (run.status, done()) == ("paused", [])


def test_a_result_can_be_withheld_from_the_agent_until_a_person_has_seen_it(make_lab):
    lab = make_lab(escalating("after: simulate, when: result.yield > 0.5, do: ask"))
    run = rig.run(lab, sim(0.9))
    assert [(request.kind, request["details"]["result"]) for request in run.requests] == [("review", {"yield": 0.9})]
    lab.approve(run.waiting)
    assert (lab.resume(run).result, done("simulate")) == ([{"yield": 0.9}], [0.9])
    assert lab.budget(run)[0]["spent"] == 1


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_failure_rate_stops_calls_that_already_wait_in_line(make_lab, moment):
    rule = f"{moment}: simulate, when: calls >= 2 && failure_rate > 0.5, do: pause"
    lab = make_lab(escalating(rule, more="tools: {simulate: {max_concurrent: 1}}"))
    run = rig.run(lab, ["together", [sim(-x) for x in range(1, 9)]])
    assert (run.status, done("simulate")) == ("paused", [-1, -2])


def test_a_rule_on_spend_sees_a_batch_that_starts_together(make_lab):
    lab = make_lab(escalating("before: simulate, when: spend.gpu_hours >= 3, do: ask"))
    run = rig.run(lab, ["together", [sim(x) for x in range(8)]])
    assert (len(done()), len(run.waiting)) == (3, 5)


def test_abort_and_undo_takes_back_the_run_even_if_the_rule_still_holds(make_lab):
    lab = make_lab(escalating("after: '*', when: \"'gpu_hours' in spend\", do: abort-and-undo"))
    run = rig.run(lab, hot(300), hot(400), sim(1), hot(500))
    assert run.status == "failed"
    assert "Aborted at operator/simulate#0" in run.error
    lab.resume(run)
    assert (done("heat"), done("cool")) == ([300, 400], [400, 300])


def test_an_undo_that_a_crash_kept_from_starting_is_due_until_it_has_started(make_lab, monkeypatch):
    lab = make_lab(escalating("after: simulate, when: 'true', do: abort-and-undo"))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("labwarden.runs.launch.undo_launch", lambda *_: 1 / 0)
        rig.run(lab, hot(300), sim(1))
    assert (len(lab.due()), done("cool")) == (1, [])
    assert [report["status"] for report in lab.resume_all()] == ["failed"]
    lab.reindex()
    assert (lab.due(), done("cool")) == ([], [300])


def test_stop_halts_a_run_in_another_process_and_new_ones_until_it_is_lifted(make_lab, cli):
    lab = make_lab(ANYTHING)
    process = cli.start(*rig.command(["furnace", {"name": "go"}], ["look"]))
    until(lambda: done("furnace"), 120)
    assert cli("stop", "--reason", "gas leak").code == 0
    Path("go").touch()
    assert '"paused"' in process.communicate()[0]
    assert "stopped the lab (gas leak)" in rig.run(lab, "look").error
    assert (lab.resume_all(), done("look"), done("emptied")) == ([], [], ["go"])
    lab.lift_stop()
    assert [report["status"] for report in lab.resume_all()] == ["completed"] * 2


def test_an_approval_does_not_outrank_a_stop(lab):
    run = rig.run(lab, hot(400))
    lab.approve(run.waiting)
    lab.stop()
    assert (lab.resume(run).status, done()) == ("paused", [])
