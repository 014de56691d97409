"""Scores every method against labelled faults: agent-action pairs as the poster does, and exact steps."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from labwarden.errors import BadInput
from labwarden.locate.formulae import Floats
from labwarden.locate.methods import locate
from labwarden.locate.ranker import fit
from labwarden.locate.results import RankedRun
from labwarden.locate.scoring import TOP, Row, folds_of, hits, task_weights
from labwarden.locate.spectrum import Pair, Spectrum, Timeline
from labwarden.locate.steps import rank_steps
from labwarden.locate.windows import Integers, Window, lead_agent
from labwarden.traces import Label, Step, Trace

# The poster's own choice comes first in each list, and stands when there is one task and nothing to tune on.
GRID = {
    "absolute": [Window("absolute", width) for width in (3, 1, 2, 5, 8, 13, 21)],
    "relative": [Window("relative", count) for count in (39, 2, 3, 5, 8, 13, 21)],
    "sliding": [Window("sliding", *size) for size in ((1, 38), (1, 2), (1, 8), (3, 3), (5, 5), (10, 10))],
    "dynamic": [Window("dynamic", spacing) for spacing in (2, 1, 3, 5)],
}
_RANDOM_RANKINGS = 4000


@dataclass
class Evaluation:
    runs: int
    tasks: int
    formula: str
    pairs: list[Row]
    steps: list[Row]
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {name: [row.to_json() for row in getattr(self, name)] for name in ("pairs", "steps")}


@dataclass(frozen=True)
class Labelled:
    """Failed runs with the step at fault in each, and a number for each run's task."""

    traces: list[Trace]
    faults: list[Step]
    task: Integers

    @classmethod
    def of(cls, traces: Iterable[Trace], labels: Mapping[str, Label]) -> Labelled:
        chosen = [trace for trace in traces if trace.name in labels and trace.outcome != "pass"]
        if not chosen:
            raise BadInput("No label names a failed run. Label runs by name or task, in the column run.")
        faults = []
        for trace in chosen:
            index = labels[trace.name].step
            faults.append(next((step for step in trace.steps if step.index == index), None))
            if faults[-1] is None:
                raise BadInput(
                    f"The label of run {trace.name!r} names step {index}, which the run does not have. "
                    "Steps count the source's messages from 0."
                )
        numbers: dict[str | None, int] = {}
        task = [numbers.setdefault(trace.task or f"run {trace.name}", len(numbers)) for trace in chosen]
        return cls(chosen, [fault for fault in faults if fault], np.array(task))

    def step_hits(self, runs: Iterable[RankedRun]) -> Floats:
        by_name = {run.trace.name: run for run in runs}
        ranked = [by_name[trace.name] for trace in self.traces]
        pairs = zip(ranked, self.faults, strict=True)
        return np.array([hits(np.array(run.scores), list(run.indexes).index(fault.index)) for run, fault in pairs])

    def baseline_hits(self, suspicion: Callable[[list[Step]], list[float]]) -> Floats:
        rows = []
        for trace, fault in zip(self.traces, self.faults, strict=True):
            steps = list(trace.steps)
            best: dict[int, float] = {}
            for step, score in zip(steps, suspicion(steps), strict=True):
                best[step.index] = max(score, best.get(step.index, score))
            rows.append(hits(np.array(list(best.values())), list(best).index(fault.index)))
        return np.array(rows)

    def cross_validated_hits(self, seed: int = 0) -> Floats:
        """Each run is ranked with weights fitted on the other folds' tasks."""
        fold = folds_of(self.task, seed)
        runs: list[RankedRun] = []
        for held_out in np.unique(fold):
            training = np.flatnonzero(fold != held_out).tolist()
            ranker = fit([self.traces[at] for at in training], [self.faults[at].index for at in training])
            runs += rank_steps([self.traces[at] for at in np.flatnonzero(fold == held_out)], ranker)
        return self.step_hits(runs)


def _first_worker_step(steps: list[Step]) -> list[float]:
    lead = lead_agent(steps)
    return [
        1 / (1 + at) - (step.agent == lead or step.kind in ("prompt", "observation")) for at, step in enumerate(steps)
    ]


def _first_error(steps: list[Step]) -> list[float]:
    """Steps that led to errors, in order, and then workers' steps in order."""
    scores = _first_worker_step(steps)
    for at, step in enumerate(steps):
        if step.error:
            scores[at - (step.kind == "observation" and at > 0)] = 2 + 1 / (1 + at)
    return scores


BASELINES: dict[str, Callable[[list[Step]], list[float]]] = {
    "first error, blamed on its caller": _first_error,
    "first step of a worker agent": _first_worker_step,
    "random": lambda steps: [0.0] * len(steps),
}


def evaluate(
    traces: Iterable[Trace],
    labels: Mapping[str, Label],
    *,
    formula: str = "kulczynski2",
    count: str = "coverage",
    notes: Iterable[str] = (),
) -> Evaluation:
    # A label names a fault, so its run failed even if the trace does not say so.
    traces = [replace(t, outcome="fail") if t.name in labels and not t.outcome else t for t in traces]
    labelled = Labelled.of(traces, labels)
    tasks = int(labelled.task.max()) + 1
    pairs = _PairTable(traces, labelled, formula, count).rows()
    steps = [Row.of("locate", labelled.step_hits(locate(traces).runs), labelled.task)]
    if tasks > 1:
        steps.append(Row.of("single-run ranker, refitted here", labelled.cross_validated_hits(), labelled.task))
    steps += [Row.of(name, labelled.baseline_hits(rule), labelled.task) for name, rule in BASELINES.items()]
    notes = [*notes, *_caveats(traces, labelled, labels)]
    return Evaluation(len(labelled.traces), tasks, formula.lower(), pairs, steps, notes)


