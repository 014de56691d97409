"""A Gaussian process over the candidates, from scikit-learn, and the choice of what to evaluate next."""

from __future__ import annotations

import functools
import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from labwarden.errors import needs_extra
from labwarden.team.validation import stored

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController

Vector = NDArray[np.float64]
FEWEST_OBSERVATIONS = 6
_MOST_OBSERVATIONS = 500  # a fit grows with the cube of this
_MEMBERS = 6  # of the ensemble
_PRIORITY = 3.0  # how many times more a prioritized candidate is worth
_fitting = threading.Lock()  # warning filters and thread limits belong to the whole process


@stored
@dataclass
class Problem:
    """Values are to be minimised. Candidates are numbered by their row in `pool`."""

    pool: list[list[float]]
    seen: list[list[float]]
    values: list[float]
    size: int
    seed: int
    #: Taken whatever the surrogate says.
    first: list[int] = field(default_factory=list)
    #: How many picks go to the most uncertain candidates.
    explore: int = 0
    favoured: list[int] = field(default_factory=list)
    #: The fewest picks that go to favoured candidates.
    focus: int = 0
    penalized: list[int] = field(default_factory=list)
    #: Candidates likely to lie outside this range go last, as the penalized ones do.
    wanted: tuple[float, float] = (-np.inf, np.inf)
    #: For each rule, the group of each candidate and the fewest groups in a batch.
    diversity: list[tuple[list[str], int]] = field(default_factory=list)
    #: Above this typical uncertainty, half of the picks explore.
    adapt_above: float | None = None


@stored
@dataclass
class Selection:
    picks: list[int]
    #: The best of the rest.
    passed_over: list[int]
    #: For each of those candidates: the mean, the standard deviation and the expected improvement.
    predicted: dict[int, tuple[float, float, float]]
    #: For each of them too: the mean and the standard deviation by each member of the ensemble.
    ensemble: dict[int, list[tuple[float, float]]] = field(default_factory=dict)
    #: The root mean square of the deviations over the pool.
    uncertainty: float | None = None
    most_improvement: float | None = None
    reweighted: bool = False


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Found once, after scikit-learn has loaded its own: the search takes longer than a small fit."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class Surrogate:
    def __init__(self, seen: Sequence[Sequence[float]], values: Sequence[float]) -> None:
        try:
            from sklearn.gaussian_process import GaussianProcessRegressor, kernels
        except ImportError:
            raise needs_extra("The planner", "scikit-learn", "team") from None
        kept = np.argsort(values, kind="stable")[:_MOST_OBSERVATIONS]
        x, y = self._x, self._y = np.array(seen)[kept], np.array(values)[kept]
        shape = kernels.Matern(np.ones(x.shape[1]), (0.2, 10), nu=2.5)
        kernel = kernels.ConstantKernel(1, (0.1, 100)) * shape + kernels.WhiteKernel(1e-2, (1e-4, 1))
        with _fitting, warnings.catch_warnings(), _thread_pools().limit(limits=1):
            warnings.simplefilter("ignore")  # a length scale at its bound only means that a feature matters little
            self._process: Any = GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y)
        # Hyperparameters fitted to few points are overconfident, so intervals widen as their ratio falls.
        self.widening = 1 + 2 * len(self._process.kernel_.theta) / len(y)

    def predict(self, rows: Sequence[Sequence[float]]) -> tuple[Vector, Vector]:
        """Means and standard deviations."""
        mean, deviation = self._process.predict(np.array(rows), return_std=True)
        return mean, deviation * self.widening

    def ensemble(self, rows: Sequence[Sequence[float]]) -> list[tuple[Vector, Vector]]:
        """As `predict`, by processes with this kernel that each leave out a different share of the results."""
        from sklearn.gaussian_process import GaussianProcessRegressor

        predictions = []
        with _fitting, _thread_pools().limit(limits=1):
            for member in range(_MEMBERS):
                kept = np.arange(len(self._y)) % _MEMBERS != member
                process = GaussianProcessRegressor(self._process.kernel_, optimizer=None, normalize_y=True)
                mean, deviation = process.fit(self._x[kept], self._y[kept]).predict(np.array(rows), return_std=True)
                predictions.append((mean, deviation * self.widening))
        return predictions

    def correlation(self, rows: Sequence[Sequence[float]], row: int) -> Vector:
        return np.asarray(self._process.kernel_.k1.k2(np.array(rows), np.array([rows[row]]))[:, 0])


