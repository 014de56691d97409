import importlib.util
import re

import httpx
import pytest

import labwarden as lw
from labwarden.campaigns import find_campaign


def casts(lab, run):
    return [call for call in lab.log(run) if call["tool"] == "cast_ingot"]


def test_with_no_terminal_the_printed_commands_finish_the_run(cli, lab, paste):
    demo = cli("demo")
    assert demo.code == 0
    (run,) = lab.runs()
    assert run.status == "waiting"
    assert [call["status"] for call in casts(lab, run)] == ["waiting"]

    pasted = paste(demo.out)
    assert pasted.returncode == 0, pasted.stderr
    assert run.status == "completed"
    assert run.result["screened"] == 210
    assert run.result["ingot"]["melted"]
    assert lab.verify().ok


def test_in_a_terminal_it_serves_morning_and_then_casts_the_forks_own_best(terminal, lab):
    demo = terminal("demo")
    demo.reply("Ctrl-C leaves.", "")
    link = re.search(r"http://127\S+", demo.text)[0]
    assert "Fix and re-run these" in httpx.get(link, follow_redirects=True, trust_env=False, timeout=120).text
    demo.reply("", "\n")
    demo.reply("Approve? [yes/no]", "perhaps\n")
    first, fork, live = lab.runs()
    assert casts(lab, live)[0]["status"] == "waiting"
    demo.reply("Approve? [yes/no]", "y\n")
    assert demo.finish() == 0
    assert "210/210" in demo.text
    assert "formation energy (eV/atom)" in demo.text
    assert all(said in demo.text for said in ("max_steps <", "Export verified", "Ledger verified", " console "))
    stale, rehearsed, cast = (casts(lab, run)[0] for run in (first, fork, live))
    assert [call["outcome"] for call in (stale, rehearsed, cast)] == ["cancelled", "rehearsed", "ok"]
    assert stale["args"]["formula"] != cast["args"]["formula"] == live.result["best"][0]["formula"]


def test_leaving_the_prompt_approves_nothing(terminal, lab):
    demo = terminal("demo")
    demo.reply("Ctrl-C leaves.", "\x04")
    assert demo.finish() == 0
    (run,) = lab.runs()
    assert f"resume {run.id}" in demo.text
    assert len(lab.inbox()) == 1
    again = terminal("demo", "--resume", run.id)
    again.reply("Approve? [yes/no]", "\x04")
    assert again.finish() == 0
    assert [request.run for request in lab.inbox()] == [lab.runs()[-1].id] != [run.id]


def test_an_unknown_demo_is_refused_with_the_nearest_name(cli, lab):
    ended = cli("demo", "scren")
    assert (ended.code, lab.store.exists) == (2, False)
    assert "Did you mean 'screen'?" in ended.err


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(lw.BadInput, match="`science` extra"):
        find_campaign("screen")


def test_the_starter_lab_runs_as_init_says(cli, lab):
    words = cli("init", "mine", "--json").json["next"].split()[1:]
    started = cli(*words, "--json")
    assert started.code == 3
    lab.approve(started.json["waiting"])
    result = cli("resume", started.json["run"], "--json").json["result"]
    yields = [call["result"]["yield"] for call in lab.log(started.json["run"]) if call["tool"] == "simulate"]
    assert result["yield"] == max(yields) > max(yields[0], yields[-1])


def test_init_overwrites_nothing(cli, write, tmp_path):
    mine = write("contract.yaml", "mine")
    ended = cli("init")
    assert (ended.code, mine.read_text()) == (2, "mine")
    assert not (tmp_path / "lab.py").exists()


def test_the_whole_story_locates_the_cause_repairs_only_the_failures_and_exports(cli, lab):
    waiting = cli("demo", "--json").json
    lab.approve(waiting["waiting"])
    ended = cli("demo", "--resume", waiting["run"], "--json")
    told, failed = ended.json, ended.json["result"]["failed"]
    assert (ended.code, told["cause"]["field"]) == (0, "args.max_steps")
    assert told["preview_cost"] == {"gpu_hours": 5 * failed}
    assert (told["fork"]["executed"], told["fork"]["reused"], told["fork"]["rehearsed"]) == (failed, 210 - failed, 1)
    assert 30 < failed <= 60
    assert told["fork"]["result"]["failed"] == 0
    assert told["fork"]["result"]["best"][0]["formation_energy"] < told["result"]["best"][0]["formation_energy"]
    assert cli("verify", told["export"], "--json").json["ok"]


def test_the_reactor_needs_a_mended_plan_and_two_people_and_sends_a_canary_first(terminal, lab):
    demo = terminal("demo", "reactor")
    demo.reply("Approve? [yes/no]", "y\n")
    assert "temperature 600 K is above the limit of 500 K" in demo.text
    assert "There is no control" in demo.text
    demo.reply("Approve all 6? [yes/no]", "y\n")
    demo.reply("colleague too? [yes/no]", "y\n")
    assert demo.finish() == 0
    calls = lab.log(lab.runs()[0])
    assert [len(call["approved_by"]) for call in calls] == [2] * 6
    assert (calls[0]["label"], max(call["args"]["temperature"] for call in calls)) == ("bare support 500 K", 500)
    assert calls[0]["result"]["equilibrium"] == pytest.approx(13.5, abs=0.1)
    assert len(lab.people.list()) == 1
    kinds = [r.kind for r in lab._store.read(lab.runs()[0].id) if r.kind == "intent" or "intent" in r.data]
    assert kinds[:3] == ["intent", "result", "intent"]


def test_with_no_terminal_two_people_can_approve_by_pasting(cli, lab, paste):
    run = cli("demo", "reactor", "--json").json
    lab.approve(run["waiting"])
    paste(cli("demo", "reactor", "--resume", run["run"]).out)
    assert [call["status"] for call in lab.log(run["run"])] == ["ok"] * 6


def test_adsorption_asks_falls_back_and_lists_every_subtask(cli, lab, paste):
    assert paste(cli("demo", "adsorption").out).returncode == 0
    result = lab.runs()[0].result
    assert [(task["provider"], task["status"]) for task in result["subtasks"]] == [
        ("cluster", "completed"),
        ("vendor", "failed"),
        ("workstation", "completed (fallback)"),
    ]
    carbon_monoxide, _, oxygen = (task["energy"] for task in result["subtasks"])
    assert carbon_monoxide == pytest.approx(-0.36, abs=0.02)
    assert result["delta_e"] == pytest.approx(carbon_monoxide + oxygen / 2, abs=1e-3)


def test_the_whole_team_searches_under_the_four_nudges(terminal, lab):
    demo = terminal("demo", "alloys")
    demo.reply("Approve? [yes/no]", "y\n")
    assert demo.finish() == 0
    assert "67% to Mg/Al: 600 gpu_hours" in demo.text
    (run,) = lab.runs()
    agents = {note["agent"] for (_, kind), note in run._journal.notes.items() if kind == "agent"}
    assert agents >= {"scout", "planner", "critic", "operator", "analyst", "archivist"}
    assert (run.result["evaluated"], run.result["best"][0]["formation_energy"] < 0) == (40, True)
    assert lab.board.list("alloys")
