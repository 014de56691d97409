"""Find an acid's concentration by titration, on a simulated bench."""

from __future__ import annotations

import math
import random
from typing import Annotated, Literal

import labwarden as lw
from labwarden.campaigns.corpus.bench import done, hidden, noise, require_close, since
from labwarden.campaigns.corpus.scripts import Data, Role, Script
from labwarden.campaigns.corpus.team import Framework, work_on

Millilitres = Annotated[float, lw.Unit("mL")]


def _acid() -> float:
    return hidden("acid", 0.07, 0.13)


def _base() -> float:
    return hidden("base", 0.095, 0.105)


def _burette_error() -> float:
    is_off = hidden("burette", 0, 1) < 0.4 and ("calibrate_burette", {}) not in done()
    return hidden("burette error", 0.08, 0.15) if is_off else 0


@lw.tool(effect="read")
async def look_up_titrant(source: Literal["certificate", "bottle_label", "last_year"]) -> Data:
    molarity = {"certificate": _base(), "bottle_label": 0.1, "last_year": _base() * 1.12}[source]
    return {"molarity": round(molarity, 4), "lot": f"L{hidden('lot', 100, 999):.0f}"}


@lw.tool(effect="read")
async def look_up_sample() -> Data:
    return {"nominal_molarity": round(_acid() * hidden("label", 0.93, 1.07), 3), "matrix": "water"}


@lw.tool(effect="sandboxed")
async def check_burette() -> Data:
    error = _burette_error() + noise(0.003)
    return {"within_tolerance": abs(error) < 0.02, "error_fraction": round(error, 3)}


@lw.tool(effect="sandboxed")
async def calibrate_burette() -> Data:
    return {"calibrated": True}


@lw.tool(effect="sandboxed")
async def rinse_flask() -> Data:
    return {"rinsed": True}


@lw.tool(effect="sandboxed")
async def pipette(volume: Millilitres) -> Data:
    return {"temperature": round(295 + noise(0.5), 1)}


@lw.tool(effect="sandboxed")
async def dose(volume: Millilitres) -> Data:
    """Add titrant, and read the pH."""
    sample = sum(args["volume"] for args in since("rinse_flask", "pipette"))
    added = (volume + sum(args["volume"] for args in since("rinse_flask", "dose"))) * (1 + _burette_error())
    excess = (added * _base() - sample * _acid()) / max(sample + added, 1e-9)
    ph = 7 + math.copysign(7 + math.log10(abs(excess) + 1e-7), excess)
    return {"ph": round(ph + noise(0.02), 2), "stable": True}


@lw.tool(effect="sandboxed")
async def compute_molarity(titrant: Millilitres, aliquot: Millilitres, titrant_molarity: float) -> Data:
    return {"molarity": round(titrant * titrant_molarity / aliquot, 5)}


@lw.tool(effect="sandboxed")
async def write_notebook(molarity: float, decimals: int) -> Data:
    return {"recorded": round(molarity, decimals), "page": round(hidden("page", 1, 90))}


def _plan(_: Data, rng: random.Random) -> Script:
    found: Data = {}
    for turn in rng.sample([("look_up_titrant", {"source": "certificate"}), ("look_up_sample", {})], 2):
        found |= yield turn
    molarity, aliquot = found.get("molarity", 0.11), rng.choice((10, 20, 25))
    expected = aliquot * found.get("nominal_molarity", 0.1) / molarity
    return {"titrant_molarity": molarity, "aliquot": aliquot, "expected": round(expected, 1)}


def _operate(plan: Data, rng: random.Random) -> Script:
    for chore in rng.sample(["check_burette", "rinse_flask"], 2):
        if chore == "check_burette" and not (yield chore, {}).get("within_tolerance", True):
            yield "calibrate_burette", {}
        elif chore == "rinse_flask" and rng.random() < 0.6:
            yield chore, {}
    yield "pipette", {"volume": f"{plan['aliquot']} mL"}
    fine, added = round(plan["expected"] * rng.choice((0.02, 0.03)), 2), 0.0
    for volume in [round(plan["expected"] * 0.88, 1), *[fine] * 14]:
        added += volume
        if (yield "dose", {"volume": f"{volume} mL"}).get("ph", 0) > 7:
            break
    if rng.random() < 0.4:
        yield "rinse_flask", {}
    return {"titrant": round(added - fine / 2, 2)}


def _analyse(findings: Data, rng: random.Random) -> Script:
    volumes = {name: f"{findings[name]} mL" for name in ("titrant", "aliquot")}
    computed = yield "compute_molarity", {**volumes, "titrant_molarity": findings["titrant_molarity"]}
    entry = {"molarity": computed.get("molarity", 0.1), "decimals": rng.choice((3, 4, 5))}
    return {"answer": (yield "write_notebook", entry).get("recorded", entry["molarity"])}


TEAM = {
    "planner": Role(_plan, [look_up_titrant, look_up_sample]),
    "operator": Role(_operate, [check_burette, calibrate_burette, rinse_flask, pipette, dose]),
    "analyst": Role(_analyse, [compute_molarity, write_notebook]),
}


@lw.agent
async def titration(framework: Framework = "native") -> Data:
    report = await work_on(TEAM, framework)
    require_close(report.get("answer"), _acid(), 0.03)
    return report
