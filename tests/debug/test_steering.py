import asyncio
from typing import Annotated

import pytest
from waiting import until

import labwarden as lw

Kelvin = Annotated[float, lw.Unit("K")]
CONTRACT = """
budget: {gpu_hours: 10}
knobs: {exploration: [0, 0.8]}
agents:
  explorer: {tools: [probe], knobs: [exploration]}
  overseer: {knobs: [exploration]}
tools: {probe: {limits: {temperature: [300 K, 500 K]}}}
"""


@lw.tool(effect="sandboxed", cost={"gpu_hours": 2})
async def probe(temperature: Kelvin) -> float:
    return temperature / 1000


@lw.agent
async def listener(count: int):
    lw.join("crew")
    return [((message := await lw.receive()).sender, message.body) for _ in range(count)]


@lw.agent
async def speaker():
    await lw.send(listener, "first")
    await lw.publish("crew", "second")
    await lw.send(listener, "third")
    return await probe(400)


@lw.agent
async def crew(count: int = 3):
    return await asyncio.gather(listener(count), speaker())


@lw.agent
async def overseer(value: float):
    await lw.turn_knob("exploration", value, "the last probe stalled")


@lw.agent
async def explorer(oversee: float | None = None):
    seen = []
    for _ in range(2):
        seen.append(await lw.knob("exploration", 0.2, min=0, max=1))
        await lw.knob("stop_when", "converged", choices=["converged", "never"])
        await (lw.receive() if oversee is None else overseer(oversee))
        try:
            seen.append(await probe(450))
        except lw.Refused as refusal:
            seen.append(refusal.code)
    return seen


def finish(lab, run):
    for _ in range(2):
        lab.send(run, "go")
    return lab.resume(run).result


def test_messages_are_recorded_and_replay(lab):
    run = lab.run(crew)
    assert run.result[0] == [("speaker", "first"), ("speaker", "second"), ("speaker", "third")]
    assert [call["kind"] for call in run.calls(effects=True)].count("message") == 3
    assert lab.replay(run).ok


def test_a_paused_run_goes_one_call_at_a_time(lab):
    run = lab.run(crew, paused=True)
    for path in ("send#0", "publish#0", "send#1", "probe#0"):
        assert (run.status, [held.path for held in lab.queue(run)]) == ("paused", [f"crew/speaker#0/{path}"])
        lab.step(run)
    assert run.status == "completed"


def test_queued_messages_and_calls_can_be_edited_dropped_and_added_to(lab):
    run = lab.run(crew, paused=True)
    lab.edit_queued(lab.queue(run)[0], {"new": "words"})
    lab.drop_queued(lab.resume(run).waiting[0])
    lab.send(run, "from outside", to="listener")
    lab.resume(run)
    lab.step(run)
    with pytest.raises(lw.BadInput, match="Did you mean 'temperature'"):
        lab.edit_queued(lab.queue(run)[0], {"temprature": 1})
    lab.edit_queued(lab.queue(run)[0], {"temperature": "500 K"})
    heard, probed = lab.proceed(run).result
    assert ([body for _, body in heard], probed) == ([{"new": "words"}, "from outside", "third"], 0.5)
    assert heard[1][0].startswith("person:")
    assert lab.replay(run).ok
    assert lab.fork(run).result == run.result


def test_a_live_run_can_be_paused_stepped_and_let_go(make_lab):
    lab = make_lab(CONTRACT)
    run = lab.start(explorer)
    until(lambda: [call["kind"] for call in run.calls(effects=True)].count("knob") == 2)
    lab.pause(run)
    for _ in range(2):
        lab.send(run, "go")
    assert until(lambda: lab.queue(run))[0].path == "explorer/probe#0"
    lab.step(run)
    until(lambda: [held.path for held in lab.queue(run)] == ["explorer/probe#1"])
    assert run.live
    lab.proceed(run)
    assert run.wait().result == [0.2, 0.45, 0.2, 0.45]


@pytest.mark.parametrize(("name", "stops"), [("probe", ["probe#0"]), ("listener", ["send#0", "send#1"])])
def test_a_breakpoint_holds_a_tools_calls_or_an_agents_mail(lab, name, stops):
    run = lab.run(crew, paused=True)
    lab.set_breakpoint(run, name)
    for path in stops:
        lab.proceed(run)
        assert [held.path for held in lab.queue(run)] == [f"crew/speaker#0/{path}"]
    assert lab.proceed(run).status == "completed"


def test_clearing_a_breakpoint_lets_its_calls_go(lab):
    run = lab.run(crew, paused=True)
    lab.set_breakpoint(run, "probe")
    lab.proceed(run)
    assert lab.set_breakpoint(run, "probe", on=False) == []
    assert lab.resume(run).status == "completed"


