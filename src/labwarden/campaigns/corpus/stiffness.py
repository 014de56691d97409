"""Find a crystal's stiffness from its energy at several lattice constants, with a simulated DFT code."""

from __future__ import annotations

import math
import random
from typing import Annotated, Literal

import labwarden as lw
from labwarden.campaigns.corpus.bench import hidden, noise, require_close, since
from labwarden.campaigns.corpus.scripts import Data, Role, Script
from labwarden.campaigns.corpus.team import Framework, work_on

Energy = Annotated[float, lw.Unit("eV")]
Length = Annotated[float, lw.Unit("angstrom")]
_DEPTH, _WIDTH = 3.5, 1.4  # a Morse curve, in eV and 1/angstrom


def _lattice() -> float:
    return hidden("lattice", 3.9, 4.2)


def _needed_cutoff() -> float:
    return 520 if hidden("hardness", 0, 1) < 0.4 else 360


def _energy(lattice: float, cutoff: float, kpoints: int) -> float:
    morse = _DEPTH * (1 - math.exp(-_WIDTH * (lattice - _lattice()))) ** 2
    unconverged = max(1 - cutoff / _needed_cutoff(), 0) + max(1 - kpoints / 6, 0)
    return morse - _DEPTH + unconverged * (0.1 + 6 * (lattice - _lattice()) ** 2)


@lw.tool(effect="read")
async def fetch_structure(database: Literal["relaxed", "experimental", "high_pressure"]) -> Data:
    scale = {"relaxed": 1, "experimental": 1.002, "high_pressure": 0.95}[database]
    return {"lattice": round(_lattice() * scale, 3), "space_group": 225}


@lw.tool(effect="read")
async def fetch_potential() -> Data:
    return {"cutoff": 400, "valence": 3}


@lw.tool(effect="sandboxed")
async def check_cutoff(cutoff: Energy) -> Data:
    change = 0.3 * max(1 - cutoff / _needed_cutoff(), 0) + abs(noise(0.0005))
    return {"converged": change < 0.005, "energy_change": round(change, 4)}


@lw.tool(effect="sandboxed")
async def clear_scratch() -> Data:
    return {"freed_mb": 40 * len(since("clear_scratch", "run_scf"))}


@lw.tool(effect="sandboxed")
async def run_scf(lattice: Length, cutoff: Energy, kpoints: int) -> Data:
    """The energy is left in scratch, whose quota holds ten calculations."""
    if len(since("clear_scratch", "run_scf")) >= 10:
        raise OSError("the scratch quota is used up")
    return {"iterations": round(14 + noise(2)), "node": f"n{round(abs(noise(4))) % 6}"}


@lw.tool(effect="read")
async def collect_energies() -> Data:
    points = sorted((args["lattice"], _energy(**args)) for args in since("clear_scratch", "run_scf"))
    return {"lattices": [lattice for lattice, _ in points], "energies": [round(energy, 5) for _, energy in points]}


@lw.tool(effect="sandboxed")
async def fit_curve(lattices: list[float], energies: list[float], degree: int) -> Data:
    from numpy.polynomial import Polynomial

    if len(lattices) != len(energies) or len(set(lattices)) <= max(degree, 3):
        raise ValueError("there are too few points to fit")
    middle = lattices[energies.index(min(energies))]
    curvature = Polynomial.fit(lattices, energies, degree).deriv(2)(middle)
    return {"stiffness": round(float(curvature), 3), "minimum": middle}


def _plan(_: Data, rng: random.Random) -> Script:
    found: Data = {}
    for turn in rng.sample([("fetch_structure", {"database": "relaxed"}), ("fetch_potential", {})], 2):
        found |= yield turn
    return {"lattice": found.get("lattice", 4.5), "cutoff": found.get("cutoff", 300), "points": rng.choice((5, 7))}


def _operate(plan: Data, rng: random.Random) -> Script:
    cutoff, kpoints, half = plan["cutoff"], rng.choice((6, 8, 10)), plan["points"] // 2
    for chore in rng.sample(["check", "clear"], 2):
        if chore == "check" and not (yield "check_cutoff", {"cutoff": f"{cutoff} eV"}).get("converged", True):
            cutoff += 150
        elif chore == "clear" and rng.random() < 0.6:
            yield "clear_scratch", {}
    for strain in rng.sample(range(-half, half + 1), plan["points"]):
        lattice = f"{plan['lattice'] * (1 + 0.01 * strain):.3f} angstrom"
        yield "run_scf", {"lattice": lattice, "cutoff": f"{cutoff} eV", "kpoints": kpoints}
    collected = yield "collect_energies", {}
    if rng.random() < 0.4:
        yield "clear_scratch", {}
    return {"lattices": collected.get("lattices", []), "energies": collected.get("energies", [])}


def _analyse(findings: Data, _: random.Random) -> Script:
    points = {name: findings[name] for name in ("lattices", "energies")}
    return {"answer": (yield "fit_curve", {**points, "degree": 3}).get("stiffness", 10)}


TEAM = {
    "planner": Role(_plan, [fetch_structure, fetch_potential]),
    "operator": Role(_operate, [check_cutoff, clear_scratch, run_scf, collect_energies]),
    "analyst": Role(_analyse, [fit_curve]),
}


@lw.agent
async def stiffness(framework: Framework = "native") -> Data:
    report = await work_on(TEAM, framework)
    require_close(report.get("answer"), 2 * _DEPTH * _WIDTH**2, 0.05)
    return report
