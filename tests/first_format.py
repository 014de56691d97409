"""The workflows of the store in released/format-1. Its runs name this module, so it must not change."""

import asyncio
import dataclasses
import datetime
import decimal
import enum
import pathlib
import uuid
from typing import Annotated

import numpy as np
import pint
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

import labwarden as lw
from labwarden import team

Kelvin = Annotated[float, lw.Unit("K")]
executed = []


@dataclasses.dataclass
class Scan:
    temperature: float
    spectrum: np.ndarray
    peak: tuple


@lw.tool(effect="sandboxed", version="1", cost={"gpu_hours": 2}, check=lambda scan: scan.temperature < 480)
def simulate(temperature: Kelvin) -> Scan:
    executed.append(("simulate", temperature))
    return Scan(temperature, np.arange(400) * temperature, (float("inf"), 2**60))


@lw.tool(effect="irreversible", version="1", cost={"lab_hours": 4}, rehearse=lambda temperature: "rehearsed")
def run_reactor(temperature: Kelvin) -> str:
    executed.append(("run_reactor", temperature))
    return f"ran at {temperature:g} K"


@lw.agent(role="operator", version="1")
async def evaluate(temperature):
    lw.label(f"{temperature:g} K")
    try:
        return (await simulate(temperature)).spectrum[1]
    except lw.ToolFailed:
        return 0


@lw.agent(role="operator", version="1")
async def screen(temperatures: list[Kelvin]) -> list:
    best = float(max(await asyncio.gather(*map(evaluate, temperatures))))
    await asyncio.sleep(0.01)
    lw.reason("The hottest that passed.", scores={"best": best})
    return [await lw.ask("Which catalyst?"), await lw.knob("margin", 10.0), await run_reactor(best)]


class Phase(enum.Enum):
    FCC = "fcc"


EVERY_TAG = [
    *(-0.0, -(2**70), b"\xff", (1, 2), {3}, frozenset("a"), 1j, {1: "one"}, range(3), Phase.FCC, np.float32(0.1)),
    *(datetime.datetime(2026, 1, 2, 3, tzinfo=datetime.UTC), datetime.date(2026, 1, 2), datetime.time(3)),
    *(datetime.timedelta(1, 2), decimal.Decimal("0.10"), uuid.UUID(int=1), pathlib.Path("a/b")),
    *(pint.Quantity(2.5, "eV"), lw.Source("doi:10.0/none", "Some text."), ["long " * 40] * 30),
]


@lw.tool(effect="irreversible", version="1")
def deposit(values: list) -> None:
    executed.append(("deposit", len(values)))
    raise ConnectionError("the line dropped")


@lw.agent(role="operator", version="1")
async def in_doubt() -> list:
    await deposit(EVERY_TAG)
    return EVERY_TAG


@lw.tool(effect="sandboxed", version="1", cost={"gpu_hours": 1})
def assay(ph: float) -> dict:
    executed.append(("assay", ph))
    return {"activity": 10 - (ph - 7) ** 2}


def scripted(messages, info):
    executed.append(("model", len(messages)))
    part = ToolCallPart("assay", {"ph": 6}, "call-1") if len(messages) == 1 else TextPart(f"Reply {len(messages)}.")
    return ModelResponse([part])


llm = lw.model(FunctionModel(scripted), name="llm")


@lw.agent(role="operator", version="1")
async def converse() -> list:
    chat = llm.chat("You run assays.", tools=[assay])
    return [await chat("Try one."), await chat(await lw.ask("What next?"))]


@lw.agent(role="operator", version="1")
async def optimise() -> str:
    goal = team.Goal(objective="Most activity", tool="assay", measure="activity", direction="max")
    study = team.Study(goal, [team.Candidate(name=f"pH {ph}", args={"ph": ph}) for ph in range(4, 10)], [assay])
    await study.search(evaluations=6)
    await lw.ask("Sum up?")
    return (await study.summarize()).best[0].name
