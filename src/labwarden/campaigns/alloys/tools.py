"""The alloy lab's calculation and its instrument."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from pydantic import Field

import labwarden as lw
from labwarden.campaigns.alloys import meam
from labwarden.campaigns.alloys.cells import ELEMENTS, Lattice, atoms_in

Kelvin = Annotated[float, lw.Unit("K")]
FULL_RELAXATION = 60  # steps
_TOLERANCE = 0.05  # GPa
_INGOT = 20.0  # g


def nominal_cost(max_steps: float) -> dict[str, float]:
    """Made up, on the scale of a DFT relaxation. The MEAM one takes milliseconds."""
    return {"gpu_hours": 2 + 0.05 * max_steps}


def converged(result: dict[str, Any]) -> bool:
    if not abs(result["pressure"]) <= _TOLERANCE:
        raise ValueError(f"the cell did not relax to within {_TOLERANCE} GPa")
    return True


@lw.tool(effect="sandboxed", cost=nominal_cost, check=converged, executor=ThreadPoolExecutor(1))
def relax(formula: str, lattice: Lattice, max_steps: Annotated[int, Field(ge=1)] = FULL_RELAXATION) -> dict[str, Any]:
    """Relax a disordered cell's volume with LAMMPS, and give its formation energy in eV an atom."""
    result = meam.relaxed(formula, lattice, max_steps)
    lw.call().charge(nominal_cost(result["steps"]))
    return result


def pouring_temperature(formula: str) -> float:
    return max(ELEMENTS[element].melts_at for element in atoms_in(formula)) + 50.0


def weigh_out(formula: str, temperature: Kelvin) -> dict[str, Any]:
    masses = {element: count * ELEMENTS[element].mass for element, count in atoms_in(formula).items()}
    return {
        "formula": formula,
        "grams": {element: round(_INGOT * mass / sum(masses.values()), 2) for element, mass in masses.items()},
        "melted": all(temperature >= ELEMENTS[element].melts_at for element in masses),
        "simulated": True,
    }


@lw.tool(effect="irreversible", cost={"lab_hours": 4}, resource="furnace", rehearse=weigh_out)
def cast_ingot(formula: str, temperature: Kelvin) -> dict[str, Any]:
    """Melt and cast a sample in a simulated furnace, whose only effect is a line in its log."""
    with (lw.call().folder / "furnace.log").open("a") as log:
        log.write(f"cast {formula} at {temperature:g} K\n")
    return weigh_out(formula, temperature)
