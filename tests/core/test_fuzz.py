"""Whatever our parsers are given, they give a result or an error of ours, and never a traceback."""

import datetime
import decimal
import json
from pathlib import Path

import numpy as np
import pytest
from mutation import reshaped, splintered

import labwarden as lw
from labwarden.locate import locate
from labwarden.traces import read_traces
from labwarden.trust.contract_file import load_contract
from labwarden.values import units
from labwarden.values.decoding import decode, plain
from labwarden.values.encoding import encode

pytestmark = pytest.mark.sqlite_only


def survives(read, inputs):
    outcomes = set()
    for given in inputs:
        try:
            read(given)
            outcomes.add("result")
        except lw.Error as error:
            assert str(error)
            outcomes.add("error")
        except Exception as error:
            error.add_note(f"The input was {given!r:.3000}")
            raise
    assert "error" in outcomes


def saved(name, data):
    Path(name).write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    return name


def test_stored_values():
    moment = datetime.datetime(2026, 1, 1, tzinfo=datetime.UTC)
    values = [np.eye(2), np.float32(1), 10**30, float("nan"), (1, b"x"), {1: {2}}, 1j, decimal.Decimal(1), moment]
    values += [moment - moment, units.registry().Quantity(1, "K"), lw.File(__file__), lw.Source("file:///a", "b")]
    sample = [*encode(values), {"$": "object", "class": "a:B", "v": {"x": 1}}, {"$": "enum", "class": "a:B", "v": 1}]
    survives(decode, reshaped(sample))
    survives(plain, reshaped(sample))


CONTRACT = {
    "version": 1,
    "budget": {"gpu_hours": 10},
    "agents": {"operator": {"autonomy": "auto", "tools": ["heat"], "check_in_every": 5, "delegates": ["critic"]}},
    "tools": {
        "heat": {
            "limits": {"temperature": ["300 K", 500]},
            "values": {"gas": ["Ar"]},
            "uris": {"target": ["https://data.example/runs"]},
            "windows": ["Mon-Fri 08:00-18:00", "2026-10-20T06:00/2026-10-21T06:00"],
            "rate": "3 per 2 h",
            "expire_after": "12 h",
        }
    },
    "escalate": [{"after": "heat", "when": "result.x > 1", "do": "pause"}],
    "knobs": {"exploration": [0, 1]},
    "timezone": "Europe/Berlin",
}


def test_contracts():
    import yaml

    for inputs in (reshaped(CONTRACT), splintered(yaml.dump(CONTRACT).encode())):
        survives(lambda data: load_contract(saved("contract.yaml", data)), inputs)


def span(number, parent, **attributes):
    return {
        "traceId": "ab" * 16,
        "spanId": f"{number:016x}",
        "parentSpanId": f"{parent:016x}" if parent else "",
        "name": "step",
        "startTimeUnixNano": str(number),
        "endTimeUnixNano": str(number + 1),
        "status": {"code": 2, "message": "failed"},
        "attributes": [
            {"key": f"gen_ai.{key.replace('__', '.')}", "value": {"stringValue": value}}
            for key, value in attributes.items()
        ],
    }


CALL = {"id": "1", "type": "function", "function": {"name": "dft", "arguments": '{"cutoff": 300}'}}
CHAT = [
    {"role": "user", "content": [{"type": "text", "text": "Relax it."}]},
    {"role": "assistant", "content": None, "tool_calls": [CALL]},
    {"role": "tool", "tool_call_id": "1", "name": "dft", "content": "Error: no convergence"},
]
SPANS = [
    span(1, 0, operation__name="invoke_agent", agent__name="planner"),
    span(2, 1, operation__name="execute_tool", tool__name="dft", tool__call__arguments='{"cutoff": 300}'),
    span(
        3,
        1,
        operation__name="chat",
        output__messages='[{"role": "assistant", "parts": [{"type": "text", "content": "x"}]}]',
    ),
]
ROW = {
    "run": "a",
    "outcome": "fail",
    "agent": "planner",
    "action": "dft",
    "args": {"cutoff": "300 eV"},
    "result": {"e": 1},
}
TRACES = {
    "plain": [ROW, ROW | {"run": "b", "outcome": "pass", "task": "t", "content": "fine"}],
    "chat": [{"messages": CHAT, "outcome": "fail"}],
    "tau-bench": [{"task_id": 1, "trial": 0, "reward": 0.0, "traj": CHAT, "info": {}}],
    "who-and-when": {
        "question": "Why?",
        "is_correct": False,
        "history": [{"name": "a", "role": "user", "content": "x"}],
    },
    "swe-agent": {
        "trajectory": [{"action": "ls", "observation": "a", "thought": "b"}],
        "info": {"exit_status": "submitted"},
    },
    "otlp": {"resourceSpans": [{"scopeSpans": [{"spans": SPANS}]}]},
}


def diagnose(name):
    return lambda data: json.dumps(locate(read_traces([saved(name, data)]).traces).to_json(), allow_nan=False)


@pytest.mark.parametrize("kind", TRACES)
def test_traces_in_json(kind):
    assert read_traces([saved("trace.json", TRACES[kind])]).traces
    survives(diagnose("trace.json"), reshaped(TRACES[kind]))
    survives(diagnose("trace.json"), splintered(json.dumps(TRACES[kind]).encode()))


def test_traces_in_csv():
    table = b"run,outcome,agent,action,args.cutoff\n1,fail,planner,dft,300 eV\n"
    table += b"1,fail,critic,check,\n2,pass,planner,dft,520 eV\n"
    survives(diagnose("trace.csv"), splintered(table))
