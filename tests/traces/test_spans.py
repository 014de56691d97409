import json

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from labwarden.errors import BadInput
from labwarden.traces import read_traces


def span(number, parent, operation, name="", error=None, **attributes):
    attributes = {key.replace("__", "."): value for key, value in attributes.items()}
    attributes["gen_ai.operation.name"] = operation
    attributes["gen_ai.tool.name" if operation == "execute_tool" else "gen_ai.agent.name"] = name
    return {
        "name": f"{operation} {name}",
        "trace_id": "ab" * 16,
        "span_id": f"{number:016x}",
        "parent_span_id": f"{parent:016x}" if parent else None,
        "start_time_unix_nano": number,
        "attributes": attributes,
        "status": {"status_code": "StatusCode.ERROR", "description": error} if error else {},
    }


def read(tmp_path, spans, **options):
    (tmp_path / "run.json").write_text(json.dumps({"spans": spans}))
    return read_traces([tmp_path / "run.json"], **options).traces


def message(*parts):
    return json.dumps([{"role": "assistant", "parts": list(parts)}])


ASKS = message({"type": "tool_call", "id": "c1", "name": "weigh", "arguments": {"n": 1}})
CONVERSATION = [
    span(1, 0, "invoke_agent", "clerk", gen_ai__usage__input_tokens=300, gen_ai__usage__output_tokens=30),
    span(
        2,
        1,
        "chat",
        gen_ai__output__messages=ASKS,
        gen_ai__usage__total_tokens=110,
        gen_ai__usage__input_tokens=100,
        gen_ai__usage__output_tokens=10,
        gen_ai__usage__cache_read__input_tokens=80,
    ),
    span(
        4,
        1,
        "chat",
        gen_ai__usage__input_tokens=200,
        gen_ai__usage__output_tokens=20,
        gen_ai__usage__reasoning__output_tokens=15,
        gen_ai__input__messages=message(
            *json.loads(ASKS)[0]["parts"], {"type": "tool_call_response", "id": "c1", "response": "3"}
        ),
    ),
]


@pytest.mark.parametrize("own_span", [[], [span(3, 1, "execute_tool", "weigh", gen_ai__tool__call__result="3")]])
def test_tool_calls_inside_message_parts_are_tool_calls_and_count_once(tmp_path, own_span):
    (trace,) = read(tmp_path, CONVERSATION + own_span)
    calls = [(step.agent, step.action, step.args, step.result) for step in trace.steps if step.kind == "call"]
    assert calls == [("clerk", "weigh", {"n": 1}, 3)]


def test_tokens_count_once_across_totals_breakdowns_and_parents(tmp_path):
    assert read(tmp_path, CONVERSATION)[0].tokens == 330


def test_otlp_json_and_protobuf_read_alike(tmp_path):
    def export(trace_id, ids):
        spans = [
            {
                "traceId": trace_id,
                "spanId": ids[at],
                "parentSpanId": ids[0] if at else "",
                "name": name,
                "startTimeUnixNano": str(at),
                "status": {"code": 2, "message": "Timeout"},
                "attributes": [{"key": "openinference.span.kind", "value": {"stringValue": kind}}],
            }
            for at, (name, kind) in enumerate([("clerk", "AGENT"), ("weigh", "TOOL")])
        ]
        return {"resourceSpans": [{"scopeSpans": [{"spans": spans}]}]}

    (tmp_path / "run.json").write_text(json.dumps(export("00" * 15 + "01", ["00" * 7 + "01", "00" * 7 + "02"])))
    packed = ParseDict(export("A" * 20 + "AQ==", ["AAAAAAAAAAE=", "AAAAAAAAAAI="]), TracesData()).SerializeToString()
    (tmp_path / "run.pb").write_bytes(packed)
    text, binary = read_traces([tmp_path]).traces
    assert text.steps == binary.steps
    assert (text.outcome, text.steps[1].path, text.steps[1].error) == ("fail", "clerk#0/weigh#0", "Timeout")
    first, second = (TracesData.FromString(packed) for _ in range(2))
    del first.resource_spans[0].scope_spans[0].spans[1], second.resource_spans[0].scope_spans[0].spans[0]
    from_collector = b"".join(part.ByteSize().to_bytes(4, "big") + part.SerializeToString() for part in (first, second))
    (tmp_path / "run.pb").write_bytes(from_collector)
    assert read_traces([tmp_path / "run.pb"]).traces[0].steps == text.steps
    for whole in (packed, from_collector):
        (tmp_path / "run.pb").write_bytes(whole[:-9])
        with pytest.raises(BadInput, match=r"run\.pb: is cut off"):
            read_traces([tmp_path])


def test_hex_ids_match_in_either_case(tmp_path):
    child = span(11, 10, "execute_tool", "weigh") | {"parent_span_id": f"{10:016X}", "trace_id": "AB" * 16}
    (trace,) = read(tmp_path, [span(10, 0, "invoke_agent", "clerk"), child])
    assert trace.steps[1].path == "clerk#0/weigh#0"


def test_spans_that_parent_each_other_are_refused(tmp_path):
    with pytest.raises(BadInput, match="their own ancestors"):
        read(tmp_path, [span(1, 2, "chat"), span(2, 1, "chat")])


SCREEN = [
    span(1, 0, "invoke_agent", "screen"),
    *(span(number, 1, "invoke_agent", "evaluate") for number in (2, 3, 4)),
    span(5, 3, "execute_tool", "simulate", error="Diverged"),
    span(6, 2, "execute_tool", "simulate"),
    span(7, 4, "execute_tool", "simulate", error="Busy"),
    span(8, 4, "execute_tool", "simulate"),
]


def test_by_makes_a_case_of_each_call_and_a_cured_error_passes(tmp_path):
    cases = read(tmp_path, SCREEN, by="evaluate")
    assert [(case.name, case.outcome, [step.index for step in case.steps]) for case in cases] == [
        ("run/screen#0/evaluate#0", "pass", [1, 5]),
        ("run/screen#0/evaluate#1", "fail", [2, 4]),
        ("run/screen#0/evaluate#2", "pass", [3, 6, 7]),
    ]


def test_by_suggests_the_nearest_agent(tmp_path):
    with pytest.raises(BadInput, match="Did you mean 'evaluate'"):
        read(tmp_path, SCREEN, by="evalute")