def expected_improvement(mean: Vector, deviation: Vector, best: float) -> Vector:
    z = (best - mean) / np.maximum(deviation, 1e-12)
    return np.asarray(deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)))


def _keep_diverse(problem: Problem, picks: list[int], allowed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Once only enough places are left to meet a rule, each must go to a new group."""
    for groups, fewest in problem.diversity:
        have = {groups[pick] for pick in picks}
        new = allowed & np.array([group not in have for group in groups])
        if fewest - len(have) >= problem.size - len(picks) and new.any():
            allowed = new
    return allowed


def broken_rule(problem: Problem, selection: Selection, picks: Sequence[int]) -> str | None:
    """What other `picks` would lose of a schedule's rules, against the selection's own."""

    def penalties(rows: Sequence[int]) -> int:
        low, high = problem.wanted
        return sum(row in problem.penalized or not low <= selection.predicted[row][0] <= high for row in rows)

    own = selection.picks
    if len(set(picks) & set(problem.favoured)) < (least := min(problem.focus, len(set(own) & set(problem.favoured)))):
        return f"the batch needs {least} prioritized candidates"
    for groups, fewest in problem.diversity:
        if len({groups[row] for row in picks}) < min(fewest, len({groups[row] for row in own})):
            return "the batch would be less diverse than the scientist asked"
    return "the scientist has penalized one of those" if penalties(picks) > penalties(own) else None


def choose(problem: Problem, revision: int) -> Selection:
    """In revision 1 the focus is also the most picks that are favoured, and exploring halves it."""
    count, picks = len(problem.pool), problem.first[: problem.size]
    favoured = np.isin(np.arange(count), problem.favoured)
    weight = np.where(np.isin(np.arange(count), problem.penalized), 0.0, 1.0)  # the chance of earning no penalty
    selection, explore, focus, surrogate = Selection(picks, [], {}), problem.explore, problem.focus, None
    worth = doubt = np.random.default_rng(problem.seed).random(count)
    if len(problem.values) >= FEWEST_OBSERVATIONS and problem.pool[0]:
        surrogate = Surrogate(problem.seen, problem.values)
        mean, doubt = surrogate.predict(problem.pool)
        worth = expected_improvement(mean, doubt, min(problem.values))
        low, high = (ndtr((end - mean) / doubt) for end in problem.wanted)
        weight *= high - low
        selection.uncertainty, selection.most_improvement = float(np.sqrt(np.mean(doubt**2))), float(worth.max())
        if selection.uncertainty > (problem.adapt_above or np.inf):
            selection.reweighted, explore = True, max(explore, problem.size // 2)
            focus //= 2 if revision == 1 else 1

    novelty = np.ones(count)
    while len(picks) < min(problem.size, count):
        if surrogate is not None and picks:  # a near twin of a pick would add little
            novelty = np.prod([1 - surrogate.correlation(problem.pool, pick) ** 8 for pick in picks], axis=0)
        allowed = _keep_diverse(problem, picks, ~np.isin(np.arange(count), picks))
        others = ~favoured if revision == 1 else allowed
        for preferred in (weight >= 0.5, favoured if favoured[picks].sum() < focus else others):
            allowed = allowed & preferred if (allowed & preferred).any() else allowed
        merit = doubt if len(picks) >= problem.size - explore else worth
        picks.append(int(np.where(allowed, merit * np.maximum(weight, 1e-3) * novelty, -1).argmax()))

    if surrogate is not None:
        order = np.argsort(-worth * weight * np.where(favoured, _PRIORITY, 1), kind="stable")
        selection.passed_over = [int(row) for row in order if row not in picks][:3]
        shown = picks + selection.passed_over
        selection.predicted = {n: (float(mean[n]), float(doubt[n]), float(worth[n])) for n in shown}
        members = surrogate.ensemble([problem.pool[n] for n in shown])
        selection.ensemble = {n: [(float(m[k]), float(d[k])) for m, d in members] for k, n in enumerate(shown)}
    return selection
