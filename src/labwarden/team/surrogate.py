"""A Gaussian process over the candidates, from scikit-learn, and the choice of what to evaluate next."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from labwarden.errors import BadInput

Vector = NDArray[np.float64]
FEWEST_OBSERVATIONS = 6
_MOST_OBSERVATIONS = 500  # a fit grows with the cube of this
_PRIORITY = 3.0  # how many times more a prioritized candidate is worth
_fitting = threading.Lock()  # warning filters and thread limits belong to the whole process


@dataclass
class Question:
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
    #: How many picks go to favoured candidates.
    focus: int = 0
    penalized: list[int] = field(default_factory=list)
    #: Candidates likely to lie outside this range go last, as the penalized ones do.
    wanted: tuple[float, float] = (-np.inf, np.inf)
    #: For each rule, the group of each candidate and the fewest groups in a batch.
    diversity: list[tuple[list[str], int]] = field(default_factory=list)
    #: Above this typical uncertainty, half of the picks explore.
    adapt_above: float | None = None


@dataclass
class Answer:
    picks: list[int]
    #: The best of the rest.
    passed_over: list[int]
    #: For each of those candidates: the mean, the standard deviation and the expected improvement.
    predicted: dict[int, tuple[float, float, float]]
    #: The root mean square of the deviations over the pool.
    uncertainty: float | None = None
    most_improvement: float | None = None
    reweighted: bool = False


class Surrogate:
    def __init__(self, seen: Sequence[Sequence[float]], values: Sequence[float]) -> None:
        try:
            from sklearn.gaussian_process import GaussianProcessRegressor, kernels
            from threadpoolctl import threadpool_limits
        except ImportError:
            raise BadInput("The planner needs scikit-learn. Install labwarden's `team` extra.") from None
        kept = np.argsort(values, kind="stable")[:_MOST_OBSERVATIONS]
        x, y = np.array(seen)[kept], np.array(values)[kept]
        shape = kernels.Matern(np.ones(x.shape[1]), (0.2, 10), nu=2.5)
        kernel = kernels.ConstantKernel(1, (0.1, 100)) * shape + kernels.WhiteKernel(1e-2, (1e-4, 1))
        with _fitting, warnings.catch_warnings(), threadpool_limits(1):
            warnings.simplefilter("ignore")  # a length scale at its bound only means that a feature matters little
            self._process: Any = GaussianProcessRegressor(kernel, normalize_y=True).fit(x, y)
        # Hyperparameters fitted to few points are overconfident, so intervals widen as their ratio falls.
        self.widening = 1 + 2 * len(self._process.kernel_.theta) / len(y)

    def predict(self, rows: Sequence[Sequence[float]]) -> tuple[Vector, Vector]:
        """Means and standard deviations."""
        mean, deviation = self._process.predict(np.array(rows), return_std=True)
        return mean, deviation * self.widening

    def correlation(self, rows: Sequence[Sequence[float]], row: int) -> Vector:
        return np.asarray(self._process.kernel_.k1.k2(np.array(rows), np.array([rows[row]]))[:, 0])


def expected_improvement(mean: Vector, deviation: Vector, best: float) -> Vector:
    z = (best - mean) / np.maximum(deviation, 1e-12)
    return np.asarray(deviation * (z * ndtr(z) + np.exp(-z * z / 2) / np.sqrt(2 * np.pi)))


def _keep_diverse(question: Question, picks: list[int], allowed: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Once only enough places are left to meet a rule, each must go to a new group."""
    for groups, fewest in question.diversity:
        have = {groups[pick] for pick in picks}
        new = allowed & np.array([group not in have for group in groups])
        if fewest - len(have) >= question.size - len(picks) and new.any():
            allowed = new
    return allowed


def choose(question: Question) -> Answer:
    count, picks = len(question.pool), question.first[: question.size]
    favoured = np.isin(np.arange(count), question.favoured)
    weight = np.where(np.isin(np.arange(count), question.penalized), 0.0, 1.0)  # the chance of earning no penalty
    answer, explore, focus, surrogate = Answer(picks, [], {}), question.explore, question.focus, None
    worth = doubt = np.random.default_rng(question.seed).random(count)
    if len(question.values) >= FEWEST_OBSERVATIONS and question.pool[0]:
        surrogate = Surrogate(question.seen, question.values)
        mean, doubt = surrogate.predict(question.pool)
        worth = expected_improvement(mean, doubt, min(question.values))
        low, high = (ndtr((end - mean) / doubt) for end in question.wanted)
        weight *= high - low
        answer.uncertainty, answer.most_improvement = float(np.sqrt(np.mean(doubt**2))), float(worth.max())
        if answer.uncertainty > (question.adapt_above or np.inf):
            answer.reweighted, explore, focus = True, max(explore, question.size // 2), focus // 2

    novelty = np.ones(count)
    while len(picks) < min(question.size, count):
        if surrogate is not None and picks:  # a near twin of a pick would add little
            novelty = np.prod([1 - surrogate.correlation(question.pool, pick) ** 8 for pick in picks], axis=0)
        allowed = _keep_diverse(question, picks, ~np.isin(np.arange(count), picks))
        for preferred in (weight >= 0.5, favoured if favoured[picks].sum() < focus else ~favoured):
            allowed = allowed & preferred if (allowed & preferred).any() else allowed
        merit = doubt if len(picks) >= question.size - explore else worth
        picks.append(int(np.where(allowed, merit * np.maximum(weight, 1e-3) * novelty, -1).argmax()))

    if surrogate is not None:
        order = np.argsort(-worth * weight * np.where(favoured, _PRIORITY, 1), kind="stable")
        answer.passed_over = [int(row) for row in order if row not in picks][:3]
        answer.predicted = {n: (float(mean[n]), float(doubt[n]), float(worth[n])) for n in picks + answer.passed_over}
    return answer
