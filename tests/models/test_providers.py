# ruff: noqa: F811
"""Each provider's real SDK, against the mocks in providers.py. No real provider is asked."""

import base64
import json
import sqlite3

import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_anthropic import ChatAnthropic
from langchain_google_genai import ChatGoogleGenerativeAI
from langchain_openai import ChatOpenAI
from openai import AsyncOpenAI
from providers import KEY, STATE, STATE_BASE64, Say, provider  # noqa: F401
from pydantic import BaseModel
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.models.ollama import OllamaModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.models.openrouter import OpenRouterModel
from pydantic_ai.models.test import TestModel
from pydantic_ai.providers import infer_provider_class

import labwarden as lw
from labwarden.ledger.journal import Journal

pytestmark = pytest.mark.filterwarnings("ignore::pydantic_ai.exceptions.DeprecatedModelWarning")


def compatible(kind, name, whose, path):
    def make(url):
        client = AsyncOpenAI(base_url=f"{url}/{path}", api_key=KEY)
        return lw.model(kind(name, provider=infer_provider_class(whose)(openai_client=client)))

    return make


def native(kind, name, whose):
    return lambda url: lw.model(kind(name, provider=infer_provider_class(whose)(api_key=KEY, base_url=url)))


def by_url(name, path):
    return lambda url: lw.model(name, base_url=f"{url}/{path}")


MODELS = {
    "openai": compatible(OpenAIChatModel, "gpt-5", "openai", "openai"),
    "responses": compatible(OpenAIResponsesModel, "gpt-5", "openai", "openai"),
    "claude": native(AnthropicModel, "claude-opus-5-5", "anthropic"),
    "gemini-3": native(GoogleModel, "gemini-3-pro-preview", "google"),
    "gemini-2.5": native(GoogleModel, "gemini-2.5-flash", "google"),
    "deepseek": compatible(OpenAIChatModel, "deepseek-v4-flash", "deepseek", "deepseek"),
    "kimi": compatible(OpenAIChatModel, "kimi-k3", "moonshotai", "kimi"),
    "openrouter": compatible(OpenRouterModel, "google/gemini-3-pro-preview", "openrouter", "openrouter"),
    "ollama": compatible(OllamaModel, "qwen3", "ollama", "ollama"),
    "url-deepseek": by_url("deepseek-v4-flash", "deepseek"),
    "url-kimi": by_url("kimi-k3", "kimi"),
    "url-gemini": by_url("gemini-3-pro-preview", "gemini"),
    "url-vllm": by_url("qwen3", "vllm"),
    "url-ollama": by_url("qwen3:8b", "ollama"),
}
COMMON = {"api_key": KEY, "max_retries": 0}
CHAT_MODELS = {
    "graph-openai": lambda url: ChatOpenAI(model="gpt-5", base_url=f"{url}/openai", **COMMON),
    "graph-responses": lambda url: ChatOpenAI(model="gpt-5", base_url=url, use_responses_api=True, **COMMON),
    "graph-claude": lambda url: ChatAnthropic(model="claude-opus-5-5", base_url=url, max_tokens=999, **COMMON),
    "graph-gemini": lambda url: ChatGoogleGenerativeAI(model="gemini-3-pro-preview", base_url=url, **COMMON),
}
ADOPTED = ["agent-claude", "agent-responses", "agent-gemini-3", "agent-openrouter", "agent-deepseek"]
#: OpenAI's chat protocol has no reasoning to send back.
REASONING = [route for route in (*MODELS, *ADOPTED, *CHAT_MODELS) if not route.endswith("openai")]
poured = []


def simulate(x: int) -> int:
    """Predict the yield."""
    return 2 * x


def pour(grams: int = 1000) -> str:
    """Pour the melt."""
    poured.append(grams)
    return "poured"


TOOLS = [lw.tool(effect="sandboxed")(simulate), lw.tool(pour)]


@pytest.fixture
def agent_on(provider):
    """An agent that has the two tools: our own chat, or an adopted one."""
    poured.clear()

    def agent_on(route, **options):
        if route in MODELS:
            llm = lw.model(MODELS[route](provider.url), **options)

            @lw.agent(name="caster")
            async def caster(prompt: str):
                return await llm(prompt, tools=TOOLS)

            return caster
        if route in CHAT_MODELS:
            existing = create_agent(CHAT_MODELS[route](provider.url), [simulate, pour])
        else:
            existing = pydantic_ai.Agent(MODELS[route.removeprefix("agent-")](provider.url), tools=[simulate, pour])
        return lw.adopt(existing, name="caster", tools={"simulate": "sandboxed"}, model=options)

    return agent_on


