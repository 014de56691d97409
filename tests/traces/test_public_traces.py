"""Real traces from public sets, checked against counts taken straight from their JSON."""

import json
import re
from pathlib import Path

import pytest

from labwarden.locate import locate
from labwarden.traces import read_labels, read_traces
from labwarden.traces.model import count_messages

FOLDER = Path(__file__).parents[3] / "shared" / "traces"
pytestmark = pytest.mark.skipif(not FOLDER.is_dir(), reason="the public traces are not beside this clone")


def each(pattern):
    paths = sorted(FOLDER.glob(pattern))
    assert paths
    return [(json.loads(path.read_bytes()), read_traces([path]).traces, path) for path in paths]


def test_who_and_when():
    for raw, (trace,), path in each("who-and-when/*/*.json"):
        speakers = [message.get("name", message["role"]).split(" (")[0] for message in raw["history"]]
        assert [step.agent for step in trace.steps] == speakers
        assert (trace.name, trace.outcome) == (path.stem, "fail")
        assert read_labels([trace])[0][trace.name].step == int(raw["mistake_step"])


@pytest.mark.parametrize("pattern", ["tau-bench/*.json", "agentrx/*-runs.json", "agentrx/*-failed.json"])
def test_tau_bench(pattern):
    ((raw, traces, _),) = each(pattern)
    for run, trace in zip(raw, traces, strict=True):
        tools = [call["function"]["name"] for message in run["traj"] for call in message.get("tool_calls") or []]
        errors = sum(message["role"] == "tool" and message["content"].startswith("Error") for message in run["traj"])
        calls = [step for step in trace.steps if step.kind == "call"]
        assert [step.action for step in calls] == tools
        assert sum(bool(step.error) for step in calls) == errors
        assert (count_messages(trace.steps), trace.outcome == "pass") == (
            len(run["traj"]),
            run["reward"] == 1,
        )


def test_every_agentrx_label_finds_its_run():
    traces = read_traces([FOLDER / "agentrx/tau-retail-failed.json"]).traces
    labels, notes = read_labels(traces, FOLDER / "agentrx/tau-retail-labels.json")
    assert (len(labels), labels["task-2-trial-2"].step, notes) == (29, 6, [])


def test_swe_agent():
    for raw, (trace,), _ in each("swe-agent/*.traj"):
        assert [step.action for step in trace.steps] == [turn["action"].split()[0] for turn in raw["trajectory"]]


def test_hyperagent():
    for raw, (trace,), _ in each("hyperagent/*.json"):
        records = [line.split(" - INFO - ")[1] for line in raw["trajectory"] if line.startswith("HyperAgent_")]
        speakers = [re.split("'s|->", record)[0] for record in records if not record.startswith("Initialized")]
        assert [step.agent for step in trace.steps] == speakers
        assert "open_file" in {step.action for step in trace.steps}


def test_flat_spans():
    ((_, traces, _),) = each("llmmas-otel/*.json")
    assert [[step.agent for step in trace.steps] for trace in traces] == [["Planner"] * 3 + ["Coder"] * 2] * 30


def test_otlp_from_five_frameworks():
    for _, (trace,), path in each("otlp/*.json"):
        assert [step.agent for step in trace.steps if step.kind == "agent"] == ["planner", "simulator"], path
        assert {step.agent for step in trace.steps} == {"planner", "simulator"}
        (call,) = [step for step in trace.steps if step.action == "run_dft"]
        recorded = (None, None) if "autogen_native" in path.name else ({"system": "CO@Pt(111)"}, -1.23)
        assert (call.agent, call.args, call.result) == ("simulator", *recorded)
        assert read_traces([path.with_suffix(".pb")]).traces[0].steps == trace.steps


def test_the_whole_folder_reads_with_a_name_for_each_run():
    assert len({trace.name for trace in read_traces([FOLDER]).traces}) == 101 + 229 + 2 + 4 + 30 + 16


def test_a_suspects_counts_in_tau_bench_are_the_files():
    ((raw, traces, _),) = each("tau-bench/*.json")
    cause = locate(traces).suspects[0]
    calls = [{call["function"]["name"] for m in run["traj"] for call in m.get("tool_calls") or []} for run in raw]
    tasks = {run["task_id"] for run, names in zip(raw, calls, strict=True) if cause.action in names}
    passes = [
        (run["task_id"], cause.action not in names) for run, names in zip(raw, calls, strict=True) if run["reward"]
    ]
    comparable = [lacks for task, lacks in passes if task in tasks]
    assert (cause.condition.value, cause.passes, cause.passed) == (0, sum(comparable), len(comparable))
    assert (cause.overall["passes"], cause.overall["passed"]) == (sum(lacks for _, lacks in passes), len(passes))
