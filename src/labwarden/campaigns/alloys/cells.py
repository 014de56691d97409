"""Candidate alloys, and the 16-atom cells that stand for them."""

from __future__ import annotations

import functools
import itertools
import re
import unicodedata
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

ATOMS = 16
Lattice = Literal["fcc", "bcc", "hcp"]
LATTICES: tuple[Lattice, ...] = ("fcc", "bcc", "hcp")


class Element(NamedTuple):
    ground_state: str
    volume: float  # Å³ an atom
    mass: float  # g/mol
    melts_at: float  # K


ELEMENTS = {
    "Al": Element("fcc", 16.6, 26.982, 933),
    "Mg": Element("hcp", 23.2, 24.305, 923),
    "Si": Element("diamond", 20.0, 28.085, 1687),
    "Cu": Element("fcc", 11.8, 63.546, 1358),
    "Fe": Element("bcc", 11.8, 55.845, 1811),
}

_FCC = np.array([(0, 0, 0), (0.5, 0.5, 0), (0.5, 0, 0.5), (0, 0.5, 0.5)])
_HCP = np.array([(0, 0, 0), (0.5, 0.5, 0), (0.5, 5 / 6, 0.5), (0, 1 / 3, 0.5)])
# The basis, its repeats, and the unit cell's edges.
_CELLS = {
    "fcc": (_FCC, (2, 2, 1), (1, 1, 1)),
    "bcc": (np.array([(0, 0, 0), (0.5, 0.5, 0.5)]), (2, 2, 2), (1, 1, 1)),
    "hcp": (_HCP, (2, 1, 2), (1, 3**0.5, (8 / 3) ** 0.5)),
    "diamond": (np.vstack([_FCC, _FCC + 0.25]), (2, 1, 1), (1, 1, 1)),
}
_PART = r"([A-Z][a-z]?)(\d*\.?\d+)?"


def atoms_in(formula: str) -> dict[str, int]:
    """`Al3Cu`, `Al0.75Cu0.25` and `Al75Cu25` are all 12 Al and 4 Cu."""
    text = "".join(unicodedata.normalize("NFKC", formula).split()).replace(",", ".")
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{formula!r} is not a formula, such as Al3Cu")
    amounts = dict.fromkeys(ELEMENTS, 0.0)
    for element, amount in re.findall(_PART, text):
        if element not in ELEMENTS:
            raise ValueError(f"the potential has no {element}; it covers {', '.join(ELEMENTS)}")
        amounts[element] += float(amount or 1)
    total = sum(amounts.values())
    counts = {element: ATOMS * amount / total for element, amount in amounts.items() if amount}
    if not counts or not all(count > 0.5 and abs(count - round(count)) < 0.02 for count in counts.values()):
        raise ValueError(f"{formula} does not fit a cell of {ATOMS} atoms; use sixteenths")
    return {element: round(count) for element, count in counts.items()}


def formula_of(atoms: dict[str, int]) -> str:
    return "".join(f"{element}{count}" for element, count in atoms.items())


def split(candidate: str) -> tuple[str, Lattice]:
    """`"Al3Cu fcc"` gives `("Al12Cu4", "fcc")`."""
    formula, _, named = candidate.strip().rpartition(" ")
    for lattice in LATTICES:
        if named.lower() == lattice:
            return formula_of(atoms_in(formula)), lattice
    raise ValueError(f"{candidate!r} is not a formula and one of {', '.join(LATTICES)}, such as 'Al3Cu fcc'")


def pool() -> list[str]:
    """Every pair of elements, in eighths, on each lattice: 210 candidates."""
    return [
        f"{first}{count}{second}{ATOMS - count} {lattice}"
        for first, second in itertools.combinations(ELEMENTS, 2)
        for count in range(2, ATOMS, 2)
        for lattice in LATTICES
    ]


def sites(lattice: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Fractional positions, and the box's edges for a volume of 1."""
    basis, repeats, edges = _CELLS[lattice]
    cells = np.array(list(itertools.product(*map(range, repeats))))
    box = np.multiply(edges, repeats, dtype=float)
    return (basis[:, None] + cells).reshape(-1, 3) / repeats, box / box.prod() ** (1 / 3)


@functools.cache
def arrangement(lattice: str, counts: tuple[int, ...]) -> tuple[int, ...]:
    """The species on each site: of 500 shuffles, the one whose neighbours are most like a random alloy's."""
    positions, box = sites(lattice)
    images = np.array(list(itertools.product((-1, 0, 1), repeat=3)))
    distances = np.linalg.norm((positions[:, None, None] - positions[None, :, None] + images) * box, axis=-1).round(6)
    random = np.random.RandomState(0)  # its stream is the same in every NumPy version
    shuffles = np.array([random.permutation(np.repeat(range(len(counts)), counts)) for _ in range(500)])
    species, ideal = np.eye(len(counts))[shuffles], np.outer(counts, counts) / ATOMS**2
    order = np.zeros(len(shuffles))
    for weight, radius in zip((1, 0.5), np.unique(distances)[1:3], strict=True):
        bonds = (distances == radius).sum(axis=-1)
        pairs = species.transpose(0, 2, 1) @ bonds @ species / bonds.sum()
        order += weight * np.abs(pairs - ideal).sum(axis=(1, 2))
    return tuple(shuffles[order.round(9).argmin()].tolist())
