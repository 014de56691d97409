"""Top-k accuracy with exact matches, ties averaged, and an interval."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labwarden.locate.formulae import Floats
from labwarden.locate.windows import Integers
from labwarden.values.canonical import Json

TOP = (1, 3, 5, 7, 10)
FOLDS = 10
_Z = 1.959964


@dataclass(frozen=True)
class Row:
    """Percentages for each k in TOP. `tuned` lists the parameters that cross-validation chose."""

    method: str
    top: list[float]
    intervals: list[tuple[float, float]]
    tuned: Sequence[str] = ()

    @classmethod
    def _of(cls, method: str, hits: Floats, task: Integers, tuned: Sequence[str] = ()) -> Row:
        """`hits` has a row for each run. Every task counts the same, however many runs it has."""
        weights = task_weights(task)
        means = (weights @ hits).tolist()
        runs = 1 / float(weights @ weights)
        return cls(method, [round(100 * mean, 1) for mean in means], [wilson(mean, runs) for mean in means], tuned)

    def to_json(self) -> dict[str, Json]:
        return {
            "method": self.method,
            "top": {str(k): score for k, score in zip(TOP, self.top, strict=True)},
            "intervals": {str(k): list(interval) for k, interval in zip(TOP, self.intervals, strict=True)},
            "tuned": list(self.tuned),
        }


def hits(scores: Floats, *truths: int) -> Floats:
    """The chance that any of the true items is in the top k, when ties are broken at random."""
    best = scores[list(truths)].max()
    tied = np.isclose(scores, best, rtol=1e-12, atol=0)
    size, false = int(tied.sum()), int(tied.sum() - tied[list(set(truths))].sum())
    places = np.clip(np.array(TOP) - ((scores > best) & ~tied).sum(), 0, size).tolist()
    return np.array([1 - math.comb(false, drawn) / math.comb(size, drawn) for drawn in places])


def task_weights(task: Integers) -> Floats:
    weights: Floats = 1 / np.bincount(task)[task]
    return weights / float(weights.sum())


def folds_of(task: Integers, seed: int = 0) -> Integers:
    """A fold for each run. All runs of a task share one, so nothing is tuned on a task it is scored on."""
    return np.random.default_rng(seed).permutation(int(task.max()) + 1)[task] % FOLDS


def wilson(share: float, runs: float) -> tuple[float, float]:
    """The 95% Wilson interval, in percent."""
    spread = _Z * math.sqrt(max(share * (1 - share), 0) / runs + _Z**2 / (4 * runs**2))
    centre, scale = share + _Z**2 / (2 * runs), 100 / (1 + _Z**2 / runs)
    return round(max(centre - spread, 0) * scale, 1), round((centre + spread) * scale, 1)
