"""A starter lab: find the temperature that gives the most B in A -> B -> C, then ask to run the reactor.

labwarden run lab.py:screen --contract contract.yaml
labwarden approve ID
labwarden resume RUN
"""

import asyncio
import math
from collections.abc import Sequence
from typing import Annotated, Any

from scipy.integrate import solve_ivp

import labwarden as lw

# A tool gets kelvin, whether its caller says 450, "450 K" or "176.85 °C".
Kelvin = Annotated[float, lw.Unit("K")]


def batch(temperature: Kelvin) -> dict[str, float]:
    """The yield of B after ten minutes. The rate constants are made up: put your own science here."""
    forming = 2e4 * math.exp(-7000 / temperature)
    decaying = 5e7 * math.exp(-11500 / temperature)
    solved = solve_ivp(lambda _, c: [-forming * c[0], forming * c[0] - decaying * c[1]], (0, 600), [1, 0], "LSODA")
    return {"temperature": temperature, "yield": round(float(solved.y[1, -1]), 4)}


# A tool is a function that agents may call. Each call is checked against the contract and recorded.
# `effect` says what it does to the world: read, sandboxed, reversible or irreversible.
@lw.tool(effect="sandboxed", cost={"cpu_hours": 1}, check=lambda result: 0 <= result["yield"] <= 1)
def simulate(temperature: Kelvin) -> dict[str, float]:
    return batch(temperature)


# An irreversible call waits for a person and is never repeated on a guess.
# `rehearse` stands in for it in dry runs and forks.
@lw.tool(effect="irreversible", cost={"lab_hours": 4}, rehearse=batch)
def run_reactor(temperature: Kelvin) -> dict[str, float]:
    return batch(temperature)  # a simulated instrument: call your own here


# An agent is a plain async function. Resuming runs it again and feeds it what was recorded,
# so it reaches files, networks and instruments only through tools.
@lw.agent(role="operator")
async def screen(temperatures: Sequence[Kelvin] = (400, 420, 440, 460, 480, 500)) -> dict[str, Any]:
    results = await asyncio.gather(*(simulate(temperature) for temperature in temperatures))
    best = max(results, key=lambda result: result["yield"])
    lw.reason(f"{best['temperature']:g} K has the best simulated yield, {best['yield']:.0%}.")
    try:
        return await run_reactor(best["temperature"])
    except lw.Refused as refusal:  # the contract or a person said no
        return {"skipped": str(refusal)}