def has_state(text):
    text = text if isinstance(text, str) else json.dumps(text, default=repr)
    return STATE in text or STATE_BASE64 in text


def turns_with_state(request):
    return sum(map(has_state, request.get("messages") or request.get("input") or request["contents"]))


def first_model_call(lab, run):
    return next(entry for entry in Journal.load(lab._store, run.id).results.values() if entry["type"] == "model")


def cast(lab, provider, agent):
    two = [("simulate", {"x": 1}), ("simulate", {"x": 2})]
    provider.script = [Say(calls=two), Say("Now pour.", [("pour", {"grams": 5})]), Say("Cast.")]
    run = lab.run(agent, {"prompt": "Cast it."})
    assert run.status == "waiting", run.error
    lab.approve(lab.inbox()[0].id)
    return lab.resume(run)


@pytest.mark.parametrize("route", REASONING)
def test_reasoning_goes_back_on_the_next_request_after_a_resume_and_in_a_fork(lab, provider, agent_on, route):
    run = cast(lab, provider, agent_on(route))
    assert (run.result, poured) == ("Cast.", [5]), run.error
    provider.script = [Say("Too low.")]
    fork = lab.fork(run, results={"caster/simulate#0": 0})
    assert fork.result == "Too low.", fork.error
    assert ([turns_with_state(request) for request in provider.requests], provider.rejected) == ([0, 1, 2, 1], [])


@pytest.mark.parametrize("route", ["claude", "gemini-3", "deepseek", "responses", "graph-claude", "graph-gemini"])
def test_an_edited_reply_goes_back_without_the_reasoning_of_the_one_it_replaced(lab, provider, agent_on, route):
    run = cast(lab, provider, agent_on(route))
    provider.script = [Say("Done.")]
    fork = lab.fork(run, results={"caster/model#1": {"tool_calls": [{"name": "simulate", "args": {"x": 9}}]}})
    assert (fork.result, turns_with_state(provider.requests[-1])) == ("Done.", 1), fork.error


@pytest.mark.parametrize("route", ["claude", "url-vllm", "agent-responses", "graph-claude", "graph-gemini"])
def test_reasoning_is_in_no_view_or_export_and_a_crate_verifies_without_it(lab, provider, agent_on, route, tmp_path):
    run = cast(lab, provider, agent_on(route))
    assert has_state(provider.requests[-1])
    records = [body for (body,) in lab._store.query("SELECT body FROM records")]
    assert not has_state([records, run.calls(effects=True), lab.locate(run.campaign).runs[0].trace])
    out = tmp_path / "out"
    crate = lab.export(run, output=out / "crate")
    for name in ("calls.csv", "trace.pb", "report.html"):
        lab.export(run, output=out / name)
    lab.export(run, format="otlp", output=out / "trace.json")
    assert [path for path in out.rglob("*") if path.is_file() and has_state(path.read_text("latin-1"))] == []
    assert [(report.error, report.missing) for report in (lab.verify_export(crate), lab.verify())] == [(None, [])] * 2


@pytest.mark.parametrize("route", ["claude", "url-vllm", "responses", "gemini-3", "graph-claude", "graph-gemini"])
def test_an_error_that_quotes_the_request_is_cut_before_its_reasoning(lab, provider, agent_on, route):
    provider.script = [Say(calls=[("simulate", {"x": 1})]), Say("The context is full.", status=400)]
    run = lab.run(agent_on(route), {"prompt": "?"})
    assert has_state(provider.requests[1]) and "The context is full." in run.error
    assert not has_state(lab._store.query("SELECT body FROM records"))


def test_a_streaming_agents_reasoning_goes_back(lab, provider):
    planner = pydantic_ai.Agent(MODELS["deepseek"](provider.url), tools=[simulate])

    @lw.agent
    async def stream():
        async with planner.run_stream("?") as result:
            return await result.get_output()

    provider.script = [Say(calls=[("simulate", {"x": 1})]), Say("Done.")]
    assert (lab.run(stream).result, turns_with_state(provider.requests[1])) == ("Done.", 1)


