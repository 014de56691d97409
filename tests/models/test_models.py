# ruff: noqa: F811
import asyncio
import json
from typing import Annotated

import pydantic_ai
import pytest
from openai_server import HANG, Raw, calls, server  # noqa: F401
from pydantic import BaseModel, Field
from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import labwarden as lw
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import NoticeRecord
from labwarden.runtime.models.hooks import need_hooks

Kelvin = Annotated[float, lw.Unit("K")]
QUICK = lw.Retry(3, on=("Timeout", "RateLimited", "Unavailable", "BadReply"), delay=0.001)


class Plan(BaseModel):
    temperature: Annotated[float, Field(le=500), lw.Unit("K")]


def asking(llm, *args, **options):
    @lw.agent
    async def asker():
        return await llm(*args, **options)

    return asker


def model_calls(lab, run):
    return [entry for entry in Journal.load(lab._store, run.id).results.values() if entry["type"] == "model"]


def stored_text(lab):
    return "".join(body for (body,) in lab._store.query("SELECT body FROM records UNION ALL SELECT body FROM blobs"))


def test_a_reply_is_recorded_as_plain_text_and_priced_offline(lab, server):
    server.script = ["Try copper."]
    run = lab.run(asking(lw.model("openai:gpt-4o", base_url=server.url), "Which metal?"))
    (call,) = model_calls(lab, run)
    assert (run.result, call["result"], call["path"]) == ("Try copper.", "Try copper.", "asker/model#0")
    assert call["cost"] == pytest.approx({"tokens": 120, "usd": 100 * 2.5e-6 + 20 * 10e-6})


def test_resume_replays_replies_with_no_live_call(lab, server):
    llm, server.script = lw.model("small", base_url=server.url), ["one", "two"]

    @lw.agent
    async def talk():
        chat = llm.chat("Be brief.")
        first = await chat("first")
        return [first, await chat(await lw.ask("And then?"))]

    run = lab.run(talk)
    lab.answer(lab.inbox()[0].id, "second")
    assert lab.resume(run).result == ["one", "two"]
    assert [[message["content"] for message in request["messages"]] for request in server.requests] == [
        ["Be brief.", "first"],
        ["Be brief.", "first", "one", "second"],
    ]


def test_rate_limits_and_server_faults_are_retried_recorded_and_free(lab, server):
    server.script = [Raw(429, headers={"Retry-After": "0"}), Raw(503), "fine"]
    run = lab.run(asking(lw.model("small", base_url=server.url, retry=QUICK), "?"))
    (call,) = model_calls(lab, run)
    assert run.result == "fine"
    assert [(a["error"]["kind"], a["cost"]["tokens"]) for a in call["attempts"]] == [
        ("RateLimited", 0),
        ("Unavailable", 0),
    ]


def test_the_default_policy_waits_as_the_server_asks_and_gives_up(lab, server):
    server.script = [Raw(429, headers={"Retry-After": "0"})] * 9
    run = lab.run(asking(lw.model("small", base_url=server.url), "?"))
    assert (run.status, len(server.requests)) == ("failed", 5)
    assert "RateLimited" in run.error


@pytest.mark.parametrize("body", ["<html>gateway</html>", '{"choices": []}', '{"choices": [{"message": 7}]}', ""])
def test_a_body_that_is_no_reply_is_retried(lab, server, body):
    server.script = [Raw(200, body), "fine"]
    run = lab.run(asking(lw.model("small", base_url=server.url, retry=QUICK), "?"))
    assert run.result == "fine", run.error
    assert model_calls(lab, run)[0]["attempts"][0]["error"]["kind"] == "BadReply"


def test_a_time_out_is_retried_and_charged_its_estimate(lab, server):
    server.script = [HANG, HANG]
    llm = lw.model("small", base_url=server.url, timeout=0.3, retry=1, settings={"max_tokens": 50})
    (call,) = model_calls(lab, lab.run(asking(llm, "?")))
    assert [attempt["error"]["kind"] for attempt in (*call["attempts"], call)] == ["Timeout", "Timeout"]
    assert 50 < call["cost"]["tokens"] < 200


