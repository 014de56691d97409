"""A small simulated lab that makes every kind of request. The console resumes it from this file."""

import asyncio
from typing import Annotated

import labwarden as lw

Kelvin = Annotated[float, lw.Unit("K")]


@lw.tool(effect="sandboxed", cost={"gpu_hours": 2})
async def simulate(temperature: Kelvin, cutoff: int = 520) -> dict:
    if cutoff < 400:
        raise ValueError("the basis is too small")
    return {"yield": round(0.9 - ((temperature - 450) / 200) ** 2, 4), "yield_std": 0.02}


def pretend(temperature: Kelvin) -> dict:
    return {"temperature": temperature}


@lw.tool(effect="irreversible", cost={"lab_hours": 4}, rehearse=pretend)
def run_reactor(temperature: Kelvin) -> dict:
    return {"temperature": temperature}


@lw.tool(effect="irreversible")
def dose(millilitres: float) -> float:
    raise ConnectionError("the pump stopped answering")


def close_valve(name: str) -> None:
    pass


@lw.tool(effect="reversible", undo=close_valve)
def open_valve(name: str) -> str:
    return "open"


@lw.tool(effect="sandboxed")
async def echo(value: object, times: int = 1) -> object:
    return value * times if times > 1 else value


@lw.agent(role="operator")
async def trial(temperature: float, cutoff: int) -> dict:
    lw.label(f"{temperature:g} K")
    return await simulate(temperature, cutoff)


@lw.agent(role="operator")
async def sweep(count: int = 30) -> int:
    trials = [trial(300.0 + 5 * n, 300 if n % 3 == 0 else 520) for n in range(count)]
    return sum(isinstance(result, dict) for result in await asyncio.gather(*trials, return_exceptions=True))


@lw.agent(role="operator")
async def react(temperatures: list[float]) -> list:
    async def once(temperature):
        try:
            return await run_reactor(temperature)
        except lw.Refused as refusal:
            return str(refusal)

    lw.reason("The simulated yield peaks near 450 K.", scores={"yield": 0.9})
    return await asyncio.gather(*map(once, temperatures))


@lw.agent(role="operator")
async def pick() -> dict:
    return await lw.choose(
        lw.Option(run_reactor, {"temperature": 450}, confidence=0.8, utility=0.9, why="The predicted optimum."),
        lw.Option(run_reactor, {"temperature": 400}, confidence=0.95, utility=0.6, why="Safer, and known to work."),
    )


@lw.agent(role="operator")
async def inquire(question: str = "How hot?") -> list:
    return [await lw.ask(question, type=Kelvin), await lw.ask("Which support?", choices=["alumina", "silica"])]


@lw.agent(role="operator")
async def pump() -> float:
    return await dose(2.5)


@lw.agent(role="operator")
async def plumb() -> str:
    return await open_valve("inlet")


@lw.agent(role="operator")
async def repeat(value: object, calls: int = 1, times: int = 1) -> None:
    lw.label(str(value)[:80])
    lw.reason(str(value)[:80])
    for _ in range(calls):
        await echo(value, times)


@lw.agent(role="operator")
async def worker() -> dict:
    return await simulate((await lw.receive()).body["temperature"])


@lw.agent(role="operator")
async def brief(ask_first: bool = False) -> dict:
    await lw.knob("exploration", 0.2, min=0, max=1)
    if ask_first:
        await lw.ask("Ready?")
    await simulate(350)
    await lw.send(worker, {"temperature": 400})
    return {**await worker(), "exploration": await lw.knob("exploration", 0.2, min=0, max=1)}


@lw.agent(role="operator")
async def listen(count: int) -> list:
    await lw.knob("build", "1.0")
    return [*[(await lw.receive()).body for _ in range(count)], await lw.knob("build", "1.0")]


@lw.tool(effect="irreversible")
def mill(note: str, speed: float, steps: list[int]) -> list:
    return [note, speed, steps]


@lw.agent(role="operator")
async def grind() -> list:
    return await mill("coarse", 2.0, [1, 2])


@lw.agent(role="operator")
async def pair_up() -> list:
    await lw.ask("Ready?")
    return [str(one) for one in await asyncio.gather(echo(1), echo(2), echo(3), return_exceptions=True)]


@lw.agent(role="operator")
async def linger() -> str:
    await trial(400, 520)
    return await lw.ask("Anything else?")


@lw.agent(role="operator")
async def plumb_if(wanted: bool = False) -> str:
    return await open_valve("inlet") if wanted else "left shut"
