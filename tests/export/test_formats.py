"""PROV-JSON, OTLP, CSV and HTML, each read back by a library that is not ours."""

import csv
import json
import math
from html.parser import HTMLParser

import numpy
import pytest
from export.study import CONTRACT, NASTY, finished
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from prov import model as prov
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel

import labwarden as lw
from labwarden.lab.export_files import FORMATS


@pytest.fixture
def lab(make_lab):
    return make_lab(CONTRACT)


def test_prov_says_who_did_what_with_what_and_who_approved(lab):
    run = finished(lab)
    document = prov.ProvDocument.deserialize(content=lab.export(run, format="prov").read_text(), format="json")

    def pairs(kind):
        return {tuple(end.localpart for end in record.args[:2]) for record in document.get_records(kind)}

    request, relaxed = f"request%3A{lab.inbox(everything=True)[0].id}", "study/evaluate%230/relax%230"
    assert {(request, "person/ada"), (relaxed, "agent/evaluate")} <= pairs(prov.ProvAssociation)
    assert {("study/cast%230", request), ("study/cast%230", relaxed)} <= pairs(prov.ProvCommunication)
    assert ("agent/evaluate", "agent/study") in pairs(prov.ProvDelegation)
    assert (f"{relaxed}/result", relaxed) in pairs(prov.ProvGeneration)
    [cast] = document.get_record("run:study/cast%230/args")
    assert cast.get_attribute("prov:value") == {'{"energy": -1.25}'}
    declared = {record.identifier.localpart for record in document.get_records(prov.ProvElement)}
    assert {end for pair in pairs(prov.ProvRelation) for end in pair} <= declared


def spans_of(path):
    [resource] = ExportTraceServiceRequest.FromString(path.read_bytes()).resource_spans
    return list(resource.scope_spans[0].spans)


def attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


def test_otlp_is_one_tree_under_the_genai_conventions(lab):
    run = finished(lab)
    spans = spans_of(lab.export(run, output="trace.pb"))
    by_id = {span.span_id: span for span in spans}
    assert [(span.name, span.parent_span_id and by_id[span.parent_span_id].name) for span in spans] == [
        ("invoke_agent study", b""),
        *[("invoke_agent evaluate", "invoke_agent study")] * 2,
        *[("execute_tool relax", "invoke_agent evaluate")] * 2,
        ("execute_tool cast", "invoke_agent study"),
    ]
    assert all(0 < span.start_time_unix_nano <= span.end_time_unix_nano for span in spans)
    assert (spans[4].status.code, attributes(spans[4])["error.type"]) == (2, "CheckFailed")
    assert json.loads(attributes(spans[5])["gen_ai.tool.call.arguments"]) == {"energy": -1.25}
    assert attributes(spans[5].events[0])["labwarden.by"] == "ada"
    [resource] = json.loads(lab.export(run, format="otlp").read_text())["resourceSpans"]
    assert [span["spanId"] for span in resource["scopeSpans"][0]["spans"]] == [span.span_id.hex() for span in spans]


def test_a_model_call_carries_its_usage_and_only_its_newest_message(lab):
    scripted = lw.model(FunctionModel(lambda messages, info: ModelResponse([TextPart(f"reply {len(messages)}")])))

    @lw.agent
    async def talker():
        chat = scripted.chat("Be brief. " * 400)
        return [await chat(f"question {number}") for number in range(3)]

    run = lab.run(talker)
    last = attributes(spans_of(lab.export(run, output="trace.pb"))[-1])
    assert last["gen_ai.operation.name"] == "chat"
    assert last["gen_ai.usage.output_tokens"] > 0
    assert json.loads(last["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "question 2"}]}
    ]
    assert json.loads(last["gen_ai.output.messages"])[0]["parts"][0]["content"] == run.result[2]
    assert lab.verify_export(lab.export(run)).missing == []


def test_csv_has_a_row_a_call_and_text_stays_text(lab):
    with lab.export(finished(lab), output="calls.csv").open(encoding="utf-8-sig", newline="") as stream:
        rows = list(csv.DictReader(stream))
    columns = ("label", "status", "args.formula", "result.energy", "cost.gpu_hours", "approved_by")
    assert [[row[column] for column in columns] for row in rows] == [
        ["Ni3Al", "ok", "Ni3Al", "-1.25", "2.0", ""],
        ["Cu", "failed", "Cu", "1.0", "2.0", ""],
        ["", "ok", "", "", "", "ada"],
    ]
    assert rows[0]["result.note"] == f"'{NASTY}"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


def test_the_report_stands_alone_and_marks_what_was_only_rehearsed(lab):
    run = finished(lab)
    page = Page(lab.export(run, format="html").read_text())
    assert "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    for said in ("study: completed", "3 calls: 1 failed", "4 gpu_hours", "ada: approve", NASTY, CONTRACT):
        assert said in page.text
    assert "REHEARSED" not in page.text
    fork = lab.fork(run, input={"formulas": ["Al"]})
    assert "REHEARSED: for 1 of them" in Page(lab.export(fork, format="html").read_text()).text


@pytest.mark.parametrize("format", FORMATS)
def test_odd_values_and_unfinished_runs_export(make_lab, tmp_path, write, format):
    write("data/inner/a.txt", "a")

    @lw.tool(effect="read")
    def odd(given):
        values = [math.nan, -math.inf, 10**5000, b"\xff", "\udcff\0", numpy.eye(2), {1: {}}, lw.Source("a:b c", "t")]
        return {"": values, "a.b": {}, "folder": lw.File(tmp_path / "data")}

    @lw.agent
    async def patient():
        await odd(None)
        await lw.ask("Go on?")

    lab = make_lab()
    written = lab.export(lab.run(patient), format=format)
    if format == "ro-crate":
        assert (lab.verify_export(written).ok, len(list(written.glob("artifacts/*/data/inner/a.txt")))) == (True, 1)
        written /= "ro-crate-metadata.json"
    assert "-Infinity" in written.read_text()
    if written.suffix == ".json":
        json.loads(written.read_text(), parse_constant=pytest.fail)


def test_providers_and_tool_results_are_named_as_the_conventions_name_them():
    from labwarden.provenance.otlp import _about_model

    args = {"model": "bedrock:a-model", "messages": [{"role": "tool", "name": "relax", "content": {"energy": -1}}]}
    about = _about_model({"status": "ok"}, args, "Low.")
    assert (about["gen_ai.provider.name"], about["gen_ai.request.model"]) == ("aws.bedrock", "a-model")
    assert about["gen_ai.input.messages"][0]["parts"] == [{"type": "tool_call_response", "response": {"energy": -1}}]
