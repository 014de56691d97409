from typing import Annotated, TypedDict

import pytest
from pydantic import BaseModel

import labwarden as lw
from labwarden import team


class Structure(BaseModel):
    structure: str


class Prediction(TypedDict):
    temperature: Annotated[float, lw.Unit("K")]


@lw.tool(effect="sandboxed")
def build(formula: str) -> Structure:
    return Structure(structure=f"fcc {formula}")


@lw.tool(effect="sandboxed", cost={"gpu_hours": 6})
def simulate(structure: str, steps: int = 10) -> Prediction:
    return {"temperature": 400 + steps}


@lw.tool(effect="irreversible", cost={"lab_hours": 4})
def validate(formula: str, temperature: Annotated[float, lw.Unit("K")]) -> str:
    return f"{formula} at {temperature:g} K"


@lw.tool(effect="irreversible")
def bake(temperature: Annotated[float, lw.Unit("°C")]) -> None: ...


TOOLS = [validate, bake, simulate, build]


def composed(lab, last="validate", model=None, **given):
    @lw.agent(role="operator")
    async def lead():
        draft = await team.compose("Test CuZn", TOOLS, last=last, given=given, model=model)
        return (await team.operator(await team.review(draft, tools=TOOLS), TOOLS))[last].result

    return lab.run(lead)


def test_tools_are_chained_by_what_they_take_and_give(lab):
    run = composed(lab, formula="CuZn", steps=75)
    assert [step["id"] for step in run.requests[0].args["steps"]] == ["build", "simulate", "validate"]
    assert run.requests[0].fields["details"]["critique"]["cost"] == {"gpu_hours": 6, "lab_hours": 4}
    while run.waiting:
        lab.approve(run.waiting)
        lab.resume(run)
    assert run.result == "CuZn at 475 K"


@pytest.mark.parametrize(
    ("last", "given", "problem"),
    [
        ("validate", {}, "validate needs formula"),
        ("validate", {"formual": "Cu"}, "Did you mean 'formula'?"),
        ("bake", {"formula": "Cu"}, "simulate gives temperature in K, and bake takes temperature in °C"),
    ],
)
def test_a_chain_that_cannot_be_made_says_why(lab, last, given, problem):
    run = composed(lab, last, **given)
    assert (problem in run.error, run.calls()) == (True, [])


def test_a_model_may_lay_out_other_steps_with_the_same_tools(lab, scripted):
    step = {"id": "validate", "tool": "validate", "args": {"formula": "Cu", "temperature": "450 K"}}
    model = scripted({"answer": {"steps": [{"id": "a", "tool": "melt"}]}}, {"answer": {"steps": [step]}})
    (request,) = composed(lab, model=model, formula="Cu").requests
    assert ([one["args"] for one in request.args["steps"]], "no tool but" in model.heard[1]) == ([step["args"]], True)