def test_a_rejected_request_is_not_retried_and_no_other_key_is_sent(lab, server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-for-another-server")
    server.script = [Raw(401), "never"]
    run = lab.run(asking(lw.model("small", base_url=server.url), "?"))
    assert "Rejected" in run.error
    assert server.keys == ["Bearer none"]


def test_malformed_output_is_corrected_and_units_must_be_named(lab, server):
    server.script = ["about 300", '{"temperature": 300}', '```json\n{"temperature": "176.85 °C"}\n```']
    run = lab.run(asking(lw.model("small", base_url=server.url), "How hot?", Plan))
    assert run.result.temperature == 450
    assert "name the unit" in server.requests[2]["messages"][-1]["content"]


def test_corrections_are_bounded(lab, server):
    server.script = ["no"] * 9
    run = lab.run(asking(lw.model("small", base_url=server.url, corrections=1), "?", list[int]))
    assert (len(server.requests), "BadOutput" in run.error) == (2, True)


def test_the_schema_that_a_model_sees_has_no_limits(lab, server):
    server.script = ['{"temperature": "700 K"}', '{"temperature": "400 K"}']
    run = lab.run(asking(lw.model("small", base_url=server.url), "?", Plan))
    schema = server.requests[0]["response_format"]["json_schema"]["schema"]
    assert schema["properties"]["temperature"]["type"] == "string"
    assert "500" not in json.dumps(schema)
    assert "700 K" in model_calls(lab, run)[0]["result"]


@pytest.mark.parametrize("call_id", ["same", ""])
def test_tool_calls_get_distinct_ids_and_pass_the_gate(make_lab, server, call_id):
    @lw.tool(effect="sandboxed")
    def heat(temperature: Kelvin) -> float:
        return temperature

    lab = make_lab("""
        agents: {asker: {tools: [heat]}}
        tools: {heat: {limits: {temperature: [300 K, 500 K]}}}
    """)
    wishes = [("heat", {"temperature": t}) for t in ("400 K", "700 K", 350)]
    server.script = [calls(*wishes, ("melt", {}), id=call_id), "done"]
    assert lab.run(asking(lw.model("small", base_url=server.url), "?", tools=[heat])).result == "done"
    asked, *results = server.requests[1]["messages"][1:]
    ids = [call["id"] for call in asked["tool_calls"]]
    assert len(set(ids) - {""}) == 4
    assert [result["tool_call_id"] for result in results] == ids
    for result, expected in zip(results, ["400", "above the limit", "name the unit", "no such tool"], strict=True):
        assert expected in result["content"]
    assert "500" not in json.dumps(server.requests[0]["tools"])


def test_a_chat_is_told_of_an_edit_and_only_for_the_call_that_was_edited(lab, server):
    @lw.tool
    def pour(grams: float) -> float:
        return grams

    server.script = [calls(("pour", {"grams": 5}), ("pour", {"grams": 6})), calls(("pour", {"weight": 1})), "done"]
    run = lab.run(asking(lw.model("small", base_url=server.url), "?", tools=[pour]))
    first, second = sorted(lab.inbox(), key=lambda request: request.args["grams"])
    lab.approve(first.id)
    lab.approve(second.id, edit={"grams": 2})
    assert lab.resume(run).result == "done"
    told = [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]
    assert ["changed arguments" in text for text in told] == [False, True, False]


@pytest.mark.parametrize("framework", [False, True])
def test_a_fallback_model_gives_typed_answers_and_is_retried_when_all_fail(lab, server, framework):
    provider = OpenAIProvider(base_url=server.url, api_key="none")
    llm = lw.model(FallbackModel(*(OpenAIChatModel(name, provider=provider) for name in "ab")), retry=QUICK)

    @lw.agent
    async def plan():
        return (await pydantic_ai.Agent(llm, output_type=Plan).run("?")).output if framework else await llm("?", Plan)

    answer = {"temperature": "300 K"}
    server.script = [Raw(503)] * 3 + [calls(("final_result", answer)) if framework else json.dumps(answer)]
    run = lab.run(plan)
    assert run.result == Plan(temperature=300), run.error
    assert [request["model"] for request in server.requests] == list("abab")


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("ModelRateLimitError", "RateLimited"),
        ("ModelOverloadedError", "Unavailable"),
        ("ModelNotFoundError", "Rejected"),
    ],
)
def test_a_failure_with_no_http_status_keeps_its_kind_and_is_free(lab, error, kind):
    def fail(messages, info):
        raise getattr(pydantic_ai.exceptions, error)("small", "scripted")

    (call,) = model_calls(lab, lab.run(asking(lw.model(FunctionModel(fail), retry=0), "?")))
    assert (call["error"]["kind"], call["cost"]["tokens"]) == (kind, 0)


def test_a_library_that_lacks_a_hook_is_named_with_its_version():
    with pytest.raises(lw.BadInput, match=r"anyio 4\..*constraints\.txt"):
        need_hooks("anyio", "anyio.abc:AsyncBackend", "run_sync_in_worker_thread", "no_such_hook")


def test_the_budget_stops_a_model_before_the_request(make_lab, server):
    llm = lw.model("small", base_url=server.url, price=(1000, 1000), settings={"max_tokens": 20})
    server.script = ["a"] * 9

    @lw.agent
    async def spend():
        with pytest.raises(lw.Refused, match="budget"):
            while True:
                await llm("?")

    assert make_lab("budget: {usd: 0.25}").run(spend).status == "completed"
    assert len(server.requests) == 2


def test_a_model_of_unknown_price_cannot_slip_past_a_usd_budget(make_lab):
    class Hosted(FunctionModel):
        system = "somebody"

    hosted = Hosted(lambda messages, info: ModelResponse([TextPart("hi")]))
    lab = make_lab("budget: {usd: 1}")
    assert "price" in lab.run(asking(lw.model(hosted), "?")).error
    assert lab.run(asking(lw.model(hosted, price=(0, 0)), "?")).result == "hi"


