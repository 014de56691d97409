"""What the methods, the commands and the exports say of one run."""

import csv
import datetime
import json
from pathlib import Path

import pytest
from account import plant
from waiting import until

from labwarden.account.changes import Change, as_it_ran


def exported(lab, run):
    with lab.export(run, format="csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def test_denied_refused_expired_and_failed_are_distinct_everywhere(lab, shift, cli):
    run = shift("ok", "fail", "too big", "heat", "vent")
    lab.deny(run.requests)
    lab.resume(run)
    expected = {"ok": 1, "failed": 1, "refused": 1, "denied": 1, "expired": 1}
    assert (run.summary()["outcomes"], run.summary()["failed_calls"]) == (expected, 1)
    assert sorted(row["outcome"] for row in exported(lab, run)) == sorted(expected)
    said = "1 failed, 1 refused, 1 denied, 1 expired"
    assert said in cli("runs").out and said in lab.export(run, format="html").read_text()
    assert all(f" {outcome} " in cli("log", run.id).out for outcome in expected)
    activities = json.loads(lab.export(run, format="prov").read_text())["activity"].values()
    assert sorted(one["lw:outcome"] for one in activities if "lw:outcome" in one) == sorted(expected)
    assert lab.metrics()["call_failures"]["count"] == 1
    assert sorted(call["status"] for call in run.calls()) == ["failed", "ok", "refused", "refused", "refused"]


def test_denials_are_given_no_cause(lab):
    run = lab.run(plant.series, {"temperatures": [300 + 10 * n for n in range(16)]})
    lab.deny(run.requests[11:])
    lab.approve(run.requests)
    lab.resume(run)
    found = lab.locate(run, by="batch")
    assert (found.passed, found.failed, found.suspects) == (11, 0, [])
    assert "5 of 16 were denied" in found.notes[0]
    morning = lab.morning()
    assert morning.verdict == "11 of 16 candidates succeeded and 5 were denied; the run completed."
    assert morning.campaigns[0].to_diagnose is None


def test_a_run_that_ends_on_a_denial_was_denied(lab, shift, cli):
    run = shift("heat", strict=True)
    lab.deny(run.requests)
    assert cli("resume", run.id).out.startswith(f"Run {run.id} denied (1 calls, 1 denied).")
    assert (run.status, run.state) == ("failed", "denied")
    assert lab.locate(run).verdict == "Nothing failed, so there is no cause to look for."


def test_an_edited_call_shows_what_ran(lab, cli):
    run = lab.run(plant.series, {"temperatures": [400, 500]})
    lab.approve(run.requests[1], edit={"temperature": "450 K"})
    lab.approve(run.requests)
    plain, edited = sorted(lab.resume(run).calls(), key=lambda call: call["path"])
    assert (plain["label"], plain["marks"], edited["label"], edited["marks"]) == (
        "Ni 400 K",
        [],
        "Ni 450 K",
        ["edited"],
    )
    assert edited["changed"] == {"temperature": {"was": 500, "now": 450, "by": "person", "unit": "K"}}
    assert [one.name for one in lab.morning().campaigns[0].candidates] == ["Ni 400 K", "Ni 450 K"]
    assert "500" not in cli("log", run.id).out
    assert [(row["label"], row["edited"]) for row in exported(lab, run) if "450" in row["label"]] == [
        ("Ni 450 K", "true")
    ]

    reused = lab.fork(run, seed=1).calls()
    assert {(call["label"], *call["marks"]) for call in reused} == {
        ("Ni 400 K", "reused"),
        ("Ni 450 K", "edited", "reused"),
    }
    changed = {(call["label"], *call["marks"]) for call in lab.fork(run, set={"heat.temperature": 350}).calls()}
    assert changed == {("Ni 350 K", "rehearsed", "set")}


@pytest.mark.parametrize(
    ("label", "change", "shown"),
    [
        ("Ni5 500K", Change(500.0, 450.0, "person", "K"), "Ni5 450K"),
        ("1500 K", Change(500.0, 450.0, "person", "K"), "1500 K"),
        ("Al14Mg2 fcc", Change(2, 60, "fork", None), "Al14Mg2 fcc"),
        ("sample 5", Change(5, 2, "person", None), "x=2 (asked as sample 5)"),
        ("500 K to 500 K", Change(500, 450, "person", "K"), "x=450 (asked as 500 K to 500 K)"),
        ("on silica", Change("silica", "alumina", "preference", None), "x=alumina (asked as on silica)"),
    ],
)
def test_a_label_is_corrected_only_where_that_is_certain(label, change, shown):
    assert as_it_ran(label, {"x": change}) == shown


def test_a_forks_csv_has_every_mark_and_its_messages(lab):
    run = lab.run(plant.series, {"temperatures": [400]})
    lab.approve(run.requests)
    lab.resume(run)
    forks = lab.fork(run, results={"series/send#0": "go"}), lab.fork(run, input={"temperatures": [410]})
    columns = ("kind", "outcome", "reused", "edited")
    assert [[" ".join(row[name] for name in columns) for row in exported(lab, fork)] for fork in forks] == [
        ["message ok false true", "tool ok true false"],
        ["message ok true false", "tool rehearsed false false"],
    ]


def test_an_undone_call_is_marked_and_linked_both_ways(lab, shift):
    run = shift("valve", "ok")
    assert run._outline().can_undo
    undo = lab.undo(run)
    valve = next(call for call in run.calls() if call["tool"] == "open_valve")
    assert (valve["marks"], valve["undone_by"]) == (["undone"], undo.id)
    assert (undo.calls()[0]["undoes"], undo.summary()["undo_of"], undo.state) == (valve["path"], run.id, "completed")
    assert not run._outline().can_undo
    assert {row["undone_by"] for row in exported(lab, run)} == {"", undo.id}


def test_an_undo_whose_function_raises_has_failed(lab, shift, cli):
    run = shift("jam")
    undo = lab.undo(run)
    assert (undo.state, run.calls()[0]["marks"], run._outline().can_undo) == ("failed", [], True)
    assert cli("status", undo.id).out.startswith(f"{undo.id} failed")
    assert f"The undo of run {run.id} failed." in [concern.text for concern in lab.morning().concerns]


def test_a_decided_run_is_ready_and_says_how_to_go_on(lab, shift, cli):
    run = shift("heat", "heat")
    assert (run.state, run.summary()["waits_for"]) == ("waiting", "2 requests wait for a person.")
    lab.approve(run.requests[0])
    lab.deny(run.requests)
    assert (run.status, run.state, run.summary()["outcomes"]) == ("waiting", "ready", {"queued": 1, "denied": 1})
    assert f"To go on: labwarden resume {run.id}" in cli("status", run.id).out


def test_a_run_that_waits_for_its_window_waits_for_no_person(lab, shift):
    opens = datetime.datetime.now(datetime.UTC) + datetime.timedelta(days=2)
    window = f"{opens:%Y-%m-%dT%H:%M}/{opens + datetime.timedelta(days=1):%Y-%m-%dT%H:%M}"
    run = shift("heat", narrow={"tools": {"heat": {"windows": [window]}}})
    lab.approve(run.requests)
    summary = lab.resume(run).summary()
    assert (summary["state"], summary["outcomes"], summary["resumable"]) == ("queued", {"queued": 1}, False)
    assert f"opens at {opens:%Y-%m-%d}" in summary["waits_for"]


def test_a_run_that_has_not_started_is_queued(shift):
    assert shift("ok", detach=True).state == "queued"


def test_a_slow_call_with_no_cost_shows_as_running_and_after_a_kill_as_interrupted(lab, cli):
    target = f"{plant.__file__}:shift"
    process = cli.start("run", target, "--input", '{"steps": ["grind"]}')
    until(lambda: lab.runs() and lab.runs()[0].calls())
    (run,) = lab.runs()
    assert (run.state, run.summary()["outcomes"]) == ("running", {"running": 1})
    assert [call["path"] for call in run.progress()["running"]] == ["shift/grind#0"]
    process.kill()
    process.wait()
    assert (run.status, run.state, run.summary()["outcomes"]) == ("running", "interrupted", {"interrupted": 1})
    assert [concern.resumable for concern in lab.morning().concerns] == [True]
    Path("done").touch()
    assert cli("resume", run.id).code == 0
    assert (run.summary()["outcomes"], lab.verify().ok) == ({"ok": 1}, True)


def test_the_budget_shown_is_the_one_that_binds(lab, shift):
    def shown(whose):
        return [(row["unit"], row["spent"], row["limit"], row["left"]) for row in lab.budget(whose)]

    alone = shift("ok", narrow={"budget": {"gpu_hours": 4, "lab_hours": 12}})
    assert shown(alone) == [("gpu_hours", 1, 4, 3), ("lab_hours", 0, 12, 12)]
    assert lab.preview(alone, seed=1).budget_left == {"gpu_hours": 4, "lab_hours": 12}
    shift("ok", "ok", campaign="shared")
    second = shift("ok", "heat", campaign="shared", narrow={"budget": {"gpu_hours": 4}})
    assert shown("shared") == [("gpu_hours", 3, 1000, 997), ("gpu_hours", 1, 4, 3)]
    lab.turn_knob(second, "budget.gpu_hours", 5, "the allocation was cut")
    assert shown(second) == [("gpu_hours", 3, 5, 2)]


def test_a_request_that_a_repair_has_overtaken_is_out_of_date(lab, cli):
    run = lab.run(plant.best_of)
    lab.fork(run, results={"best_of/compute#0": {"energy": 9}})
    assert run.requests[0].outdated is None  # that fork only tried something out
    fork = lab.fork(run, failed=True, set={"compute.steps": 60})
    assert run.requests[0].outdated == f"Fork {fork.id} has since come to temperature=402 instead."
    assert lab.request(run.waiting[0]).outdated and "out of date" in cli("inbox").out
    live = lab.fork(fork, live=True)
    assert [(one.run, bool(one.outdated)) for one in lab.morning().requests] == [(live.id, False), (run.id, True)]
    lab.cancel(live)
    assert fork.id in run.requests[0].outdated
