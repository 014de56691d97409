"""Energies from LAMMPS, with the Al-Si-Mg-Cu-Fe MEAM potential that it ships (Jelinek et al., 2012)."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import threading
from pathlib import Path
from typing import Any

from labwarden.campaigns.alloys.cells import ATOMS, ELEMENTS, arrangement, atoms_in, sites

_TYPES = ("Al", "Si", "Mg", "Cu", "Fe")  # the potential file's order
_in_use = threading.Lock()


@functools.cache
def _engine() -> Any:
    """One instance for the process: reading the potential takes longer than a relaxation."""
    # The LAMMPS wheel needs the MPI library from the mpich wheel, which is not on the loader's path.
    for distribution in importlib.metadata.distributions(name="mpich"):
        for file in distribution.files or ():
            if file.name in ("libmpi.so.12", "libmpi.12.dylib"):
                ctypes.CDLL(str(file.locate()), ctypes.RTLD_GLOBAL)
    import lammps

    potentials, names = Path(lammps.__file__).parent / "share/lammps/potentials", " ".join(f"{t}S" for t in _TYPES)
    engine = lammps.lammps(cmdargs=["-screen", "none", "-log", "none", "-nocite"])
    engine.commands_string(f"""
        units metal
        atom_modify map array sort 0 0
        region cell block 0 10 0 10 0 10
        create_box {len(_TYPES)} cell
        pair_style meam
        pair_coeff * * "{potentials}/library.meam" {names} "{potentials}/AlSiMgCuFe.meam" {names}
        fix sites all setforce 0 0 0
        fix volume all box/relax iso 0 vmax 0.002
        thermo_style custom step pe press vol
    """)
    return engine


def _relax(atoms: dict[str, int], lattice: str, max_steps: int) -> dict[str, float]:
    positions, box = sites(lattice)
    box *= sum(ELEMENTS[element].volume * count for element, count in atoms.items()) ** (1 / 3)  # Vegard's law
    types = [_TYPES.index(list(atoms)[species]) + 1 for species in arrangement(lattice, tuple(atoms.values()))]
    with _in_use:
        engine = _engine()
        edges = " ".join(f"{axis} final 0 {edge}" for axis, edge in zip("xyz", box, strict=True))
        engine.commands_list(["delete_atoms group all", f"change_box all {edges}", "reset_timestep 0"])
        engine.create_atoms(ATOMS, list(range(1, ATOMS + 1)), types, (positions * box).ravel().tolist())
        engine.command(f"minimize 0 1e-3 {max_steps} {20 * max_steps}")
        return {name: engine.get_thermo(name) for name in ("pe", "press", "vol", "step")}


@functools.cache
def reference_energy(element: str) -> float:
    """In eV an atom, in the element's own ground state."""
    return _relax({element: ATOMS}, ELEMENTS[element].ground_state, 200)["pe"] / ATOMS


def relaxed(formula: str, lattice: str, max_steps: int) -> dict[str, float]:
    """Relax the volume, with atoms held on their sites. Gives eV an atom, GPa and Å³ an atom."""
    atoms = atoms_in(formula)
    end = _relax(atoms, lattice, max_steps)
    apart = sum(reference_energy(element) * count for element, count in atoms.items())
    return {
        "formation_energy": round((end["pe"] - apart) / ATOMS, 5) + 0.0,
        "pressure": round(end["press"] / 1e4, 3) + 0.0,  # adding 0.0 turns -0.0 into 0.0
        "volume": round(end["vol"] / ATOMS, 3),
        "steps": int(end["step"]),
    }
