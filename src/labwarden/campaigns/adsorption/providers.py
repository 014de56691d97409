"""Three providers of adsorption energies. Each agent stands alone, so `labwarden serve` can offer it.

The calculation is real ASE, with its EMT potential. EMT is fast and wrong for molecules on metals: it binds CO on
Pt(111) by a fraction of the measured 1.3 eV. The second provider's failure is scripted.
"""

from __future__ import annotations

from typing import Any, Literal

import labwarden as lw

Adsorbate = Literal["CO", "O2"]
Site = Literal["ontop", "bridge", "fcc", "hcp"]
_MOST_STRETCH = 0.25  # of the free molecule's bond


def _relaxed(atoms: Any) -> float:
    from ase.calculators.emt import EMT
    from ase.optimize import BFGS

    atoms.calc = EMT()
    if not BFGS(atoms, logfile=None).run(fmax=0.02, steps=300):
        raise RuntimeError("the forces did not converge in 300 steps")
    return float(atoms.get_potential_energy())


def stayed_whole(result: dict[str, Any]) -> bool:
    """EMT can pull a molecule apart, and the energy is then not that of adsorption."""
    if not abs(result["stretch"]) <= _MOST_STRETCH:
        raise ValueError(f"the molecule's bond stretched by {result['stretch']:.0%}")
    return True


@lw.tool(effect="sandboxed", cost={"cpu_hours": 1}, check=stayed_whole)
def emt_adsorption(adsorbate: Adsorbate, site: Site) -> dict[str, Any]:
    """Relax an upright molecule on a fixed 2x2x3 Pt(111) slab. Gives the adsorption energy in eV."""
    from ase import Atoms
    from ase.build import add_adsorbate, fcc111
    from ase.constraints import FixAtoms, FixedLine

    molecule = Atoms(adsorbate, positions=[(0, 0, 0), (0, 0, 1.15)])
    slab = fcc111("Pt", size=(2, 2, 3), vacuum=8.0)
    slab.set_constraint(fixed := FixAtoms(range(len(slab))))
    lw.call().progress(0.2, f"relaxing {adsorbate} and the slab apart")
    apart, free_bond = _relaxed(molecule) + _relaxed(slab), molecule.get_distance(0, 1)
    add_adsorbate(slab, molecule, 1.9, site)
    slab.set_constraint([fixed, FixedLine([len(slab) - 2, len(slab) - 1], (0, 0, 1))])
    lw.call().progress(0.5, f"relaxing {adsorbate} on Pt(111)")
    energy, stretch = _relaxed(slab) - apart, float(slab.get_distance(-2, -1) / free_bond - 1)
    return {"adsorbate": adsorbate, "site": site, "energy": round(energy, 3), "stretch": round(stretch, 3)}


@lw.tool(effect="sandboxed")
def licensed_adsorption(adsorbate: Adsorbate, site: Site) -> dict[str, Any]:
    """Stands for a commercial code whose licence server is down."""
    lw.call().progress(0.2, "preparing input files")
    raise ConnectionError("licence server unavailable (a scripted failure)")


@lw.agent(role="operator")
async def cluster(adsorbate: Adsorbate, site: Site) -> dict[str, Any]:
    """Adsorption energy on Pt(111), from ASE's EMT potential."""
    return await emt_adsorption(adsorbate, site)


@lw.agent(role="operator")
async def vendor(adsorbate: Adsorbate, site: Site) -> dict[str, Any]:
    """Adsorption energy on Pt(111), from a licensed code. It always fails, to show a fallback."""
    return await licensed_adsorption(adsorbate, site)


@lw.agent(role="operator")
async def workstation(adsorbate: Adsorbate, site: Site) -> dict[str, Any]:
    """Adsorption energy on Pt(111), from ASE's EMT potential. The fallback."""
    return await emt_adsorption(adsorbate, site)
