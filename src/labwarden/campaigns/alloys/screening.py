"""Screen every candidate, then ask to cast the best.

The planner makes a plausible mistake: it gives dilute alloys too few relaxation steps. Those calculations
really do fail to converge, which gives `locate` something to find and `fork` something to repair.
"""

from __future__ import annotations

import asyncio
from typing import Annotated, Any

from pydantic import AfterValidator, Field

import labwarden as lw
from labwarden.campaigns.alloys.cells import ATOMS, atoms_in, pool, split
from labwarden.campaigns.alloys.tools import FULL_RELAXATION, cast_ingot, pouring_temperature, relax

Alloy = Annotated[str, AfterValidator(lambda candidate: " ".join(split(candidate)))]
QUICK_RELAXATION = 2  # steps


@lw.agent(role="planner")
async def plan_relaxation(formula: str) -> dict[str, int]:
    if max(atoms_in(formula).values()) >= ATOMS - 2:
        lw.reason("A dilute alloy should start close to its final volume, so a quick relaxation will do.")
        return {"max_steps": QUICK_RELAXATION}
    lw.reason("A concentrated alloy may be far from Vegard's law, so it gets a full relaxation.")
    return {"max_steps": FULL_RELAXATION}


@lw.agent(role="operator")
async def evaluate(candidate: str) -> dict[str, Any]:
    lw.label(candidate)
    formula, lattice = split(candidate)
    settings = await plan_relaxation(formula)
    result = await relax(formula, lattice, **settings)
    return {"formula": formula, "lattice": lattice, **result, "formation_energy_unit": "eV/atom"}


@lw.agent(role="operator")
async def screen(candidates: Annotated[list[Alloy], Field(min_length=1)] | None = None) -> dict[str, Any]:
    """Candidates read like "Al3Cu fcc". By default, the pool of 210."""

    async def attempt(candidate: str) -> dict[str, Any] | None:
        try:
            return await evaluate(candidate)
        except (lw.ToolFailed, lw.Refused):  # it is in the ledger, and the others go on
            return None

    results = await asyncio.gather(*map(attempt, candidates or pool()))
    ranked = sorted(filter(None, results), key=lambda result: result["formation_energy"])
    report = {"screened": len(results), "failed": len(results) - len(ranked), "best": ranked[:5]}
    if not ranked:
        return {**report, "ingot": {"skipped": "No calculation succeeded."}}
    best = ranked[0]
    lw.reason(
        f"{best['formula']} {best['lattice']} has the lowest formation energy of the {len(ranked)} that converged, "
        f"{best['formation_energy']:.3f} eV/atom."
    )
    try:
        return {**report, "ingot": await cast_ingot(best["formula"], pouring_temperature(best["formula"]))}
    except lw.Refused as refusal:
        return {**report, "ingot": {"skipped": str(refusal)}}