@pytest.mark.sqlite_only
def test_altered_reasoning_fails_verification(lab, provider, agent_on):
    cast(lab, provider, agent_on("url-vllm"))
    with sqlite3.connect(lab._store.folder / "ledger.db") as database:
        for (trigger,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'trigger'").fetchall():
            database.execute(f"DROP TRIGGER {trigger}")
        database.execute("UPDATE blobs SET body = replace(body, ?, 'planted')", [STATE])
    assert "altered" in lab.verify().error


def test_an_agent_holds_no_reasoning_and_a_reply_that_it_rewrites_goes_back_as_rewritten(lab, provider):
    planner = pydantic_ai.Agent(MODELS["url-vllm"](provider.url))

    @lw.agent
    async def talk():
        history = (await planner.run("One?")).all_messages()
        history = (await planner.run("Two?", message_history=history)).all_messages()
        history[1].parts[0].content = "Rewritten."
        return repr((await planner.run("Three?", message_history=history)).all_messages())

    provider.script = [Say("One."), Say("Two."), Say("Three.")]
    held = lab.run(talk).result
    assert "Three." in held and not has_state(held)
    said = [(one["content"], one.get("reasoning")) for one in provider.requests[2]["messages"][1::2]]
    assert said == [("Rewritten.", None), ("Two.", f"{STATE}-2")]


def test_reasoning_is_not_sent_to_another_model(lab, provider):
    first, second = (pydantic_ai.Agent(MODELS[route](provider.url)) for route in ("claude", "url-vllm"))

    @lw.agent
    async def hand_over():
        history = (await first.run("One?")).all_messages()
        await second.run("Two?", message_history=history)
        await first.run("Two?", message_history=history)

    provider.script = [Say("One."), Say("Two."), Say("Two.")]
    assert lab.run(hand_over).status == "completed"
    assert [has_state(request) for request in provider.requests] == [False, False, True]


def test_a_secret_in_reasoning_is_not_stored_and_storage_stays_linear(lab, provider, monkeypatch):
    monkeypatch.setenv("LABWARDEN_SECRET_KEY", STATE)
    llm = MODELS["url-vllm"](provider.url)

    @lw.agent
    async def talk(turns: int):
        chat = llm.chat()
        for turn in range(turns):
            await chat(f"{turns} {turn} " + "q" * 1000)

    def stored_after(turns):
        provider.script = [Say(f"{turns} {turn} " + "a" * 1000) for turn in range(turns)]
        assert lab.run(talk, {"turns": turns}).status == "completed"
        return "".join(
            body for (body,) in lab._store.query("SELECT body FROM records UNION ALL SELECT body FROM blobs")
        )

    short, both = stored_after(10), stored_after(20)
    assert (both.count("[secret KEY]"), has_state(both)) == (30, False)
    assert 1.7 < (len(both) - len(short)) / len(short) < 2.1


class Alloy(BaseModel):
    fractions: dict[str, float]


@pytest.mark.parametrize("route", MODELS)
def test_a_typed_answer_calls_tools_keeps_its_dict_and_the_chat_goes_on(lab, provider, route):
    llm = MODELS[route](provider.url)

    @lw.agent
    async def design():
        chat = llm.chat("You design alloys.", tools=TOOLS[:1])
        return [(await chat("Design one.", Alloy)).fractions, await chat("Why?")]

    wrong, right = Say(answer={"fractions": {"Cu": "most"}}), Say(answer={"fractions": {"Cu": 0.7}})
    provider.script = [Say(calls=[("simulate", {"x": 1})]), wrong, right, Say("It is cheap.")]
    run = lab.run(design)
    assert (run.result, [call["result"] for call in run.calls()]) == ([{"Cu": 0.7}, "It is cheap."], [2]), run.error
    # Dropping the answer's tool changes what Claude's thinking is bound to, and pydantic-ai then asks again.
    assert len(provider.rejected) == (route == "claude")
    assert lab.fork(run, results={"design/model#3": "Edited."}).result == [{"Cu": 0.7}, "Edited."]


def test_an_adopted_agent_keeps_its_dict_with_claude(lab, provider):
    provider.script = [Say(answer={"fractions": {"Cu": 0.7}})]
    designer = lw.adopt(pydantic_ai.Agent(MODELS["claude"](provider.url), output_type=Alloy))
    assert lab.run(designer, {"prompt": "?"}).result == Alloy(fractions={"Cu": 0.7})


def test_the_scripted_test_model_gives_typed_answers(lab):
    made_up, told = lw.model("test"), lw.model(TestModel(custom_output_text="[7]"))

    @lw.agent
    async def ask():
        return [await made_up("?", int), await told("?", list[int])]

    assert lab.run(ask).result == [0, [7]]


ENDINGS = ["openai", "responses", "claude", "gemini-3", "agent-claude", *CHAT_MODELS]


@pytest.mark.parametrize("route", ENDINGS)
@pytest.mark.parametrize(
    ("say", "kind"),
    [
        (Say(calls=[("pour", {})], end="length"), "CutOff"),
        (Say("Heat to 4", end="length"), "CutOff"),
        (Say("I cannot help.", end="refusal"), "Declined"),
    ],
)
def test_an_unfinished_reply_is_paid_for_not_used_and_not_asked_again(lab, provider, agent_on, route, say, kind):
    provider.script = [say]
    run = lab.run(agent_on(route), {"prompt": "?"})
    call = first_model_call(lab, run)
    assert (run.status, call["error"]["kind"], call["cost"]["tokens"]) == ("failed", kind, 120)
    assert (len(provider.requests), run.calls()) == (1, [])
    if kind == "Declined" and route.endswith(("openai", "responses")):
        assert "I cannot help." in run.error


@pytest.mark.parametrize(("end", "kind"), [("length", "CutOff"), ("refusal", "Declined")])
def test_a_graphs_unfinished_typed_answer_has_the_same_kinds(lab, provider, end, kind):
    provider.script = [Say('{"fractions": {', end=end)]
    chain = CHAT_MODELS["graph-openai"](provider.url).with_structured_output(Alloy)
    assert first_model_call(lab, lab.run(lw.adopt(chain), {"prompt": "?"}))["error"]["kind"] == kind


@pytest.mark.parametrize("route", ["gemini-3", "graph-gemini"])
def test_a_prompt_that_gemini_blocks_is_declined(lab, provider, agent_on, route):
    provider.script = [Say("Unsaid.", more={"candidates": [], "promptFeedback": {"blockReason": "SAFETY"}})]
    assert first_model_call(lab, lab.run(agent_on(route), {"prompt": "?"}))["error"]["kind"] == "Declined"


@pytest.mark.parametrize("route", ["openrouter", "gemini-3", "graph-gemini"])
def test_a_reply_that_failed_midway_is_asked_again(lab, provider, agent_on, route):
    provider.script = [Say("Heat to 4", end="error"), Say("Heat to 450 K")]
    run = lab.run(agent_on(route, retry=lw.Retry(1, on=("BadReply",), delay=0.001)), {"prompt": "?"})
    assert (run.result, run.calls(effects=True)[0]["cost"]["tokens"]) == ("Heat to 450 K", 240), run.error


@pytest.mark.parametrize(
    ("route", "status"),
    [
        ("openai", 503),
        ("claude", 529),
        ("gemini-3", 503),
        ("graph-openai", 503),
        ("graph-claude", 529),
        ("graph-gemini", 503),
    ],
)
def test_retry_after_counts_when_a_server_is_unavailable(lab, provider, agent_on, route, status):
    waits = []

    class Noting(lw.Retry):
        def wait(self, failures, error):
            waits.append(super().wait(failures, error))
            return 0

    provider.script = [Say(status=status), Say("Hello.")]
    run = lab.run(agent_on(route, retry=Noting(1, on=("Unavailable",))), {"prompt": "?"})
    assert (run.result, waits) == ("Hello.", [7]), run.error


def written(lifetime):
    tokens = {
        "ephemeral_5m_input_tokens": 0,
        "ephemeral_1h_input_tokens": 0,
        f"ephemeral_{lifetime}_input_tokens": 9000,
    }
    return {"cache_creation_input_tokens": 9000, "cache_creation": tokens}


@pytest.mark.parametrize("graph", [False, True])
@pytest.mark.parametrize(
    ("route", "say"),
    [
        ("openai", Say("Hi.", more={"service_tier": "priority"})),
        ("responses", Say("Hi.", more={"service_tier": "priority"})),
        ("openai", Say("Hi.", usage={"prompt_tokens_details": {"cached_tokens": 80}}, more={"service_tier": "flex"})),
        ("claude", Say("Hi.", usage=written("1h"))),
        ("claude", Say("Hi.", usage=written("5m") | {"speed": "fast"})),
    ],
)
def test_a_request_is_charged_what_pydantic_ai_says_it_cost(lab, provider, agent_on, route, say, graph):
    provider.script = [say, say]
    due = pydantic_ai.Agent(MODELS[route](provider.url).wrapped).run_sync("?").response.usage.cost
    run = lab.run(agent_on(f"graph-{route}" if graph else route), {"prompt": "?"})
    assert first_model_call(lab, run)["cost"]["usd"] == pytest.approx(float(due))


@pytest.mark.parametrize(
    ("route", "options", "usd"),
    [("openrouter", {}, 0.2), ("graph-openai", {}, 0.2), ("openrouter", {"price": (1000, 0)}, 0.1)],
)
def test_a_providers_own_figure_wins_over_the_table_but_not_over_price(lab, provider, agent_on, route, options, usd):
    provider.script = [Say("Hi.", usage={"cost": 0.2})]
    assert first_model_call(lab, lab.run(agent_on(route, **options), {"prompt": "?"}))["cost"]["usd"] == usd


def test_a_model_on_this_machine_is_free_whatever_its_name(lab, provider):
    provider.script = [Say("Hi.")]
    run = lab.run(lw.adopt(pydantic_ai.Agent(by_url("gpt-4o", "vllm")(provider.url))), {"prompt": "?"})
    assert first_model_call(lab, run)["cost"] == {"tokens": 120}


@pytest.mark.parametrize("route", ["openai", "responses", "claude", "gemini-3"])
def test_tool_names_are_fitted_to_the_provider_and_images_go_as_images(make_lab, provider, route):
    data = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 1200).decode()
    results = {
        "stage.move": "dotted",
        "stage_move": "plain",
        "3d" + "x" * 100: "long",
        "snap": [{"type": "text", "text": "A grain."}, {"type": "image", "data": data, "mimeType": "image/png"}],
    }

    def tool(name):
        return lw.tool(effect="read", name=name)(lambda: results[name])

    llm, tools = MODELS[route](provider.url), [tool(name) for name in results]

    @lw.agent
    async def look():
        return await llm("Look.", tools=tools)

    provider.script = [Say(calls=[(place, {}) for place in range(4)]), Say("Seen.")]
    run = make_lab(f"budget: {{tokens: 10000}}\nagents: {{look: {{tools: {list(results)}}}}}").run(look)
    assert (run.result, {call["tool"] for call in run.calls()}) == ("Seen.", set(results)), run.error
    sent = json.dumps(provider.requests[1])
    before_data = sent.partition(data[:8])[0][-120:]
    assert "A grain." in sent
    assert any(mark in before_data for mark in ("base64", "source", "inlineData", "inline_data")), before_data


