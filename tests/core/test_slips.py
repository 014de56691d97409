"""Mistakes that people make in a first lab. None may act on the world unnoticed."""

import asyncio
from typing import Annotated

import pytest

import labwarden as lw

dosed = []


@lw.tool(effect="irreversible", cost=lambda volume: {"titrant_ml": volume})
def dose(volume: Annotated[float, lw.Unit("mL")]):
    dosed.append(volume)
    if volume == 13:
        raise OSError("the pump went quiet")


@lw.tool(effect="read")
def lid_is_closed():
    return False


@lw.tool(effect="read")
def pour(volume: Annotated[float, lw.Unit("mililiter")]):
    return volume


@lw.agent
async def inspect_lid():
    return False


@lw.agent(role="operator")
async def titrate(volume: float = 1, check: str = ""):
    checks = {"ask": lambda: lw.ask("Is the lid closed?"), "lid_is_closed": lid_is_closed, "inspect_lid": inspect_lid}
    if not check or checks[check]():
        await dose(volume)


def contract(dosing, budget="titrant_ml"):
    agents = "agents: {operator: {tools: [dose, lid_is_closed, pour]}}"
    return f"budget: {{{budget}: 100}}\n{agents}\ntools: {{dose: {dosing}}}"


@pytest.fixture(autouse=True)
def clean_bench():
    dosed.clear()


@pytest.mark.parametrize("check", ["ask", "lid_is_closed", "inspect_lid"])
def test_a_forgotten_await_is_never_a_yes(make_lab, check):
    run = make_lab(contract("{approvals: 0}")).run(titrate, {"check": check})
    assert (f"{check} has not been done, since it was not awaited" in run.error, dosed) == (True, [])


def test_a_call_still_serves_wherever_asyncio_takes_a_coroutine(lab):
    @lw.agent
    async def every_way():
        async with asyncio.TaskGroup() as group:
            grouped = group.create_task(lid_is_closed())
        return [grouped.result(), await asyncio.wait_for(inspect_lid(), 60), *await asyncio.gather(lid_is_closed())]

    assert lab.run(every_way).result == [False] * 3


@pytest.mark.parametrize("spelling", ["titrant_mL", "titrant-mls"])
def test_a_misspelt_unit_does_not_lift_the_budget_of_a_cost_that_is_a_function(make_lab, spelling):
    run = make_lab(contract("{approvals: 0}", budget=spelling)).run(titrate)
    assert (f"the budget is for {spelling!r} (contract.yaml:2)" in run.error, dosed) == (True, [])


def test_an_edit_does_not_carry_a_call_past_an_approvers_bound_at_its_old_price(make_lab, cli):
    lab = make_lab(contract("{approvals: 2}"))
    ada, run = lab.acting_as(lab.people.add("ada", "view, approve")), lab.run(titrate)
    with pytest.raises(lw.Refused, match="An edit can change what"):
        lab.approve(run.waiting, edit={"volume": 90}, max_cost={"titrant_ml": 5})
    assert [request.priced for request in lab.approve(run.waiting, edit={"volume": 90})] == [False]
    assert "not known: 1 titrant_ml before the edit" in cli("inbox").out
    with pytest.raises(lw.Refused, match="An edit can change what"):
        ada.approve(run.waiting, max_cost={"titrant_ml": 5})
    ada.approve(run.waiting)
    assert (lab.resume(run).status, dosed, lab.budget(run)[0]["spent"]) == ("completed", [90], 90)


def test_a_request_says_in_what_unit_and_by_whom_it_is_decided(make_lab, cli):
    @lw.agent
    async def wonder():
        await lw.ask("Dead volume?", type=Annotated[float, lw.Unit("mL")])

    make_lab(contract("{approvals: 0}")).run(titrate, {"volume": 13})
    lab = make_lab(contract("{approvers: [ada, bob]}"))
    lab.run(wonder), lab.run(titrate)
    shown = cli("inbox").out
    assert [text for text in ("dose(volume=13.0 mL)", "a number in mL", "ada, bob") if text not in shown] == []


def test_a_hook_that_names_no_argument_of_its_tool_is_refused_where_it_is_defined():
    with pytest.raises(lw.BadInput, match=r"`undo=` needs 'temp'.*temperature"):
        lw.tool(lambda temperature: None, name="heat", effect="reversible", undo=lambda temp, result: None)


def test_a_misspelt_unit_in_the_code_is_blamed_on_the_code(make_lab):
    @lw.agent(role="operator")
    async def fill():
        return await pour("3 mL")

    lab = make_lab(contract("{approvals: 0}"))
    assert "the code declares it as lw.Unit('mililiter')" in lab.run(fill).error
    assert any("mililiter" in warning for warning in lab.contracts.check(workflow=fill)["warnings"])


@pytest.mark.parametrize(
    ("guess", "hint"),
    [
        (lambda lab, run: lab.approve(run), "`run.requests`"),
        (lambda lab, run: lab.approve(run.id), "is the id of a run"),
        (lambda lab, run: lab.resume(run.waiting[0]), "is the id of a request"),
        (lambda lab, run: lab.run(titrate, contract="contract.yaml"), r"lw.Lab\(contract="),
        (lambda lab, run: lab.fork(run, preview=True), "lab.preview"),
        (lambda lab, run: lab.fork(run, set="dose.volume=2"), "is a dict"),
        (lambda lab, run: lab.what_if(run, sweep="volume"), "lab.sweep"),
        (lambda lab, run: lab.verify("crate.zip"), "lab.verify_export"),
        (lambda lab, run: lab.why(run, "dose"), "titrate/dose#0"),
    ],
)
@pytest.mark.sqlite_only
def test_a_natural_guess_is_told_the_way(lab, guess, hint):
    with pytest.raises(lw.BadInput, match=hint):
        guess(lab, lab.run(titrate))
