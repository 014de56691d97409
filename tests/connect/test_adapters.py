# ruff: noqa: F811
import json
import re
import socket
from typing import Annotated, TypedDict

import pydantic_ai
import pytest
from langchain.agents import create_agent
from langchain_core.messages import ToolMessage
from langchain_core.tools import InjectedToolCallId
from langchain_core.tools import tool as langchain_tool
from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph
from langgraph.types import Command
from openai_server import HANG, Raw, calls, server  # noqa: F401
from pydantic import BaseModel, Field
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import labwarden as lw

Kelvin = Annotated[float, lw.Unit("K")]
CONTRACT = """
    agents: {chemist: {tools: [simulate, synthesize]}}
    tools: {synthesize: {limits: {temperature: [300 K, 500 K]}}}
"""


def chat_model(server):
    return ChatOpenAI(model="small", base_url=server.url, api_key="none", max_retries=0)


def with_pydantic_ai(server, tools):
    model = OpenAIChatModel("small", provider=OpenAIProvider(base_url=server.url, api_key="none"))
    return pydantic_ai.Agent(model, tools=tools, instructions="Be careful.")


def with_langgraph(server, tools):
    return create_agent(chat_model(server), tools, system_prompt="Be careful.")


@pytest.fixture(params=[with_pydantic_ai, with_langgraph])
def build(request, server):
    return lambda *tools: request.param(server, list(tools))


@pytest.fixture
def done():
    return []


@pytest.fixture
def chemist(build, done):
    def simulate(temperature: Kelvin, steps: Annotated[int, Field(le=777)] = 5) -> dict:
        """Predict the yield."""
        done.append(("simulate", temperature))
        return {"yield": temperature / 1000}

    async def synthesize(temperature: Kelvin) -> str:
        """Make the sample."""
        done.append(("synthesize", temperature))
        return f"made at {temperature:g}"

    return lw.adopt(build(simulate, synthesize), name="chemist", tools={"simulate": "sandboxed"})


def test_an_existing_agent_is_gated_recorded_and_resumed(make_lab, server, chemist, done):
    lab = make_lab(CONTRACT)
    server.script = [
        calls(("simulate", {"temperature": "400 K"}), ("simulate", {"temperature": "176.85 °C"})),
        calls(("synthesize", {"temperature": 450})),
        calls(("synthesize", {"temperature": "700 K"})),
        calls(("synthesize", {"temperature": "450 K"})),
        "Made it.",
    ]
    run = lab.run(chemist, {"prompt": "Make a sample."})
    assert run.status == "waiting", run.error
    (request,) = lab.inbox()
    assert (request.tool, request.args) == ("synthesize", {"temperature": 450})
    lab.approve(request.id, edit={"temperature": "440 K"}, reason="the lining is old")
    assert lab.resume(run).result == "Made it.", run.error

    assert sorted(done) == [("simulate", 400), ("simulate", 450), ("synthesize", 440)]
    assert [row["status"] for row in run.calls()] == ["ok", "ok", "refused", "ok"]
    assert len(server.requests) == 5
    assert "name the unit" in server.requests[2]["messages"][-1]["content"]
    results = [message for message in server.requests[-1]["messages"] if message["role"] == "tool"]
    assert len({result["tool_call_id"] for result in results}) == 4
    for result, expected in zip(results, ["0.4", "0.45", "above the limit", "made at 440"], strict=True):
        assert expected in result["content"]
    assert ["changed arguments" in result["content"] for result in results] == [False, False, False, True]
    assert "the lining is old" in results[-1]["content"]
    offered = json.dumps(server.requests[0]["tools"])
    assert ("Predict the yield." in offered, "steps" in offered, "777" in offered) == (True, True, False)