def test_exported_spans_have_the_finish_reason_the_tool_calls_and_the_instructions(lab, provider, agent_on):
    provider.script = [Say(calls=[("simulate", {"x": 1}), ("simulate", {"x": 2})]), Say("Heat to 4", end="length")]
    agent = agent_on("url-ollama", instructions="Be careful.", settings={"max_tokens": 20})
    [resource] = json.loads(lab.export(lab.run(agent, {"prompt": "?"}), format="otlp").read_text())["resourceSpans"]
    span = [span for span in resource["scopeSpans"][0]["spans"] if span["name"] == "chat qwen3:8b"][-1]
    about = {one["key"].removeprefix("gen_ai."): next(iter(one["value"].values())) for one in span["attributes"]}
    assert (about["provider.name"], about["request.max_tokens"], about["error.type"]) == ("openai", "20", "CutOff")
    assert about["response.finish_reasons"] == {"values": [{"stringValue": "length"}]}
    assert json.loads(about["output.messages"]) == [
        {"role": "assistant", "parts": [{"type": "text", "content": "Heat to 4"}], "finish_reason": "length"}
    ]
    kinds = [part["type"] for message in json.loads(about["input.messages"]) for part in message["parts"]]
    assert kinds == ["tool_call"] * 2 + ["tool_call_response"] * 2
    assert json.loads(about["system_instructions"]) == [{"type": "text", "content": "Be careful."}]
    assert [tool["name"] for tool in json.loads(about["tool.definitions"])] == ["simulate", "pour"]
