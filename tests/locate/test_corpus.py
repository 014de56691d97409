"""`corpus`: each fault is at its labelled step, and only the labels say so."""

import json
from pathlib import Path
from typing import Annotated, Literal

import pytest

import labwarden as lw
from labwarden.debug.confirm.probe import Probe
from labwarden.debug.corpus.faults import FAULTS
from labwarden.define.caller import active_scope
from labwarden.traces import read_labels, read_traces

poured = []


@lw.tool(effect="read")
async def recipe(book: Literal["new", "old"]) -> dict:
    return {"temperature": 450 if book == "new" else 300, "steps": [1, 2, 3, 4]}


@lw.tool(effect="sandboxed")
async def check_seal() -> dict:
    return {"tight": True}


@lw.tool(effect="sandboxed", cost={"gpu_hours": 1})
async def bake(temperature: Annotated[float, lw.Unit("K")]) -> dict:
    return {"done": 400 < temperature < 600}


@lw.tool(effect="irreversible", rehearse=lambda: "poured")
def pour() -> str:
    poured.append(1)
    return "poured"


@lw.agent
async def baking():
    found = await recipe("new")
    await check_seal()
    assert (await bake(found["temperature"]))["done"]
    await pour()


@lw.agent
async def broken():
    raise RuntimeError("it never works")


@pytest.mark.parametrize("kind", ["wrong_unit", "bad_parameter", "partial_result", "schema_drift", "wrong_source"])
def test_the_label_names_the_first_step_that_differs_from_a_clean_run(lab, kind):
    corpus = lab.corpus(baking, runs=12, faults=[kind])
    clean = next(one.trace for one in corpus.specimens if not one.faults)
    faulty = [one for one in corpus.specimens if one.faults]
    assert (clean.outcome, len(faulty) > 3) == ("pass", True)
    for one in faulty:
        differing = (ours.index for ours, theirs in zip(one.trace.steps, clean.steps, strict=False) if ours != theirs)
        assert one.faults[0] == (kind, next(differing))


def test_a_skipped_check_leaves_no_step_and_may_do_no_harm(lab):
    skipped = [one for one in lab.corpus(baking, runs=8, faults=["skipped_check"]).specimens if one.faults]
    assert {(one.trace.steps[one.faults[0][1]].action, one.trace.outcome) for one in skipped} == {("bake", "pass")}
    assert all(step.action != "check_seal" for one in skipped for step in one.trace.steps)


def test_a_seed_gives_the_same_files_and_touches_no_lab_or_world(lab):
    made = [lab.corpus(baking, runs=20, seed=seed, output=name) for seed, name in ((1, "a"), (1, "b"), (2, "c"))]
    texts = [[file.read_text() for file in corpus.files] for corpus in made]
    assert texts[0] == texts[1] != texts[2]
    assert (poured, lab.store.exists) == ([], False)
    assert "no place for loop" in made[0].notes[0]
    assert read_labels(read_traces(["a/traces.jsonl"]).traces, Path("a/labels.jsonl"))[0] == made[0].labels != {}


def test_a_budget_caps_all_the_runs(make_lab):
    lab = make_lab("budget: {gpu_hours: 14}\nagents: {baking: {tools: [recipe, check_seal, bake, pour]}}")
    corpus = lab.corpus(baking, runs=10, faults=["wrong_unit"])
    assert (len(corpus.specimens), "6 runs" in corpus.notes[0]) == (4, True)


@pytest.mark.parametrize(
    ("agent", "options", "words"),
    [
        (baking, {"faults": ["lop"]}, "loop"),
        (baking, {"faults": ["loop"]}, "no effect"),
        (baking, {"runs": 0}, "whole number"),
        (baking, {"recur": 0}, "Add --confirm"),
        (baking, {"recur": 2, "confirm": True}, "from 0 to 1"),
        (broken, {}, "it never works"),
        (None, {"frameworks": ["langraph"]}, "langgraph"),
        (baking, {"output": "."}, "never overwritten"),
    ],
)
def test_bad_input_is_refused(lab, write, agent, options, words):
    write("labels.jsonl", "mine")
    with pytest.raises(lw.BadInput, match=words):
        lab.corpus(agent, **options)


@pytest.mark.parametrize(("recur", "verdict"), [(1, "repaired"), (0, "transient")])
def test_confirm_meets_faults_that_recur_or_do_not(lab, recur, verdict):
    corpus = lab.corpus(baking, runs=30, faults=["schema_drift"], confirm=True, recur=recur)
    # A repaired fork may go on to a second fault, which its parent never came to.
    verdicts = [search.verdict for search in corpus._confirmed.searches if search.verdict != "not found"]
    assert (set(verdicts), len(verdicts) > 0.9 * len(corpus.labels)) == ({verdict}, True)
    assert next(row.top[0] for row in corpus.evaluation.steps if row.method == "locate --confirm") == 100


def test_a_fork_shows_no_more_of_a_skipped_check_than_its_parent(lab, monkeypatch):
    @lw.agent
    async def doubting():
        await recipe("new")
        await check_seal()
        await bake(450)
        assert not any(entry.get("skipped") for entry in active_scope.get().session.journal.results.values())

    seen, attempt = [], Probe.attempt

    async def watched(probe, trial, share=1.0):
        seen.append(await attempt(probe, trial, share))
        return seen[-1]

    monkeypatch.setattr(Probe, "attempt", watched)
    lab.corpus(doubting, runs=3, faults=["skipped_check"], confirm=True)
    assert {tuple(step.action for step in one.case.steps) for one in seen} == {("invoke", "recipe", "bake", "return")}


def test_the_shipped_tasks_run_on_every_framework_and_give_nothing_away(cli):
    pytest.importorskip("langchain")
    summary = cli("corpus", "--runs", 4, "--json").json
    assert (summary["runs"], min(summary["runs_by_number_of_faults"]) > 0) == (36, True)
    text = Path("corpus/traces.jsonl").read_text()
    assert not any(word in text for word in (*FAULTS, "fault", "inject", "skipped", '"path"'))
    truth = [json.loads(line) for line in Path("corpus/labels.jsonl").read_text().splitlines()]
    assert {(bool(row["faults"]), row["outcome"]) for row in truth} == {(False, "pass"), (True, "pass"), (True, "fail")}
    traces = read_traces(["corpus/traces.jsonl"]).traces
    assert len({(trace.task, trace.steps[0].args["framework"]) for trace in traces}) == 9
    assert len({tuple(step.action for step in trace.steps) for trace in traces}) > 20
    assert "BY FAULT" in cli("evaluate", "corpus/traces.jsonl", "--labels", "corpus/labels.jsonl").out


@pytest.mark.parametrize("kind", ["loop", "early_stop", "mistimed_step", "stale_result"])
def test_faults_that_need_a_model_or_a_history_are_where_their_labels_say(lab, kind):
    pytest.importorskip("pydantic_ai")
    corpus = lab.corpus("labwarden.campaigns.corpus.kinetics:kinetics", runs=8, faults=[kind])
    single = [(one.trace.steps, one.faults[0][1]) for one in corpus.specimens if len(one.faults) == 1]
    assert single
    for steps, at in single:
        step, before = steps[at], steps[at - 1]
        earlier = [other.result for other in steps[:at] if other.action == step.action]
        assert {
            "loop": (step.action, step.args) == (before.action, before.args),
            "early_stop": step.action == "report",
            "mistimed_step": step.action in ("empty_reactor", "replace_thermocouple", "search_literature"),
            "stale_result": step.kind == "call" and earlier[-1:] in ([], [step.result]),
        }[kind]
