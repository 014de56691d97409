"""Ranks the steps of one failed run, with no passing runs and no language model.

It is a conditional logit over `signals`: a step's score is its share of the run's suspicion.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import resources

import numpy as np

from labwarden.locate.formulae import Floats
from labwarden.locate.signals import EVIDENCE, IMPLIES, signals_of
from labwarden.locate.windows import Integers
from labwarden.traces import Step, Trace

SHRINKAGE = 4.0
# Fitting shrinks towards these, not towards zero. Public labelled logs are mostly conversations, and say
# little about runs of tool calls that end in an error.
PRIOR = {
    "prompt": -3.0,
    "observation": -2.0,
    "never_recovered": 3.0,
    "before_failing_call": 1.5,
    "first_raised": 0.5,
}


@dataclass(frozen=True)
class Scored:
    """For each step of some runs in turn: its score, and a bit for each signal that raised it."""

    scores: Floats
    reasons: Integers


@dataclass(frozen=True)
class Ranker:
    weights: dict[str, float]

    def score(self, runs: Sequence[tuple[Sequence[Step], str]]) -> Scored:
        signals = signals_of(runs)
        lengths = np.array([len(steps) for steps, _ in runs], np.int64)
        logits, reasons = np.zeros(lengths.sum()), np.zeros(lengths.sum(), np.int64)
        for name, weight in self.weights.items():
            logits += weight * signals[name]
        for bit, name in enumerate(self._telling()):
            reasons |= (signals[name].astype(float) >= 0.5).astype(np.int64) << bit
        return Scored(_shares(logits, np.repeat(np.arange(len(runs)), lengths)), reasons)

    def evidence(self, reasons: int) -> list[str]:
        names = [name for bit, name in enumerate(self._telling()) if reasons >> bit & 1]
        implied = {IMPLIES.get(name) for name in names}
        return [EVIDENCE[name] for name in names if name not in implied][:3]

    def _telling(self) -> list[str]:
        return sorted((name for name in EVIDENCE if self.weights[name] > 0.15), key=lambda name: -self.weights[name])


@cache
def shipped_ranker() -> Ranker:
    stored = json.loads(resources.files(__package__).joinpath("ranker.json").read_text(encoding="utf-8"))
    return Ranker(stored["weights"])


def fit(traces: Sequence[Trace], faulty_steps: Sequence[int]) -> Ranker:
    """The weights under which the labelled steps are likeliest. Every label must name a step of its run."""
    from scipy.optimize import minimize

    runs = [(list(trace.steps), trace.question) for trace in traces]
    signals = signals_of(runs)
    table = np.column_stack(list(signals.values())).astype(float)
    run = np.repeat(np.arange(len(runs)), [len(steps) for steps, _ in runs])
    labelled = np.array(
        [step.index == faulty for (steps, _), faulty in zip(runs, faulty_steps, strict=True) for step in steps]
    )
    target = labelled / np.bincount(run, labelled)[run]
    prior = np.array([PRIOR.get(name, 0.0) for name in signals])

    def loss(weights: Floats) -> tuple[float, Floats]:
        shares = _shares(table @ weights, run)
        drift = weights - prior
        value = -target @ np.log(shares + 1e-300) + SHRINKAGE * drift @ drift / 2
        return float(value), table.T @ (shares - target) + SHRINKAGE * drift

    best = minimize(loss, prior, jac=True, method="L-BFGS-B").x
    return Ranker({name: round(float(weight), 3) for name, weight in zip(signals, best, strict=True)})


def _shares(logits: Floats, run: Integers) -> Floats:
    odds = np.exp(np.clip(logits, -200, 200))
    shares: Floats = odds / np.bincount(run, odds)[run]
    return shares
