import json
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic_ai import messages as ai
from pydantic_ai.models.function import FunctionModel

import labwarden as lw
from labwarden import team

Kelvin = Annotated[float, lw.Unit("K")]


@pytest.fixture
def bench():
    """A small lab whose yield peaks at x = 7, and which keeps what was really done to it."""
    done = []

    @lw.tool(effect="sandboxed", cost={"hours": 1})
    def assay(x: float, metal: str = "Ni") -> dict:
        done.append((x, metal))
        return {"yield": 100 - (x - 7) ** 2 - 5 * (metal == "Fe")}

    @lw.tool(effect="reversible", undo=lambda temperature: done.append(("cooled", temperature)))
    def warm(temperature: Kelvin) -> dict:
        done.append(("warmed", temperature))
        return {"temperature": temperature}

    @lw.tool(effect="irreversible", cost={"hours": 2}, rehearse=lambda temperature, sample="": {})
    def fire(temperature: Kelvin, sample: str = "") -> dict:
        done.append(("fired", temperature))
        return {"temperature": temperature}

    @lw.tool(effect="sandboxed")
    def broken(x: float, metal: str = "Ni") -> dict:
        raise RuntimeError("node down")

    return SimpleNamespace(
        done=done,
        assay=assay,
        warm=warm,
        fire=fire,
        tools=[assay, warm, fire, broken],
        goal=team.Goal(objective="Most yield", tool="assay", measure="yield", direction="max", deviation=5),
        candidates=[
            team.Candidate(name=f"{metal}{x}", args={"x": x, "metal": metal}, tags=[metal])
            for metal in ("Ni", "Cu", "Fe")
            for x in range(20)
        ],
    )


@pytest.fixture
def team_lab(make_lab, bench):
    return make_lab("""
        budget: {hours: 100}
        agents:
          operator: {tools: [assay, warm, fire, broken]}
        tools:
          fire: {limits: {temperature: [300 K, 500 K]}}
    """)


@pytest.fixture
def scripted():
    """A model that gives these replies in turn. A tuple is a tool call. `heard` is what it was last told each time."""

    def scripted(*replies):
        left, heard = list(replies), []

        def reply(messages, info):
            heard.append(" ".join(str(part.content) for part in messages[-1].parts))
            said = left.pop(0)
            return ai.ModelResponse(
                [ai.ToolCallPart(*said) if isinstance(said, tuple) else ai.TextPart(json.dumps(said))]
            )

        model = lw.model(FunctionModel(reply))
        model.heard = heard
        return model

    return scripted
