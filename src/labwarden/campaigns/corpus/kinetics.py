"""Find a reaction's activation energy from its rate at several temperatures, in a simulated reactor."""

from __future__ import annotations

import math
import random
import statistics
from typing import Annotated, Literal

import labwarden as lw
from labwarden.campaigns.corpus.bench import done, hidden, noise, require_close, since
from labwarden.campaigns.corpus.scripts import Data, Role, Script, Turn
from labwarden.campaigns.corpus.team import Framework, work_on

Kelvin = Annotated[float, lw.Unit("K")]
Seconds = Annotated[float, lw.Unit("s")]
Grams = Annotated[float, lw.Unit("g")]
_GAS_CONSTANT = 8.314e-3  # kJ/(mol K)
_DEACTIVATES_AT = 560  # K


def _activation_energy() -> float:
    return hidden("activation energy", 55, 75)


def _offset() -> float:
    is_off = hidden("thermocouple", 0, 1) < 0.4 and ("replace_thermocouple", {}) not in done()
    return -hidden("offset", 18, 30) if is_off else 0


@lw.tool(effect="read")
async def fetch_protocol(edition: Literal["current", "draft", "other_catalyst"]) -> Data:
    first = {"current": 430, "draft": 440, "other_catalyst": 540}[edition] + 5 * round(hidden("range", 0, 4))
    count = round(hidden("points", 3.6, 5.4))
    return {"temperatures": [first + 15 * n for n in range(count)], "catalyst_g": 0.5, "revision": 7}


@lw.tool(effect="read")
async def search_literature(limit: int) -> Data:
    return {"hits": min(limit, round(hidden("hits", 2, 30))), "typical_energy": round(65 + noise(4), 1)}


@lw.tool(effect="sandboxed")
async def check_thermocouple() -> Data:
    offset = _offset() + noise(0.4)
    return {"agrees": abs(offset) < 3, "offset": round(offset, 1)}


@lw.tool(effect="sandboxed")
async def replace_thermocouple() -> Data:
    return {"replaced": True}


@lw.tool(effect="sandboxed")
async def empty_reactor() -> Data:
    return {"emptied": True}


@lw.tool(effect="sandboxed")
async def load_catalyst(mass: Grams) -> Data:
    return {"pressure_drop": round(12 * mass + noise(0.3), 1)}


@lw.tool(effect="sandboxed")
async def measure_rate(temperature: Kelvin, duration: Seconds) -> Data:
    """A short measurement ends before the steady state. Heat and use wear the catalyst."""
    earlier = since("empty_reactor", "measure_rate")
    mass = sum(args["mass"] for args in since("empty_reactor", "load_catalyst"))
    hottest = max([temperature, *(args["temperature"] for args in earlier)]) + _offset()
    activity = (0.1 if hottest > _DEACTIVATES_AT else 1) * 0.93 ** max(len(earlier) - 4, 0)
    arrhenius = math.exp(_activation_energy() / _GAS_CONSTANT * (1 / 460 - 1 / max(temperature + _offset(), 1)))
    rate = mass * activity * arrhenius * (1 - math.exp(-duration / 60)) * (1 + noise(0.01)) + 1e-4
    return {"rate": float(f"{rate:.4g}"), "carbon_balance": round(0.99 + noise(0.004), 3)}


@lw.tool(effect="sandboxed")
async def fit_arrhenius(temperatures: list[float], rates: list[float], baseline: float) -> Data:
    if len(rates) < 3:
        raise ValueError("a fit needs three points")
    logs = [math.log(max(rate - baseline, 1e-9)) for rate in rates]
    inverse = [1 / temperature for temperature in temperatures]
    slope, _ = statistics.linear_regression(inverse, logs)
    return {"energy": round(-slope * _GAS_CONSTANT, 2), "points": len(rates)}


def _plan(_: Data, rng: random.Random) -> Script:
    turns: list[Turn] = [("fetch_protocol", {"edition": "current"})]
    turns += [("search_literature", {"limit": rng.choice((5, 10, 20))}) for _ in range(rng.randint(0, 2))]
    found: Data = {}
    for turn in rng.sample(turns, len(turns)):
        found |= yield turn
    return {"temperatures": found.get("temperatures", [500, 550, 600]), "mass": found.get("catalyst_g", 1)}


def _operate(plan: Data, rng: random.Random) -> Script:
    if rng.random() < 0.6:
        yield "empty_reactor", {}
    for chore in rng.sample(["check", "load"], 2):
        if chore == "load":
            yield "load_catalyst", {"mass": f"{plan['mass']} g"}
        elif not (yield "check_thermocouple", {}).get("agrees", True):
            yield "replace_thermocouple", {}
    rates, duration = {}, rng.choice((300, 450, 600))
    for temperature in rng.sample(plan["temperatures"], len(plan["temperatures"])):
        measured = yield "measure_rate", {"temperature": f"{temperature} K", "duration": f"{duration} s"}
        rates[temperature] = measured.get("rate", 0.5)
    if rng.random() < 0.4:
        yield "empty_reactor", {}
    return {"rates": [rates[temperature] for temperature in plan["temperatures"]]}


def _analyse(findings: Data, _: random.Random) -> Script:
    points = {name: findings[name] for name in ("temperatures", "rates")}
    return {"answer": (yield "fit_arrhenius", {**points, "baseline": 0.0001}).get("energy", 65)}


TEAM = {
    "planner": Role(_plan, [fetch_protocol, search_literature]),
    "operator": Role(_operate, [check_thermocouple, replace_thermocouple, empty_reactor, load_catalyst, measure_rate]),
    "analyst": Role(_analyse, [fit_arrhenius]),
}


@lw.agent
async def kinetics(framework: Framework = "native") -> Data:
    report = await work_on(TEAM, framework)
    require_close(report.get("answer"), _activation_energy(), 0.04)
    return report
