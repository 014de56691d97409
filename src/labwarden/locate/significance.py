"""Scores conditions within tasks, and corrects for how many were tried."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from labwarden.locate.families import Family
from labwarden.locate.formulae import Floats
from labwarden.locate.windows import Integers
from labwarden.traces import Trace

Mask = NDArray[np.bool_]
Singles = NDArray[np.float32]

LEVEL = 0.025  # one-sided, so it matches the usual two-sided 5%
SHUFFLES = 999
_BATCH = 111
_SHUFFLE_BUDGET = 20_000_000  # conditions times runs; beyond it the bound alone decides


@dataclass(frozen=True)
class Candidate:
    """The best condition of a family. `excess` is its failures beyond those expected of its tasks."""

    family: Family
    cut: int
    merit: float
    excess: float
    variance: float

    @property
    def size(self) -> int:
        return int(self.family.ends[self.cut])

    def mask(self, total: int) -> Mask:
        holds = np.zeros(total, bool)
        holds[self.family.runs[: self.size]] = True
        return holds


def strata_of(traces: Sequence[Trace]) -> tuple[Integers, int]:
    """A number for each run's task, and how many runs were pooled because their task ran only once."""
    numbers: dict[str | None, int] = {None: 0}
    task = np.array([numbers.setdefault(trace.task, len(numbers)) for trace in traces], np.int64)
    alone = (np.bincount(task, minlength=1)[task] == 1) & (task > 0)
    return np.where(alone, 0, task), int(alone.sum())