def _caveats(traces: Sequence[Trace], labelled: Labelled, labels: Mapping[str, Label]) -> Iterable[str]:
    used = [labels[trace.name] for trace in labelled.traces]
    for model, number in Counter(label.labelled_by for label in used if label.labelled_by).items():
        yield f"{number} labels are model-labelled ({model}), so they measure agreement, not accuracy."
    stated = [(label.agent, fault.agent) for label, fault in zip(used, labelled.faults, strict=True) if label.agent]
    if differing := sum(named.lower() != spoke.lower() for named, spoke in stated):
        yield f"{differing} labels name an agent who did not speak at the labelled step. The step counts."
    if unlabelled := sum(trace.outcome == "fail" and trace.name not in labels for trace in traces):
        yield f"{unlabelled} failed runs have no label. They count in spectra, and are not scored."
    if not any(trace.outcome == "pass" for trace in traces):
        yield "There are no passing runs, so a spectrum can only rank pairs by how common they are."
    if not labelled.task.any():
        yield "There is one task, so nothing is tuned: windows use the poster's parameters."
    yield "locate was fitted on runs from Who&When and AgentRx. On those sets, trust the refitted row."


class _PairTable:
    """Each task with passing and failing runs has its own spectrum. The other runs share one."""

    def __init__(self, traces: Sequence[Trace], labelled: Labelled, formula: str, count: str) -> None:
        self.labelled, self.formula, self.count = labelled, formula, count
        outcomes: dict[str | None, set[str | None]] = defaultdict(set)
        for trace in traces:
            outcomes[trace.task].add(trace.outcome)
        groups: dict[str | None, list[Trace]] = defaultdict(list)
        for trace in traces:
            groups[trace.task if outcomes[trace.task] >= {"pass", "fail"} else None].append(trace)
        row_of = {trace.name: row for row, trace in enumerate(labelled.traces)}
        self.groups: list[tuple[Timeline, dict[int, int]]] = []
        for members in groups.values():
            if rows := [row_of[trace.name] for trace in members if trace.name in row_of]:
                timeline = Timeline(members)
                self.groups.append((timeline, {row: timeline.pairs.index(self._pair(row)) for row in rows}))

    def rows(self) -> list[Row]:
        task = self.labelled.task
        return [
            *(self._tuned(strategy) for strategy in GRID),
            Row.of("random (weighted)", self._weighted_random(), task),
            Row.of("baseline (one window)", self._spectrum_hits(Window()), task),
            Row.of("ceiling (best possible)", self._hits(self._label_weights), task),
        ]

    def _pair(self, row: int) -> Pair:
        return self.labelled.faults[row].agent, self.labelled.faults[row].action

    def _hits(self, score_pairs: Callable[[Timeline, dict[int, int]], Floats]) -> Floats:
        table = np.zeros((len(self.labelled.traces), len(TOP)))
        for timeline, truth in self.groups:
            scores = score_pairs(timeline, truth)
            for row, pair in truth.items():
                table[row] = hits(scores, pair)
        return table

    def _spectrum_hits(self, window: Window) -> Floats:
        def score_pairs(timeline: Timeline, _: dict[int, int]) -> Floats:
            spectrum = Spectrum.of(timeline, window)
            return spectrum.pair_scores(spectrum.scores(self.formula, self.count))

        return self._hits(score_pairs)

    def _tuned(self, strategy: str) -> Row:
        task, fold = self.labelled.task, folds_of(self.labelled.task)
        tables = np.array([self._spectrum_hits(window) for window in GRID[strategy]])
        held_out, chosen = tables[0].copy(), Counter[str]()
        for number in np.unique(fold):
            training = fold != number
            best = (
                int((tables[:, training].mean(axis=2) @ task_weights(task[training])).argmax()) if training.any() else 0
            )
            held_out[~training] = tables[best, ~training]
            chosen[str(GRID[strategy][best])] += 1
        return Row.of(strategy, held_out, task, [window for window, _ in chosen.most_common()])

    def _label_weights(self, timeline: Timeline, truth: dict[int, int]) -> Floats:
        weights = task_weights(self.labelled.task)[list(truth)]
        return np.bincount(list(truth.values()), weights, len(timeline.pairs)).astype(float)

    def _weighted_random(self) -> Floats:
        """Pairs drawn without replacement in proportion to their occurrences, by the Gumbel trick."""
        table = np.zeros((len(self.labelled.traces), len(TOP)))
        random = np.random.default_rng(0)
        for timeline, truth in self.groups:
            keys = np.log(np.bincount(timeline.pair)) + random.gumbel(size=(_RANDOM_RANKINGS, len(timeline.pairs)))
            for row, pair in truth.items():
                table[row] = ((keys > keys[:, [pair]]).sum(axis=1)[:, None] < np.array(TOP)).mean(axis=0)
        return table
