"""The workflow of the store in released/format-1. Its runs name this module, so it must not change."""

import asyncio
import dataclasses
from typing import Annotated

import numpy as np

import labwarden as lw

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