class Comparison:
    """Failing against passing runs among `among`, by the Cochran-Mantel-Haenszel statistic."""

    def __init__(self, families: Sequence[Family], failed: Mask, strata: Integers, among: Mask) -> None:
        # Runs left out go to a stratum of their own with no failures, where they count for nothing.
        strata = np.where(among, strata + 1, 0)
        self._strata = strata.astype(np.uint16) if strata.max() < 2**16 else strata  # small keys sort by radix
        sizes = np.bincount(strata)
        rate = np.bincount(strata, failed & among) / np.maximum(sizes, 1)
        self._sizes, self._weight = sizes, rate * (1 - rate) / np.maximum(sizes - 1, 1)
        self._residual = (failed & among) - rate[strata]
        self._informative = self._weight[strata] > 0
        self._one_stratum = np.count_nonzero(self._weight) == 1
        self._tested: list[tuple[Family, Floats]] = []
        self._maxima = np.empty(0)
        self._random = np.random.default_rng(0)
        self.tried = 0
        found = (self._best_of(family) for family in families) if self._informative.any() else ()
        self.candidates = sorted(filter(None, found), key=lambda candidate: -candidate.merit)

    def p_value(self, candidate: Candidate) -> float:
        """How often shuffling outcomes within tasks gives any condition at all this much merit.

        Shuffling stops early once the answer is clearly no, and is skipped where a bound settles it.
        """
        bound = min(1.0, self.tried * _tail_bound(candidate.excess, candidate.variance))
        if bound <= 1 / (SHUFFLES + 1) or not self._can_shuffle:
            return bound
        while True:
            as_good = int((self._maxima >= candidate.merit - 1e-4).sum())
            if len(self._maxima) >= SHUFFLES or as_good > LEVEL * (SHUFFLES + 1):
                return (as_good + 1) / (len(self._maxima) + 1)
            self._maxima = np.concatenate([self._maxima, self._shuffled_maxima()])

    @cached_property
    def _can_shuffle(self) -> bool:
        return sum(len(family.ends) for family, _ in self._tested) * len(self._strata) <= _SHUFFLE_BUDGET

    @cached_property
    def _design(self) -> tuple[Singles, Singles, Integers, Floats]:
        """Every condition as a row of ones over runs, and its scale; each family's first row and handicap."""
        families = [family for family, _ in self._tested]
        rows = np.cumsum([0, *(len(family.ends) for family in families)])
        holds = np.zeros((rows[-1], len(self._strata)), np.float32)
        for family, first, last in zip(families, rows, rows[1:], strict=False):
            holds[first:last, family.runs] = np.arange(len(family.runs)) < family.ends[:, None]
        scale = np.concatenate([scale for _, scale in self._tested]).astype(np.float32)
        return holds, scale, rows[:-1], np.array([_handicap(family) for family in families])

    def _best_of(self, family: Family) -> Candidate | None:
        variance = self._variances(family)
        usable = variance > 1e-9
        if not usable.any():
            return None
        self.tried += int(usable.sum())
        scale = np.where(usable, 1 / np.sqrt(np.maximum(variance, 1e-9)), 0)
        self._tested.append((family, scale))
        excess = np.cumsum(self._residual[family.runs])[family.ends - 1]
        z = (excess - 0.5) * scale
        cut = int(z.argmax())
        if excess[cut] <= 1e-9 or not usable[cut]:
            return None
        return Candidate(
            family, cut, float(_merit(z[cut], *_handicap(family))), float(excess[cut]), float(variance[cut])
        )

    def _variances(self, family: Family) -> Floats:
        """The hypergeometric variance of each prefix: m(n - m) times a weight, summed over tasks."""
        if self._one_stratum:
            stratum = int(self._weight.argmax())
            inside = np.cumsum(self._informative[family.runs])[family.ends - 1]
            variance: Floats = inside * (self._sizes[stratum] - inside) * self._weight[stratum]
            return variance
        strata = self._strata[family.runs]
        counts = np.bincount(strata, minlength=len(self._sizes))
        if len(family.ends) == 1 and family.ends[0] == len(strata):
            return np.array([(counts * (self._sizes - counts)) @ self._weight])
        earlier = np.empty(len(strata), np.int64)
        earlier[np.argsort(strata, kind="stable")] = np.arange(len(strata)) - np.repeat(
            np.cumsum(counts) - counts, counts
        )
        added = (self._sizes[strata] - 2 * earlier - 1) * self._weight[strata]
        return np.cumsum(added, dtype=np.float64)[family.ends - 1]

    def _shuffled_maxima(self) -> Floats:
        keys = self._strata[:, None] + self._random.random((len(self._strata), _BATCH))
        shuffled = np.empty(keys.shape, np.float32)
        shuffled[np.argsort(self._strata, kind="stable")] = self._residual[np.argsort(keys, axis=0)]
        holds, scale, first_rows, handicaps = self._design
        best_z = np.maximum.reduceat((shuffled.T @ holds.T - 0.5) * scale, first_rows, axis=1)
        maxima: Floats = _merit(best_z.astype(float), *handicaps.T).max(axis=1)
        return maxima


def _handicap(family: Family) -> tuple[float, float]:
    """Picking the best of many thresholds gains by luck, and position shifts with any other change."""
    return math.log(len(family.ends)), 0.85 if family.kind == "position" else 1.0


def _merit(z: Floats, luck: Floats | float, discount: Floats | float) -> Floats:
    merit: Floats = np.sqrt(np.maximum(np.maximum(z, 0) ** 2 - luck, 0)) * discount
    return merit


def _tail_bound(excess: float, variance: float) -> float:
    """Bennett's inequality. It holds however rare the condition, which the normal tail does not."""
    ratio = excess / variance
    return math.exp(-variance * ((1 + ratio) * math.log1p(ratio) - ratio))


def association(one: Mask, other: Mask, given: Mask, among: Mask) -> float:
    """The z-score of `one` with `other`, among runs that agree on `given`."""
    excess = variance = 0.0
    for side in (among & given, among & ~given):
        size, first, second = int(side.sum()), int(one[side].sum()), int(other[side].sum())
        if size > 1:
            excess += int((one & other)[side].sum()) - first * second / size
            variance += first * (size - first) * second * (size - second) / (size**2 * (size - 1))
    return excess / math.sqrt(variance) if variance else 0.0
