import importlib.util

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


def test_in_a_terminal_it_asks_and_ends_with_a_table_and_a_verified_ledger(terminal, lab):
    demo = terminal("demo")
    demo.reply("Approve? [y/n]", "perhaps\n")
    assert casts(lab, lab.runs()[0])[0]["status"] == "waiting"
    demo.reply("Approve? [y/n]", "y\n")
    assert demo.finish() == 0
    assert "210/210" in demo.text
    assert "formation energy (eV/atom)" in demo.text
    assert "Ledger verified" in demo.text
    assert casts(lab, lab.runs()[0])[0]["status"] == "ok"


def test_leaving_the_prompt_approves_nothing(terminal, lab):
    demo = terminal("demo")
    demo.reply("Approve? [y/n]", "\x04")
    assert demo.finish() == 0
    assert f"resume {lab.runs()[0].id}" in demo.text
    assert len(lab.inbox()) == 1


def test_an_unknown_demo_is_refused_with_the_nearest_name(cli, lab):
    ended = cli("demo", "scren")
    assert (ended.code, lab.exists) == (2, False)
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
