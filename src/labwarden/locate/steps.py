"""Orders the steps of each run that did not pass."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import cache

import numpy as np

from labwarden.locate.formulae import Floats
from labwarden.locate.ranker import Ranker
from labwarden.locate.results import SHORT_LIST, RankedRun
from labwarden.traces import Step, Trace
from labwarden.traces.model import count_messages

_BATCH_STEPS = 10_000
Marks = Mapping[int, Sequence[tuple[int, float, str]]]
"""By run number: the position of a step at which a cause holds, what that adds to its score, and why."""


def rank_steps(traces: Sequence[Trace], ranker: Ranker, marks: Marks | None = None) -> list[RankedRun]:
    runs = [RankedRun(trace, count_messages(trace.steps)) for trace in traces]
    evidence_for = cache(lambda reasons: tuple(ranker.evidence(reasons)))
    for batch in _batches(traces):
        scored = ranker.score([(steps, traces[number].question) for number, steps in batch])
        start = 0
        for number, steps in batch:
            scores = scored.scores[start : start + len(steps)]
            reasons = scored.reasons[start : start + len(steps)]
            start += len(steps)
            causes: dict[int, tuple[str, ...]] = {}
            for at, gain, why in (marks or {}).get(number, ()):
                scores[at] += gain
                causes[at] = (*causes.get(at, ()), why)
            order = fill(runs[number], steps, scores)
            runs[number].evidence = [causes.get(at, ()) + evidence_for(int(reasons[at])) for at in order[:SHORT_LIST]]
    return runs


def fill(run: RankedRun, steps: Sequence[Step], scores: Floats) -> list[int]:
    """Lists each message once, as its most suspicious step. Returns the steps' positions in that order."""
    order: list[int] = np.argsort(-scores, kind="stable").tolist()
    if run.n_steps != len(steps):
        best: dict[int, int] = {}
        for at in order:
            best.setdefault(steps[at].index, at)
        order = list(best.values())
    ranked = [steps[at] for at in order]
    run.indexes = array("q", [step.index for step in ranked])
    run.agents = [sys.intern(step.agent) for step in ranked]
    run.actions = [sys.intern(step.action) for step in ranked]
    run.scores = array("d", scores[order].round(9).tobytes())
    return order


def _batches(traces: Sequence[Trace]) -> Iterator[list[tuple[int, list[Step]]]]:
    batch, size = [], 0
    for number, trace in enumerate(traces):
        if trace.outcome != "pass" and trace.steps:
            batch.append((number, list(trace.steps)))
            size += len(trace.steps)
        if batch and (size >= _BATCH_STEPS or number == len(traces) - 1):
            yield batch
            batch, size = [], 0
