import json
from dataclasses import replace
from pathlib import Path

import pytest

import labwarden as lw
from labwarden.traces import read_traces
from labwarden.traces.sources import Kept


@pytest.fixture
def night(write):
    rows = [
        {"run": f"r{n}", "outcome": "fail" if n % 2 else "pass", "agent": "sim", "action": action, "args": args}
        for n in range(30)
        for action, args in (
            ("prepare", {"$": "blob", "gap": float("nan")}),
            ("simulate", {"cutoff": 450 - n % 2 * 99}),
        )
    ]
    return write("night.jsonl", "".join(f"{json.dumps(row)}\n" for row in rows))


def test_files_need_no_lab(lab, night):
    assert lab.locate(night).suspects[0].action == "simulate"
    assert (lab.imports(), lab.labels(), lab.store.exists) == ([], [], False)
    with pytest.raises(lw.BadInput, match="no such file, folder, run or campaign"):
        lab.locate("nigth")
    with pytest.raises(lw.BadInput, match="own runs"):
        lab.locate(night, confirm=True)


def test_a_second_import_adds_nothing(cli, lab, night):
    assert cli("import", night, "--json").json["imported"] == 30
    records = lab.verify().records
    copy = night.with_name("copy.jsonl")
    copy.write_text(night.read_text(), encoding="utf-16", newline="\r\n")
    again = cli("import", copy, "--json").json
    assert (again["imported"], again["already_there"], again["campaign"]) == (0, 30, "night")
    assert (lab.verify().ok, lab.verify().records) == (True, records)
    assert [(row["name"], row["imported"]) for row in cli("imports", "--json").json] == [
        (f"r{n}", True) for n in range(30)
    ]


def test_an_import_outlives_its_file(lab, night):
    original, verdict = read_traces([night]).traces[3], lab.locate(night).verdict
    lab.import_traces(night)
    night.unlink()
    kept = lab.trace(lab.imports()[3]["id"][:8])
    assert repr(kept) == repr(replace(original, steps=list(original.steps), id=kept.id, source=kept.source))
    assert kept.source.startswith("imported from")
    assert lab.locate("night").verdict == verdict
    with pytest.raises(lw.BadInput, match="own runs"):
        lab.locate("night", confirm=True)


def test_a_kept_name_is_never_a_file(lab, night):
    lab.import_traces(night)
    Path("night").mkdir()
    assert len(lab.locate(Kept("night")).runs) == 30
    with pytest.raises(lw.BadInput, match="no such"):
        lab.locate(Kept("night.jsonl"))


def test_a_second_import_can_bring_outcomes(lab, night, write):
    lab.import_traces(night)
    assert lab.import_traces(night, outcomes=write("o.csv", "run,outcome\nr0,fail\n"))["updated"] == 1
    assert [one.trace.outcome for one in lab.locate("night").runs[:3]] == ["fail", "fail", "pass"]


def test_peoples_labels_set_outcomes_and_score_methods(cli, lab, night):
    ids = lab.import_traces(night)["ids"]
    lab.label(ids[1], step=0)
    assert cli("label", ids[1], "--step", "1", "--reason", "too low", "--json").json["action"] == "simulate"
    lab.label(ids[3], outcome="PASS")
    assert lab.locate("night").failed == 14
    assert lab.evaluate("night").steps[0].top[0] == 100
    cli("labels", "--output", "labels.jsonl")
    assert [json.loads(line)["kind"] for line in Path("labels.jsonl").read_text().splitlines()] == ["person"] * 2
    assert lab.evaluate("night", labels="labels.jsonl").runs == 1
    assert cli("labels", "--output", "labels.jsonl").code == 2


@pytest.mark.parametrize("bad", [{}, {"outcome": "maybe"}, {"step": 2}, {"outcome": "pass", "step": 1}])
def test_a_bad_label_is_refused(lab, night, bad):
    with pytest.raises(lw.BadInput):
        lab.label(lab.import_traces(night)["ids"][0], **bad)
    assert lab.labels() == []


def test_a_sub_agents_call_is_labelled_by_path(lab):
    @lw.tool(effect="sandboxed")
    def weigh() -> int:
        return 1

    @lw.agent
    async def sample():
        await weigh()

    @lw.agent
    async def batch():
        await sample()
        await sample()

    run = lab.run(batch)
    assert lab.label(f"{run.id}/batch/sample#1", step="batch/sample#1/weigh#0")["action"] == "weigh"
    assert [one.trace.outcome for one in lab.locate(run, by="sample").runs] == ["pass", "fail"]


def test_a_models_labels_stay_apart_from_peoples(lab, night, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    ids = lab.import_traces(night)["ids"]
    lab.label(ids[1], step=1)
    lab.locate(ids[1], ids[3], judge="test")
    lab.locate(ids[1], ids[3], judge="test")
    assert [(row["run"], row["kind"]) for row in lab.labels(of="model")] == [(ids[n], "model-labelled") for n in (1, 3)]
    assert [row["kind"] for row in lab.labels()] == ["person"]
    assert lab.evaluate("night").runs == 1
