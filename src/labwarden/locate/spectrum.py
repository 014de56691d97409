"""Spectrum-based fault localization over agent-action-window triples."""

from __future__ import annotations

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from labwarden.errors import BadInput
from labwarden.locate.formulae import Floats, formula_named
from labwarden.locate.windows import Integers, Window, returns_to_lead
from labwarden.traces import Trace

Pair = tuple[str, str]
COUNTS = ("coverage", "frequency")
MOST_MEMBERSHIPS = 50_000_000


class Timeline:
    """Every step of some runs, as arrays."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        numbers: dict[Pair, int] = {}
        pairs, returns = array("q"), array("q")
        for trace in traces:
            steps = list(trace.steps)
            pairs.extend([numbers.setdefault((step.agent, step.action), len(numbers)) for step in steps])
            returns.extend(returns_to_lead(steps))
        self.pairs = list(numbers)
        self.pair, self.returns = np.array(pairs, np.int64), np.array(returns, np.int64)
        lengths = np.array([len(trace.steps) for trace in traces], np.int64)
        self.starts = np.concatenate([[0], np.cumsum(lengths)])
        self.run = np.repeat(np.arange(len(traces)), lengths)
        self.position = np.arange(len(pairs)) - self.starts[self.run]
        self.length = lengths[self.run]
        self.failed = np.array([trace.outcome == "fail" for trace in traces])
        self.passed = np.array([trace.outcome == "pass" for trace in traces])


@dataclass(frozen=True)
class Spectrum:
    """An element is a pair in a window. `step` and `element` list every step in each of its windows."""

    timeline: Timeline
    step: Integers
    element: Integers
    pair: Integers
    window: Integers

    @classmethod
    def of(cls, timeline: Timeline, window: Window) -> Spectrum:
        first, last = window.span(timeline.position, timeline.length, timeline.returns)
        widths = last - first + 1
        if widths.sum() > MOST_MEMBERSHIPS:
            raise BadInput(f"{window} puts these steps in too many windows. Use a smaller overlap.")
        step = np.repeat(np.arange(len(first)), widths)
        windows = first[step] + np.arange(len(step)) - (np.cumsum(widths) - widths)[step]
        stride = int(last.max(initial=0)) + 1
        keys, element = np.unique(timeline.pair[step] * stride + windows, return_inverse=True)
        return cls(timeline, step, element, keys // stride, keys % stride)

    @cached_property
    def coverage(self) -> tuple[Integers, Integers]:
        """Each element with each run that covers it, sorted by element."""
        runs = len(self.timeline.failed)
        keys = np.unique(self.element * runs + self.timeline.run[self.step])
        return keys // runs, keys % runs

    def counts(self, count: str = "coverage") -> tuple[Floats, Floats, Floats, Floats]:
        """ef, ep, nf and np. By frequency ef and ep count steps, while nf and np still count runs."""
        if count not in COUNTS:
            raise BadInput(f"{count!r} is not a way to count. Use coverage or frequency.")
        failed, passed, size = self.timeline.failed, self.timeline.passed, len(self.pair)
        element, run = self.coverage
        ef, ep = (np.bincount(element, side[run], size).astype(float) for side in (failed, passed))
        nf, np_ = failed.sum() - ef, passed.sum() - ep
        if count == "frequency":
            run = self.timeline.run[self.step]
            ef, ep = (np.bincount(self.element, side[run], size).astype(float) for side in (failed, passed))
        return ef, ep, nf, np_

    def scores(self, formula: str, count: str = "coverage") -> Floats:
        return formula_named(formula)(*self.counts(count))

    def pair_scores(self, scores: Floats) -> Floats:
        """Collapses the window axis: a pair scores as its most suspicious window."""
        best = np.zeros(len(self.timeline.pairs))
        np.maximum.at(best, self.pair, scores)
        return best

    def step_scores(self, scores: Floats) -> Floats:
        best = np.zeros(len(self.timeline.pair))
        np.maximum.at(best, self.step, scores[self.element])
        return best
