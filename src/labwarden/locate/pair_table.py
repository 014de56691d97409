"""The poster's table: whether the faulty agent-action pair is in the top k of each kind of spectrum."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from labwarden.locate.formulae import FORMULAE, Floats
from labwarden.locate.scoring import TOP, Row, folds_of, hits, task_weights
from labwarden.locate.spectrum import Pair, Spectrum, Timeline
from labwarden.locate.windows import Window
from labwarden.traces import Trace

if TYPE_CHECKING:
    from labwarden.locate.evaluation import Labelled

# The poster's own choice comes first in each list, and stands when there is one task and nothing to tune on.
GRID = {
    "absolute": [Window("absolute", width) for width in (3, 1, 2, 5, 8, 13, 21)],
    "relative": [Window("relative", count) for count in (39, 2, 3, 5, 8, 13, 21)],
    "sliding": [Window("sliding", *size) for size in ((1, 38), (1, 2), (1, 8), (3, 3), (5, 5), (10, 10))],
    "dynamic": [Window("dynamic", spacing) for spacing in (2, 1, 3, 5)],
}
_RANDOM_RANKINGS = 4000
#: By the row of a labelled run, its faulty pairs.
Truth = dict[int, list[int]]


class PairTable:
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
        self.groups: list[tuple[Timeline, Truth]] = []
        self._spans: dict[int, slice] = {}
        self._windows = {"one window": [Window()] * len(labelled.traces)}
        for members in groups.values():
            if rows := [row_of[trace.name] for trace in members if trace.name in row_of]:
                timeline = Timeline(members)
                self.groups.append((timeline, {row: [*map(timeline.pairs.index, self._pairs(row))] for row in rows}))
                for trace, start, end in zip(members, timeline.starts, timeline.starts[1:], strict=False):
                    if trace.name in row_of:
                        self._spans[row_of[trace.name]] = slice(start, end)

    def rows(self) -> list[Row]:
        task = self.labelled.task
        return [
            *(self._tuned(strategy) for strategy in GRID),
            Row._of("random (weighted)", self._weighted_random(), task),
            Row._of("baseline (one window)", self._spectrum_hits(Window()), task),
            Row._of("ceiling (best possible)", self._hits(self._label_weights), task),
        ]

    def formula_rows(self) -> list[Row]:
        """The baseline under each formula, best first by the mean over k, which is how the poster chose its own."""
        rows = [Row._of(name, self._spectrum_hits(Window(), name), self.labelled.task) for name in FORMULAE]
        return sorted(rows, key=lambda row: -sum(row.top))

    def step_hits(self) -> dict[str, Floats]:
        """The exact step, when each step scores as its own windows do. `rows` chooses the windows."""
        tables = {name: np.zeros((len(self.labelled.traces), len(TOP))) for name in self._windows}
        for timeline, truth in self.groups:
            scores: dict[Window, Floats] = {}
            for (name, windows), row in product(self._windows.items(), truth):
                if (window := windows[row]) not in scores:
                    spectrum = Spectrum.of(timeline, window)
                    scores[window] = spectrum.step_scores(spectrum.scores(self.formula, self.count))
                tables[name][row] = self.labelled.hits_in(row, scores[window][self._spans[row]].tolist())
        return {f"spectrum, {name}": table for name, table in tables.items()}

    def _pairs(self, row: int) -> list[Pair]:
        return [(fault.agent, fault.action) for fault in self.labelled.faults[row]]

    def _hits(self, score_pairs: Callable[[Timeline, Truth], Floats]) -> Floats:
        table = np.zeros((len(self.labelled.traces), len(TOP)))
        for timeline, truth in self.groups:
            scores = score_pairs(timeline, truth)
            for row, pairs in truth.items():
                table[row] = hits(scores, *pairs)
        return table

    def _spectrum_hits(self, window: Window, formula: str | None = None) -> Floats:
        def score_pairs(timeline: Timeline, _: Truth) -> Floats:
            spectrum = Spectrum.of(timeline, window)
            return spectrum.pair_scores(spectrum.scores(formula or self.formula, self.count))

        return self._hits(score_pairs)

    def _tuned(self, strategy: str) -> Row:
        task, fold = self.labelled.task, folds_of(self.labelled.task)
        tables = np.array([self._spectrum_hits(window) for window in GRID[strategy]])
        held_out, chosen = tables[0].copy(), Counter[str]()
        windows = np.zeros(len(task), np.int64)
        for number in np.unique(fold):
            training = fold != number
            best = (
                int((tables[:, training].mean(axis=2) @ task_weights(task[training])).argmax()) if training.any() else 0
            )
            held_out[~training] = tables[best, ~training]
            windows[~training] = best
            chosen[str(GRID[strategy][best])] += 1
        self._windows[strategy] = [GRID[strategy][best] for best in windows]
        return Row._of(strategy, held_out, task, [window for window, _ in chosen.most_common()])

    def _label_weights(self, timeline: Timeline, truth: Truth) -> Floats:
        weights, total = task_weights(self.labelled.task), np.zeros(len(timeline.pairs))
        for row, pairs in truth.items():
            total[pairs] += weights[row]
        return total

    def _weighted_random(self) -> Floats:
        """Pairs drawn without replacement in proportion to their occurrences, by the Gumbel trick."""
        table = np.zeros((len(self.labelled.traces), len(TOP)))
        random = np.random.default_rng(0)
        for timeline, truth in self.groups:
            keys = np.log(np.bincount(timeline.pair)) + random.gumbel(size=(_RANDOM_RANKINGS, len(timeline.pairs)))
            for row, pairs in truth.items():
                table[row] = ((keys > keys[:, pairs].max(axis=1)[:, None]).sum(axis=1)[:, None] < np.array(TOP)).mean(
                    axis=0
                )
        return table
