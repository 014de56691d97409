"""A simulated plant whose calls end in every way that a call can."""

import asyncio
import time
from pathlib import Path
from typing import Annotated

import labwarden as lw

CONTRACT = """
budget: {gpu_hours: 1000}
agents:
  operator:
    tools: [compute, heat, vent, pour, open_valve, jam_valve, grind]
tools:
  compute: {limits: {size: [0, 100]}}
  vent: {expire_after: 0.001 s}
  pour: {approvals: 0}
"""
Kelvin = Annotated[float, lw.Unit("K")]


@lw.tool(effect="sandboxed", cost={"gpu_hours": 1})
async def compute(size: int, steps: int = 60) -> dict:
    if steps < 10:
        raise ValueError("it did not converge")
    return {"energy": size / 7}


def pretend(temperature: Kelvin) -> dict:
    return {"yield": temperature / 1000}


@lw.tool(effect="irreversible", rehearse=pretend)
def heat(temperature: Kelvin) -> dict:
    return {"yield": temperature / 1000}


@lw.tool(effect="irreversible", rehearse=lambda: None)
def vent() -> None:
    pass


@lw.tool(effect="irreversible", rehearse=lambda: None)
def pour() -> None:
    raise lw.NotDone("the crucible is empty")


@lw.tool(effect="reversible", undo=lambda: None, rehearse=lambda: "open")
def open_valve() -> str:
    return "open"


def jammed() -> None:
    raise OSError("the valve is stuck")


@lw.tool(effect="reversible", undo=jammed)
def jam_valve() -> str:
    return "open"


@lw.tool(effect="sandboxed")
def grind(until: str) -> None:
    while not Path(until).exists():
        time.sleep(0.02)


STEPS = {
    "ok": lambda: compute(5),
    "fail": lambda: compute(5, steps=2),
    "too big": lambda: compute(500),
    "heat": lambda: heat(500),
    "vent": vent,
    "pour": pour,
    "valve": open_valve,
    "jam": jam_valve,
    "grind": lambda: grind("done"),
}


@lw.agent(role="operator")
async def shift(steps: list[str], strict: bool = False) -> None:
    for ending in await asyncio.gather(*(STEPS[step]() for step in steps), return_exceptions=True):
        if strict and isinstance(ending, Exception):
            raise ending


@lw.agent(role="operator")
async def job(size: int, steps: int) -> dict:
    return await compute(size, steps)


@lw.agent(role="operator")
async def batch(temperature: Kelvin) -> dict:
    lw.label(f"Ni {temperature:g} K")
    return await heat(temperature)


@lw.agent(role="operator")
async def series(temperatures: list[Kelvin]) -> None:
    await lw.send("series", "starting")
    await asyncio.gather(*map(batch, temperatures), return_exceptions=True)


@lw.agent(role="operator")
async def best_of() -> dict:
    results = await asyncio.gather(compute(7), compute(14, steps=2), return_exceptions=True)
    return await heat(400 + max(result["energy"] for result in results if isinstance(result, dict)))
