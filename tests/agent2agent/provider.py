"""Agents for tests to call. Tools wait for files in `folder`, so that a test decides when they go on."""

import asyncio
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel

import labwarden as lw

Kelvin = Annotated[float, lw.Unit("K")]


def mark(folder, name):
    with Path(folder, name).open("a") as marks:
        marks.write("x")


class Yield(BaseModel):
    temperature: float
    fraction: float


@lw.tool(effect="sandboxed")
def simulate(temperature: Kelvin, steps: int) -> Yield:
    for step in range(1, steps + 1):
        lw.call().progress(step / steps, f"step {step}", partial={"step": step} if step % 2 == 0 else None)
    return Yield(temperature=temperature, fraction=temperature / 1000)


@lw.tool(effect="irreversible")
def heat(folder: str) -> str:
    mark(folder, "heated")
    return "hot"


@lw.tool(effect="sandboxed")
def prepare(folder: str) -> None:
    mark(folder, "prepared")


@lw.tool(effect="sandboxed")
async def hold(folder: str) -> str:
    mark(folder, "holding")
    while not Path(folder, "go").exists():
        await asyncio.sleep(0.02)
    return "released"


@lw.tool(effect="sandboxed")
def write_copies(source: lw.File, copies: int) -> lw.File:
    (path := lw.call().folder / "copies.txt").write_bytes(source.read_bytes() * copies)
    return lw.File(path)


@lw.agent(role="operator")
async def predict(temperature: Kelvin, steps: int = 0) -> Yield:
    """Predict the yield at a temperature."""
    return await simulate(temperature, steps)


@lw.agent
async def greet(name: str) -> str:
    return f"Hello, {name}"


@lw.agent
async def echo(value: dict) -> dict:
    return value


@lw.agent
async def clarify() -> dict:
    cutoff = await lw.ask("Which cutoff?", type=int)
    return {"cutoff": cutoff, "functional": await lw.ask("Which functional?", choices=["PBE", "RPBE"])}


@lw.agent
async def synthesize(folder: str) -> str:
    return await heat(folder)


@lw.agent
async def slow(folder: str) -> str:
    await prepare(folder)
    return await hold(folder)


@lw.agent
async def copy(source: lw.File, copies: int = 1, more: dict[str, list[lw.File]] | None = None) -> dict:
    return {"name": source.path.name, "output": await write_copies(source, copies)}


@lw.agent
async def _check(value: int) -> int:
    if value < 0:
        raise ValueError("it did not converge")
    return value


@lw.agent
async def batch(values: list[int]) -> int:
    results = await asyncio.gather(*map(_check, values), return_exceptions=True)
    return sum(result for result in results if isinstance(result, int))


@lw.agent
async def broken() -> str:
    raise ValueError("no licence")