def test_stepping_does_not_approve_what_the_gate_asks_about(lab):
    @lw.tool
    def ignite():
        raise AssertionError

    @lw.agent
    async def igniter():
        await ignite()

    run = lab.run(igniter, paused=True)
    assert len(lab.step(run, 5)) == 1
    assert [request.kind for request in run.requests] == ["approval"]
    with pytest.raises(lw.BadInput, match="not in a queue"):
        lab.drop_queued(run.waiting[0])


def test_unknown_names_and_ended_runs_are_refused(lab):
    run = lab.run(crew, paused=True)
    with pytest.raises(lw.BadInput, match="Did you mean 'probe'"):
        lab.set_breakpoint(run, "prob")
    with pytest.raises(lw.BadInput, match="Did you mean 'listener'"):
        lab.send(run, "hello", to="listner")
    with pytest.raises(lw.BadInput, match="Fork it instead"):
        lab.pause(lab.proceed(run))


def test_steering_needs_its_scope_and_no_other(lab):
    run = lab.run(crew, paused=True)
    with pytest.raises(lw.Refused, match="steer"):
        lab.acting_as(lab.people.add("guest", ["view", "approve"])).step(run)
    assert len(lab.acting_as(lab.people.add("pilot", ["steer"])).step(run)) == 1


def test_a_turned_knob_is_recorded_with_who_and_why_and_replays(make_lab):
    lab = make_lab(CONTRACT)
    run = lab.run(explorer)
    turned = lab.turn_knob(run, "exploration", 0.7, "too timid")
    assert (turned["value"], turned["max"], turned["turns"][0]["reason"]) == (0.7, 0.8, "too timid")
    assert finish(lab, run) == [0.2, 0.45, 0.7, 0.45]
    assert lab.replay(run).ok
    assert lab.fork(run).result == run.result
    assert lab.fork(run, knobs={"exploration": 0.1}).result == [0.1, 0.45, 0.1, 0.45]
    (decision,) = (node for node in lab.why(run, "explorer/knob#2", depth=1).nodes.values() if node.kind == "decision")
    assert decision.text == f"turned by {turned['turns'][0]['by']}: too timid"


@pytest.mark.parametrize(
    ("name", "value", "says"),
    [
        ("exploration", 0.9, "outside the contract's range"),
        ("exploration", float("nan"), "outside"),
        ("exploration", "high", "type float"),
        ("exploration", True, "type float"),
        ("stop_when", "nevr", "Did you mean 'never'"),
        ("budget.gpu_hours", 11, "from 0 to the contract's 10"),
        ("limit.probe.temperature", "300 °C", "outside the contract's limits"),
        ("limit.probe.temperature", "3 bar", "measures"),
        ("limit.probe.temperature", [450, 400], "lowest value is above"),
        ("explore", 0.5, "Did you mean 'exploration'"),
    ],
)
def test_a_knob_never_passes_its_type_range_or_the_contract(make_lab, name, value, says):
    lab = make_lab(CONTRACT)
    run = lab.run(explorer)
    with pytest.raises(lw.BadInput, match=says):
        lab.turn_knob(run, name, value, "to see")
    assert not any(knob["turns"] for knob in lab.knobs(run))


@pytest.mark.parametrize(
    ("name", "value", "result"),
    [("budget.gpu_hours", 3, [0.2, 0.45, 0.2, "budget"]), ("limit.probe.temperature", "150 °C", [0.2, "limit"] * 2)],
)
def test_a_budget_ceiling_and_a_safety_threshold_bind_the_gate_and_later_forks(make_lab, name, value, result):
    lab = make_lab(CONTRACT)
    run = lab.run(explorer)
    lab.turn_knob(run, name, value, "caution")
    assert finish(lab, run) == result
    assert lab.fork(run).result == result


def test_only_an_overseer_that_the_contract_names_turns_a_knob_and_within_its_range(make_lab):
    lab = make_lab(CONTRACT)
    run = lab.run(explorer, {"oversee": 0.6})
    assert run.result == [0.2, 0.45, 0.6, 0.45]
    assert lab.knobs(run)[0]["turns"][0]["by"] == "agent:overseer"
    assert lab.replay(run).ok
    assert lab.fork(run, input={"oversee": 0.4}).result == [0.2, 0.45, 0.4, 0.45]
    assert "outside the contract's range" in lab.run(explorer, {"oversee": 0.9}).error
    unnamed = make_lab(CONTRACT.replace("overseer: {knobs: [exploration]}", "overseer: {}"))
    assert "does not list it" in unnamed.run(explorer, {"oversee": 0.6}).error