def test_a_fork_of_an_existing_agent_reruns_only_what_an_edit_changes(lab, server, chemist, done):
    server.script = [calls(("simulate", {"temperature": "400 K"})), "Low.", "High.", "Terse."]
    run = lab.run(chemist, {"prompt": "Predict."})
    assert lab.fork(run).result == "Low."
    assert lab.fork(run, results={"chemist/simulate#0": {"yield": 0.9}}).result == "High."
    assert "0.9" in server.requests[-1]["messages"][-1]["content"]
    assert lab.fork(run, results={"chemist/model#1": "Edited."}).result == "Edited."
    assert lab.fork(run, model="openai:larger", prompt="Be terse.").result == "Terse."
    assert (server.requests[-1]["model"], server.requests[-1]["messages"][0]["content"]) == ("larger", "Be terse.")
    assert (len(done), len(server.requests)) == (1, 4)


def test_an_existing_agents_model_is_retried_and_held_to_the_budget(make_lab, server, build):
    server.script = [Raw(429, headers={"Retry-After": "0"}), "Hello."]
    talker, lab = lw.adopt(build(), model={"price": (1000, 1000)}), make_lab("budget: {usd: 1.1}")
    assert lab.run(talker, {"prompt": "Hi."}, campaign="one").result == "Hello."
    assert "budget" in lab.run(talker, {"prompt": "Hi."}, campaign="one").error
    assert len(server.requests) == 2


