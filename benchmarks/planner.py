"""How many evaluations the planner needs to find the alloy pool's lowest formation energy, and its interval coverage.

Each seed is a real `Study.search` in a lab, with no nudges. Energies are calculated once with LAMMPS, then looked up.
"""

import statistics
import tempfile

import numpy as np

import labwarden as lw
from labwarden import team
from labwarden.campaigns.alloys import cells, meam, search
from labwarden.team.space import matrix
from labwarden.team.surrogate import Surrogate

SEEDS = range(20)
MOST = 80  # evaluations, after which a seed counts as a miss
CANDIDATES = [search.candidate(text) for text in cells.pool()]
ENERGIES = {}


@lw.tool(effect="sandboxed")
async def relax(formula: str, lattice: str):
    return {"formation_energy": ENERGIES[f"{formula} {lattice}"]}


@lw.agent(role="operator")
async def until_found():
    """The study never sees `best`, which only says when to stop counting."""
    best = min(ENERGIES, key=ENERGIES.get)

    class Counted(team.Study):
        @property
        def untried(self):
            return [] if any(one.name == best for one in self.observations) else super().untried

    study = Counted(search.GOAL, CANDIDATES, [relax], features=search.features)
    await study.search(evaluations=MOST)
    return [one.name for one in study.observations]


def coverage(tried):
    """The share of untried candidates whose true energy is inside the 95% interval, after each batch."""
    rows = dict(zip(ENERGIES, matrix(CANDIDATES, search.features)[1], strict=True))
    for count in range(6, len(tried), 4):
        seen, rest = tried[:count], [name for name in ENERGIES if name not in tried[:count]]
        fitted = Surrogate([rows[name] for name in seen], [ENERGIES[name] for name in seen])
        mean, deviation = fitted.predict([rows[name] for name in rest])
        yield np.mean(abs(mean - [ENERGIES[name] for name in rest]) <= 1.96 * deviation)


def main():
    ENERGIES.update({one.name: meam.relaxed(**one.args, max_steps=60)["formation_energy"] for one in CANDIDATES})
    needed, covered = [], []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder, lw.Lab(store=folder) as lab:
            run = lab.run(until_found, seed=seed)
            lab.approve(run.waiting)
            tried = lab.resume(run).result
        needed.append(len(tried) if min(ENERGIES, key=ENERGIES.get) in tried else float("inf"))
        covered += coverage(tried)
    print(f"evaluations to the best, whole batches and random starts counted: {sorted(needed)}")
    print(f"median {statistics.median(needed):g} (target: at most 40; at random {(len(ENERGIES) + 1) / 2:g})")
    print(f"95% intervals covered {np.mean(covered):.0%} of untried candidates")


if __name__ == "__main__":
    main()
