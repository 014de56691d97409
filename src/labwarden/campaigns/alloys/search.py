"""The whole team looks for the lowest formation energy, with far fewer calculations than a full screen."""

from __future__ import annotations

from typing import Any

import labwarden as lw
from labwarden import team
from labwarden.campaigns.alloys.cells import ATOMS, ELEMENTS, LATTICES, atoms_in, pool, split
from labwarden.campaigns.alloys.tools import relax

GOAL = team.Goal(
    objective="Find the alloy with the lowest formation energy",
    tool="relax",
    measure="formation_energy",
    unit="eV/atom",
    deviation=0.15,
    assumptions=["A 16-atom cell with its atoms on ideal sites stands for a disordered alloy."],
    basis=["the Al-Si-Mg-Cu-Fe MEAM potential that ships with LAMMPS"],
)

#: A scientist's nudges: favour light metals, avoid unstable alloys, cap the spend, and keep three symmetries.
NUDGES = {
    "prioritize": ["Mg", "Al"],
    "penalize": ["formation_energy > 0.5"],
    "budget": {"gpu_hours": 1000},
    "diversity": {"lattice": 3},
    "adapt_above": 0.2,
}


def example() -> dict[str, Any]:
    return {"nudge": NUDGES}


def candidate(text: str) -> team.Candidate:
    formula, lattice = split(text)
    args = {"formula": formula, "lattice": lattice}
    return team.Candidate(name=f"{formula} {lattice}", args=args, tags=list(atoms_in(formula)))


def features(args: dict[str, Any]) -> dict[str, float]:
    atoms = atoms_in(args["formula"])
    fractions = {element: atoms.get(element, 0) / ATOMS for element in ELEMENTS}
    return fractions | {lattice: float(args["lattice"] == lattice) for lattice in LATTICES}


@lw.tool(effect="read", resource="candidates")
def load_candidates(sheet: lw.File) -> list[team.Candidate]:
    """A CSV file with the columns `formula` and `lattice`."""
    return team.read_candidates(
        sheet, ["formula", "lattice"], make=lambda row: candidate(f"{row['formula']} {row['lattice']}")
    )


@lw.agent(role="operator")
async def search(
    sheet: lw.File | None = None, nudge: team.Nudge | None = None, evaluations: int = 40
) -> dict[str, Any]:
    """Search your own `sheet` of candidates, or else the pool of 210."""
    candidates = await load_candidates(sheet) if sheet else list(map(candidate, pool()))
    earlier = await team.archivist("lowest formation energy", limit=1)
    study = team.Study(GOAL, candidates, [relax], features=features, board="alloys")
    try:
        await study.search(nudge, evaluations=evaluations)
    except lw.Refused as refusal:
        study.stopped = str(refusal)
    summary = await study.summarize(plot=True)
    if summary.best:
        lw.reason(f"{summary.best[0].name} has the lowest formation energy of the {summary.evaluated} tried.")
    return {
        "summary": summary.text,
        "stopped": study.stopped,
        "evaluated": summary.evaluated,
        "best": [
            {"alloy": one.name, "formation_energy": one.value, "formation_energy_unit": GOAL.unit}
            for one in summary.best
        ],
        "plot": summary.plot and str(summary.plot),
        "earlier": earlier.answer,
    }
