# ruff: noqa: F811
import asyncio
import inspect
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from openai_server import calls, server  # noqa: F401
from waiting import until

import labwarden as lw

CONTRACT = """
    agents: {assistant: {tools: [heat]}}
    tools: {heat: {approvals: 0, limits: {temperature: [300 K, 500 K]}}}
"""


@pytest.fixture
def done():
    return []


@pytest.fixture
def heat(done):
    def heat(temperature: Annotated[float, lw.Unit("K")], minutes: int = 5) -> str:
        """Heat the sample."""
        done.append(temperature)
        return f"held at {temperature:g} K"

    return heat


def test_a_guarded_function_keeps_its_signature_and_meets_the_contract(make_lab, heat, done):
    lab = make_lab(CONTRACT + "    budget: {hours: 2}")
    guarded = lab.guard(heat, effect="irreversible", cost={"hours": 1})
    assert (inspect.signature(guarded), guarded.__doc__) == (inspect.signature(heat), heat.__doc__)
    assert [guarded("126.85 °C"), guarded(temperature=400)] == ["held at 400 K"] * 2
    for temperature, why in [(700, "limit"), (400, "budget"), ("3 m", "arguments")]:
        with pytest.raises(lw.Refused) as refusal:
            guarded(temperature)
        assert refusal.value.code == why
    lab.close()
    (run,) = lab.runs()
    assert (run.status, len(run.calls()), done) == ("completed", 5, [400, 400])
    assert lab.verify().ok
    with pytest.raises(lw.BadInput, match="no code to load"):
        lab.fork(run)


@pytest.mark.parametrize("do", ["abort", "abort-and-undo"])
def test_a_call_whose_result_aborts_the_run_is_not_said_to_be_refused(make_lab, heat, done, do):
    lab = make_lab(CONTRACT + f"    escalate: [{{after: heat, when: 'true', do: {do}}}]")
    guarded = lab.guard(heat, effect="reversible")
    assert guarded(400) == "held at 400 K"
    with pytest.raises(lw.Refused, match="Aborted at assistant/heat#0"):
        guarded(450)
    assert done == [400]


def test_a_guarded_call_blocks_until_a_person_decides(lab, heat, done):
    guarded = lab.guard(heat)
    with ThreadPoolExecutor() as pool:
        first, second = pool.submit(guarded, 400), pool.submit(guarded, 450)
        until(lambda: lab.store.exists and len(lab.inbox()) == 2)
        requests = {request.args["temperature"]: request.id for request in lab.inbox()}
        assert done == []
        lab.deny(requests[400], reason="not today")
        lab.approve(requests[450])
        assert (second.result(), "not today" in str(first.exception())) == ("held at 450 K", True)
    assert done == [450]


def test_a_call_that_cannot_wait_is_joined_later_by_another_process(make_lab, heat, done):
    first = make_lab()
    with pytest.raises(lw.Refused, match="pending"):
        first.guard(heat, wait=0)(400)
    first.close()
    second = make_lab()
    second.approve(second.inbox()[0].id)
    assert second.guard(heat)(400) == "held at 400 K"
    assert (done, len(second.runs())) == ([400], 1)


def test_an_async_function_runs_on_its_callers_loop_and_a_cancel_withdraws_its_request(lab):
    async def where(fail: bool = False) -> int:
        if fail:
            raise OSError("no sensor")
        lw.call().charge(reads=1)
        return id(asyncio.get_running_loop())

    async def main():
        read = lab.guard(where, effect="read")
        assert await read() == id(asyncio.get_running_loop())
        with pytest.raises(lw.ToolFailed, match="no sensor"):
            await read(True)
        asking = asyncio.ensure_future(lab.guard(where, name="act")())
        await asyncio.to_thread(until, lab.inbox)
        asking.cancel()
        await asyncio.to_thread(until, lambda: not lab.inbox())

    asyncio.run(main())
    assert [(row["status"], row["cost"]) for row in lab.runs()[0].calls()][::2] == [
        ("ok", {"reads": 1}),
        ("cancelled", {}),
    ]


def test_a_contract_that_names_no_such_tool_stops_the_first_call(make_lab, heat, done):
    lab = make_lab("agents: {assistant: {tools: [haet]}}")
    with pytest.raises(lw.BadInput, match="Did you mean 'heat'"):
        lab.guard(heat, effect="read")(400)
    assert (done, lab.runs()) == ([], [])


def heats_twice(server):
    server.script = [calls(("heat", {"temperature": t, "minutes": 5}), id=f"c{t}") for t in (700, 450)] + ["Done."]


def check_conversation(server, lab):
    assert list(server.requests[0]["tools"][0]["function"]["parameters"]["properties"]) == ["temperature", "minutes"]
    told = [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]
    assert ("above the limit" in told[0], told[1]) == (True, "held at 450 K")
    assert [row["status"] for row in lab.runs()[0].calls()] == ["refused", "ok"]


def test_guard_supervises_the_openai_agents_sdk(make_lab, server):
    import agents
    from openai import AsyncOpenAI

    def heat(ctx: agents.RunContextWrapper[str], temperature: Annotated[float, lw.Unit("K")], minutes: int = 5) -> str:
        """Heat the sample."""
        return f"{ctx.context} at {temperature:g} K"

    agents.set_trace_processors([])
    lab = make_lab(CONTRACT)
    heats_twice(server)
    model = agents.OpenAIChatCompletionsModel("small", AsyncOpenAI(base_url=server.url, api_key="none"))
    tool = agents.function_tool(lab.guard(heat), failure_error_function=lambda ctx, error: str(error))
    operator = agents.Agent(name="operator", model=model, tools=[tool])
    result = agents.Runner.run(operator, "Heat it.", context="held", run_config=agents.RunConfig(tracing_disabled=True))
    assert asyncio.run(result).final_output == "Done."
    check_conversation(server, lab)
