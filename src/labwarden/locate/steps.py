"""Orders the steps of each run that did not pass."""

from __future__ import annotations

import sys
from array import array
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from labwarden.locate.formulae import Floats
from labwarden.locate.ranker import Ranker
from labwarden.locate.results import SHORT_LIST, RankedRun
from labwarden.traces import Step, Trace
from labwarden.traces.model import count_messages

_BATCH_STEPS = 10_000
_SUREST = 0.8  # so that later marks still count for something


class Mark(NamedTuple):
    """The position of a step at which a cause holds or the run departs from passing ones, and how surely."""

    at: int
    strength: float
    why: str
    field: str | None = None
    is_cause: bool = False


Marks = Mapping[int, Sequence[Mark]]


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
            marked = _weigh((marks or {}).get(number, ()), scores)
            order = fill(runs[number], steps, scores)[:SHORT_LIST]
            runs[number].evidence = [
                (*(mark.why for mark in marked.get(at, ())), *evidence_for(int(reasons[at]))) for at in order
            ]
            runs[number]._fields = [next((mark.field for mark in marked.get(at, ())), None) for at in order]
    return runs


def _weigh(marks: Sequence[Mark], scores: Floats) -> dict[int, Sequence[Mark]]:
    """Adds twice the chance that a marked step is the first real fault. What is left over scales the rest."""
    marked: dict[int, list[Mark]] = {}
    for mark in sorted(marks, key=lambda mark: mark.at):
        marked.setdefault(mark.at, []).append(mark)
    gains, unexplained = np.zeros(len(scores)), 1.0
    for at, found in marked.items():
        strength = min(max(mark.strength for mark in found), _SUREST)
        gains[at] = 2 * unexplained * strength
        unexplained *= 1 - strength
    scores *= max(unexplained, 0.05)
    scores += gains
    return {at: [mark for mark in found if mark.is_cause] or found for at, found in marked.items()}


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