def test_reasoning_is_in_no_record_and_reaches_no_agent(lab, server):
    server.script = [{"content": "a", "reasoning_content": "PRIVATE"}, "<think>PRIVATE</think>b"]
    parts = [ThinkingPart("PRIVATE"), TextPart("<think>PRIVATE</think> c")]
    served, scripted = (
        lw.model("small", base_url=server.url),
        lw.model(FunctionModel(lambda m, i: ModelResponse(parts))),
    )

    @lw.agent
    async def think():
        return [await served("PUBLIC"), await served("?"), await scripted("?")]

    assert lab.run(think).result == ["a", "b", "c"]
    assert "PUBLIC" in stored_text(lab)
    assert "PRIVATE" not in str(lab._store.query("SELECT body FROM records"))


def test_a_secret_in_a_prompt_is_not_stored(lab, monkeypatch):
    monkeypatch.setenv("LABWARDEN_SECRET_KEY", "made-up-secret")
    assert lab.run(asking(lw.model("test"), "use made-up-" + "secret")).status == "completed"
    assert "use [secret KEY]" in stored_text(lab)
    assert "made-up-secret" not in stored_text(lab)


def test_a_pydantic_ai_agent_replays_despite_its_ids_and_timestamps(lab, server):
    planner = pydantic_ai.Agent(lw.model("small", base_url=server.url), output_type=Plan, instructions="Plan.")

    @planner.tool_plain
    def double(x: int) -> int:
        return 2 * x

    @lw.agent
    async def plan():
        result = await planner.run("How hot?")
        await lw.ask("Go on?")
        return [result.output.temperature, result.usage.input_tokens]

    server.script = [
        calls(("double", {"x": 1}), ("double", {"x": "two"})),
        calls(("final_result", {"temperature": 30})),
        calls(("final_result", {"temperature": "30 °C"})),
    ]
    run = lab.run(plan)
    assert run.status == "waiting", run.error
    lab.answer(lab.inbox()[0].id, "yes")
    assert lab.resume(run).result == [303.15, 200], run.error
    assert len(server.requests) == 3


def test_a_streaming_pydantic_ai_agent_gets_the_recorded_reply(lab, server):
    server.script = ["whole"]

    @lw.agent
    async def stream():
        async with pydantic_ai.Agent(lw.model("small", base_url=server.url)).run_stream("?") as result:
            return [text async for text in result.stream_text()]

    assert lab.run(stream).result == ["whole"]


def test_one_model_serves_parallel_calls_and_later_runs(lab, server):
    llm, server.script = lw.model("small", base_url=server.url, retry=0), ["x"] * 10

    @lw.agent
    async def many():
        return await asyncio.gather(*(llm(str(n)) for n in range(5)))

    assert [lab.run(many).result for _ in range(2)] == [["x"] * 5] * 2


def test_a_change_of_model_or_prompt_leaves_a_notice(lab, server):
    def notices():
        return [record["what"] for record in lab._access.chain().of_kind(NoticeRecord)]

    server.script = ["x"] * 4
    for name, instructions, expected in [
        ("a", "A", []),
        ("a", "A", []),
        ("b", "A", ["model"]),
        ("b", "B", ["model", "prompt"]),
    ]:
        lab.run(asking(lw.model(name, base_url=server.url, instructions=instructions), "?"))
        assert notices() == expected


@pytest.mark.parametrize("framework", [False, True])
def test_storage_about_doubles_when_a_conversation_doubles(lab, framework):
    llm = lw.model(FunctionModel(lambda messages, info: ModelResponse([TextPart(f"{len(messages)} " + "a" * 1000)])))

    @lw.agent
    async def talk(turns: int):
        chat, agent, history = llm.chat(), pydantic_ai.Agent(llm), []
        for turn in range(turns):
            prompt = f"{turns} {turn} " + "q" * 1000
            if framework:
                history = (await agent.run(prompt, message_history=history)).all_messages()
            else:
                await chat(prompt)

    assert lab.run(talk, {"turns": 20}).status == "completed"
    short = len(stored_text(lab))
    assert lab.run(talk, {"turns": 40}).status == "completed"
    assert 1.8 < (len(stored_text(lab)) - short) / short < 2.1


@pytest.mark.parametrize(
    ("args", "options", "advice"),
    [
        (["gpt-5"], {}, "openai:gpt-5"),
        (["small"], {"base_url": "localhost:8080"}, "http://localhost"),
        (["test"], {"price": 3}, "million tokens"),
        ([len], {}, "takes a name"),
    ],
)
def test_a_mistaken_model_says_what_to_write(args, options, advice):
    with pytest.raises(lw.BadInput, match=advice):
        lw.model(*args, **options)


def test_a_model_outside_an_agent_says_where_it_belongs():
    with pytest.raises(lw.Error, match="only in an agent"):
        lw.model("test")("?")
