"""Suspiciousness from four counts: ef and ep in failing and passing runs, nf and np_ runs without."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from labwarden.errors import BadInput, suggest

Floats = NDArray[np.float64]
Formula = Callable[[Floats, Floats, Floats, Floats], Floats]


def _ratio(top: Floats, bottom: Floats) -> Floats:
    quotient: Floats = np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
    return quotient


def kulczynski2(ef: Floats, ep: Floats, nf: Floats, np_: Floats) -> Floats:
    return (_ratio(ef, ef + nf) + _ratio(ef, ef + ep)) / 2


def ochiai(ef: Floats, ep: Floats, nf: Floats, np_: Floats) -> Floats:
    return _ratio(ef, np.sqrt((ef + nf) * (ef + ep)))


def tarantula(ef: Floats, ep: Floats, nf: Floats, np_: Floats) -> Floats:
    failing = _ratio(ef, ef + nf)
    return _ratio(failing, failing + _ratio(ep, ep + np_))


def jaccard(ef: Floats, ep: Floats, nf: Floats, np_: Floats) -> Floats:
    return _ratio(ef, ef + nf + ep)


def dstar2(ef: Floats, ep: Floats, nf: Floats, np_: Floats) -> Floats:
    return ef**2 / np.maximum(ep + nf, 0.5)  # JSON has no infinity, and a half still ranks it first


FORMULAE: dict[str, Formula] = {
    formula.__name__: formula for formula in (kulczynski2, ochiai, tarantula, jaccard, dstar2)
}


def formula_named(name: str) -> Formula:
    if name.lower() not in FORMULAE:
        raise BadInput(f"{name!r} is not a formula. {suggest(name.lower(), FORMULAE)}")
    return FORMULAE[name.lower()]