def test_the_model_is_told_of_an_edit_to_a_call_that_then_fails(lab, server, build):
    def pour(grams: float) -> dict:
        """Pour the melt."""
        if grams < 2:
            raise lw.NotDone("too little to pour")
        return {"poured": grams}

    server.script = [calls(("pour", {"grams": 5})), calls(("pour", {"grams": 6})), "Done."]
    run = lab.run(lw.adopt(build(pour)), {"prompt": "?"})
    for grams in (1, 3):
        lab.approve(lab.inbox()[0].id, edit={"grams": grams})
        run = lab.resume(run)
    assert run.result == "Done.", run.error
    failed, poured = (message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool")
    assert "too little" in failed and "changed arguments" in failed
    assert "poured" in poured and "changed arguments" in poured


def test_a_tool_may_return_its_frameworks_own_wrapper_and_still_tell_of_an_edit(lab, server, build):
    def for_pydantic_ai(grams: float):
        """Pour the melt."""
        return pydantic_ai.ToolReturn(f"poured {grams:g}", metadata={"ladle": 2})

    def for_langgraph(grams: float, call_id: Annotated[str, InjectedToolCallId]):
        """Pour the melt."""
        return Command(update={"messages": [ToolMessage(f"poured {grams:g}", tool_call_id=call_id)]})

    pour = for_pydantic_ai if isinstance(build(), pydantic_ai.Agent) else for_langgraph
    server.script = [calls((pour.__name__, {"grams": 5})), "Done."]
    run = lab.run(lw.adopt(build(pour)), {"prompt": "?"})
    lab.approve(lab.inbox()[0].id, edit={"grams": 3})
    assert lab.resume(run).result == "Done.", run.error
    assert re.fullmatch(r"poured 3\s.*changed arguments.*", server.requests[-1]["messages"][-1]["content"], re.S)


def test_a_graphs_model_fails_with_the_kinds_and_charges_of_lw_model(lab, server):
    model = ChatOpenAI(model="small", base_url=server.url, api_key="none", max_retries=0, timeout=0.3)
    talker = lw.adopt(create_agent(model, []), model={"retry": 0})
    server.script = [HANG]
    run = lab.run(talker, {"prompt": "?"})
    assert "(Timeout)" in run.error
    assert run.calls(effects=True)[0]["cost"]["tokens"] > 0
    server.script = [Raw(429, '{"error": {"message": "no credit", "code": "insufficient_quota"}}')]
    assert "(Rejected)" in lab.run(lw.adopt(create_agent(chat_model(server), [])), {"prompt": "?"}).error


def test_a_network_call_outside_a_gated_tool_fails_with_advice(lab, server, build):
    def look_up(name: str) -> str:
        """Ask a database."""
        socket.create_connection(server.server_address).close()
        return "found"

    server.script = [calls(("look_up", {"name": "Cu"})), "Done."] * 2
    assert lab.run(lw.adopt(build(look_up), tools={"look_up": "read"}), {"prompt": "?"}).result == "Done."
    assert "@lw.tool" in lab.run(lw.adopt(build(look_up), tools={"look_up": None}), {"prompt": "?"}).error


def test_a_pydantic_ai_tool_keeps_its_context_model_argument_and_retry(make_lab, server):
    class Recipe(BaseModel):
        temperature: Kelvin

    def simulate(ctx: pydantic_ai.RunContext[int], recipe: Recipe) -> float:
        if recipe.temperature < 350:
            raise pydantic_ai.ModelRetry("Too cold.")
        return recipe.temperature * ctx.deps

    lab = make_lab("""
        agents: {assistant: {tools: [simulate]}}
        tools: {simulate: {effect: sandboxed, limits: {temperature: [300 K, 500 K]}}}
    """)
    server.script = [*(calls(("simulate", {"temperature": f"{t} K"})) for t in (320, 900, 400)), "Done."]
    run = lab.run(lw.adopt(with_pydantic_ai(server, [simulate]), run_options={"deps": 2}), {"prompt": "?"})
    assert [(row["status"], row["result"]) for row in run.calls()] == [("failed", None), ("refused", None), ("ok", 800)]
    assert "Too cold." in server.requests[1]["messages"][-1]["content"]


def test_a_hand_built_graph_with_plain_def_nodes_waits_and_resumes(lab, server, done):
    class Plan(BaseModel):
        temperature: Kelvin

    class State(TypedDict, total=False):
        goal: str
        temperature: float
        sample: str

    @langchain_tool
    def synthesize(temperature: float) -> str:
        """Make the sample."""
        done.append(temperature)
        return "ingot"

    planner = chat_model(server).with_structured_output(Plan)
    graph = StateGraph(State)
    graph.add_node("plan", lambda state: {"temperature": planner.invoke(state["goal"]).temperature})
    graph.add_node("make", lambda state: {"sample": synthesize.invoke({"temperature": state["temperature"]})})
    graph.add_edge(START, "plan").add_edge("plan", "make")
    server.script = ['{"temperature": "126.85 °C"}']
    run = lab.run(lw.adopt(graph.compile(), name="maker"), {"prompt": {"goal": "anneal"}})
    assert (run.status, done) == ("waiting", []), run.error
    lab.approve(lab.inbox()[0].id)
    assert lab.resume(run).result == {"goal": "anneal", "temperature": 400, "sample": "ingot"}
    assert (done, len(server.requests)) == ([400], 1)
    assert synthesize.invoke({"temperature": 1}) == "ingot"  # outside a run, nothing has changed


def test_an_adopted_agent_in_a_file_resumes_in_another_process(cli, write, server):
    write(
        "lab.py",
        f"""
        import labwarden as lw
        from langchain.agents import create_agent
        from langchain_openai import ChatOpenAI

        def pour(grams: float) -> str:
            "Pour the melt."
            return "poured"

        graph = create_agent(ChatOpenAI(model="small", base_url="{server.url}", api_key="none"), [pour])
        caster = lw.adopt(graph, name="caster")
        """,
    )
    server.script = [calls(("pour", {"grams": 5})), "Cast."]
    started = cli("run", "lab.py:caster", "--input", '{"prompt": "Cast it."}', "--json").json
    cli("approve", *started["waiting"])
    assert cli("resume", started["run"], "--json").json["result"] == "Cast."


def test_a_mistake_in_adopting_says_what_to_do(build):
    def simulate(x: int) -> int:
        """Simulate."""

    with pytest.raises(lw.BadInput, match="Did you mean 'simulate'"):
        lw.adopt(build(simulate), tools={"simulat": "read"})
    with pytest.raises(lw.BadInput, match=r"lab\.guard"):
        lw.adopt(object())
