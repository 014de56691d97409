"""Forks never repeat, or pretend to have done, something in the real world."""

from typing import Annotated

import pytest

import labwarden as lw

Kelvin = Annotated[float, lw.Unit("K")]
done = []
FREE_HAND = """
agents: {operator: {tools: [heat, stir, gauge, weigh, synthesise, quench]}}
tools: {quench: {approvals: 0}}
"""


@pytest.fixture(autouse=True)
def nothing_done_yet():
    done.clear()


@lw.tool(effect="reversible", resource="furnace", rehearse=lambda degrees: "as if", undo=lambda: done.append("cool"))
def heat(degrees: int):
    done.append(f"heat {degrees}")


@lw.tool(effect="reversible", resource="furnace", rehearse=lambda: "as if")
def stir():
    done.append("stir")


@lw.tool(effect="read", resource="furnace")
def gauge() -> int:
    done.append("gauge")
    return len(done)


@lw.tool(effect="read", resource="balance")
def weigh() -> int:
    done.append("weigh")
    return len(done)


@lw.tool(effect="irreversible", rehearse=lambda temperature: "a rehearsed batch")
def synthesise(temperature: Kelvin) -> str:
    done.append(f"synthesise {temperature:g}")
    return "a real batch"


@lw.tool(effect="irreversible")
def quench(fails: bool = False):
    done.append("quench")
    if fails:
        raise OSError("the link dropped")


@lw.agent(role="operator")
async def protocol(steps: list[str]):
    calls = {"heat": lambda: heat(100), "stir": stir, "gauge": gauge, "weigh": weigh, "quench": quench}
    return [await (quench(True) if step == "botch" else calls[step]()) for step in steps]


@lw.agent(role="operator")
async def synthesis(temperature: float):
    return await synthesise(temperature)


@pytest.fixture
def synthesised(lab):
    run = lab.run(synthesis, {"temperature": 450})
    lab.approve(run.waiting)
    return lab.resume(run)


@pytest.mark.parametrize(
    "steps", [["stir"], ["stir", "heat"], ["heat", "heat", "stir"]], ids=["dropped", "reordered", "doubled"]
)
def test_no_reading_is_reused_once_the_history_of_its_resource_differs(make_lab, steps):
    lab = make_lab(FREE_HAND)
    run = lab.run(protocol, {"steps": ["gauge", "heat", "stir", "gauge", "weigh"]})
    done.clear()
    fork = lab.fork(run, input={"steps": ["gauge", *steps, "gauge", "weigh"]})
    assert [call["reused"] for call in fork.calls() if call["effect"] == "read"] == [True, False, True]
    assert done == ["gauge"]


def test_the_same_history_is_reused_whole(make_lab):
    lab = make_lab(FREE_HAND)
    run = lab.run(protocol, {"steps": ["heat", "gauge", "stir", "gauge"]})
    done.clear()
    assert (lab.fork(run, live=True).result, done) == (run.result, [])


def test_an_old_approval_does_not_cover_changed_inputs(lab, synthesised):
    fork = lab.fork(synthesised, input={"temperature": 480}, live=True)
    assert (fork.status, done) == ("waiting", ["synthesise 450"])
    assert fork.requests[0].args == {"temperature": 480}


def test_a_fork_that_waits_at_once_goes_on_when_resumed(lab, synthesised):
    before = [record.body for record in lab._store.read(synthesised.id)]
    fork = lab.fork(synthesised, set={"synthesise.temperature": "200 °C"}, live=True)
    lab.approve(fork.waiting)
    assert (lab.resume(fork).result, done) == ("a real batch", ["synthesise 450", "synthesise 473.15"])
    assert [record.body for record in lab._store.read(synthesised.id)] == before


def test_world_changing_calls_are_rehearsed_and_never_reused_live(lab, synthesised):
    rehearsed = lab.fork(synthesised, input={"temperature": 480})
    assert (rehearsed.result, rehearsed.calls()[0]["rehearsed"], len(done)) == ("a rehearsed batch", True, 1)
    assert lab.fork(rehearsed, live=True).status == "waiting"


def test_with_no_stand_in_the_fork_stops_and_says_so(make_lab):
    lab = make_lab(FREE_HAND)
    fork = lab.fork(lab.run(protocol, {"steps": []}), input={"steps": ["quench"]})
    assert (fork.status, done) == ("paused", [])
    assert "no `rehearse=` stand-in" in fork.error
    assert "no stand-in" in lab.preview(fork).certain[0].waits
    assert (lab.fork(fork, live=True).status, done) == ("completed", ["quench"])


def test_a_live_repeat_asks_even_where_the_contract_does_not(make_lab):
    lab = make_lab(FREE_HAND)
    run = lab.run(protocol, {"steps": ["quench"]})
    fork = lab.fork(lab.fork(run), input={"steps": ["quench", "quench"]}, live=True)
    assert done == ["quench"]
    assert f"run {run.id} has already called quench" in fork.requests[0].why[0]


def test_a_call_in_doubt_blocks_a_live_fork_until_it_is_settled(make_lab):
    lab = make_lab(FREE_HAND)
    run = lab.run(protocol, {"steps": ["botch"]})
    for parent in (run, lab.fork(run)):
        with pytest.raises(lw.BadInput, match=f"quench#0 of run {run.id} is under way or in doubt"):
            lab.fork(parent, live=True)
    lab.settle(run.waiting[0], "done")
    assert (lab.fork(lab.resume(run), live=True).status, done) == ("completed", ["quench"])


def test_what_was_undone_is_not_reused(make_lab):
    lab = make_lab(FREE_HAND)
    run = lab.run(protocol, {"steps": ["heat", "gauge"]})
    lab.undo(run)
    assert [call["reused"] for call in lab.fork(run).calls()] == [False, False]


def test_a_live_fork_does_not_step_round_the_pause_that_stopped_its_parent(make_lab):
    lab = make_lab(FREE_HAND + "escalate: [{after: weigh, when: result > 0, do: pause}]")
    run = lab.run(protocol, {"steps": ["weigh", "quench"]})
    assert (lab.fork(run, live=True).status, "quench" in done) == ("paused", False)


def test_a_live_fork_asks_about_a_plan_again(lab):
    @lw.agent
    async def planner():
        return await lw.propose("Anneal", {"hours": 2})

    run = lab.run(planner)
    lab.approve(run.waiting)
    assert lab.fork(lab.resume(run)).result == {"hours": 2}
    assert lab.fork(run, live=True).requests[0].kind == "plan"


def test_only_an_admin_forks_under_another_contract(make_lab, write):
    lab = make_lab(FREE_HAND)
    run = lab.run(protocol, {"steps": []})
    student = lab.acting_as(lab.people.add("student", ["run", "view"]))
    assert student.fork(run).status == "completed"
    with pytest.raises(lw.Refused, match="admin"):
        student.fork(run, contract=write("loose.yaml", "version: 1"))
