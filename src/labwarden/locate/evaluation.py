"""Scores every method against labelled faults: agent-action pairs as the poster does, and exact steps."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from labwarden.errors import BadInput
from labwarden.locate.formulae import Floats
from labwarden.locate.methods import locate
from labwarden.locate.pair_table import PairTable
from labwarden.locate.ranker import fit
from labwarden.locate.results import Localization, RankedRun
from labwarden.locate.scoring import Row, folds_of, hits
from labwarden.locate.steps import rank_steps
from labwarden.locate.windows import Integers, lead_agent
from labwarden.traces import Label, Step, Trace
from labwarden.values.canonical import Json


@dataclass
class Evaluation:
    runs: int
    tasks: int
    formula: str
    pairs: list[Row]
    steps: list[Row]
    notes: list[str]
    #: Where labels name kinds of fault: for each kind, its runs and each method's percent at rank 1.
    faults: dict[str, dict[str, float]]
    #: The pairs' baseline under each formula, best first.
    formulae: list[Row]
    #: For each task that ran more than once, how many runs `passed` and how many `failed`.
    outcomes: dict[str, dict[str, int]]

    def to_json(self) -> dict[str, Json]:
        tables = {"pairs": self.pairs, "steps": self.steps, "formulae": self.formulae}
        return vars(self) | {name: [row.to_json() for row in rows] for name, rows in tables.items()}


@dataclass(frozen=True)
class Labelled:
    """Failed runs with the steps at fault in each, and a number for each run's task."""

    traces: list[Trace]
    faults: list[list[Step]]
    task: Integers

    @classmethod
    def of(cls, traces: Iterable[Trace], labels: Mapping[str, Label]) -> Labelled:
        chosen = [trace for trace in traces if trace.name in labels and trace.outcome != "pass"]
        if not chosen:
            raise BadInput("No label names a failed run. Label runs by name or task, in the column run.")
        faults = [
            [_step_at(trace, index) for index in (labels[trace.name].step, *labels[trace.name].others)]
            for trace in chosen
        ]
        numbers: dict[str | None, int] = {}
        task = [numbers.setdefault(trace.task or f"run {trace.name}", len(numbers)) for trace in chosen]
        return cls(chosen, faults, np.array(task))

    def step_hits(self, runs: Iterable[RankedRun]) -> Floats:
        by_name = {run.trace.name: run for run in runs}
        ranked = [by_name[trace.name] for trace in self.traces]
        return np.array(
            [
                hits(np.array(run.scores), *(list(run.indexes).index(fault.index) for fault in faults))
                for run, faults in zip(ranked, self.faults, strict=True)
            ]
        )

    def hits_in(self, row: int, scores: Sequence[float]) -> Floats:
        """With a score for each step of one run. A message scores as its best step."""
        best: dict[int, float] = {}
        for step, score in zip(self.traces[row].steps, scores, strict=True):
            best[step.index] = max(score, best.get(step.index, score))
        return hits(np.array(list(best.values())), *(list(best).index(fault.index) for fault in self.faults[row]))

    def baseline_hits(self, suspicion: Callable[[list[Step]], list[float]]) -> Floats:
        return np.array([self.hits_in(row, suspicion(list(trace.steps))) for row, trace in enumerate(self.traces)])

    def cross_validated_hits(self, seed: int = 0) -> Floats:
        """Each run is ranked with weights fitted on the other folds' tasks."""
        fold = folds_of(self.task, seed)
        runs: list[RankedRun] = []
        for held_out in np.unique(fold):
            training = np.flatnonzero(fold != held_out).tolist()
            ranker = fit([self.traces[at] for at in training], [self.faults[at][0].index for at in training])
            runs += rank_steps([self.traces[at] for at in np.flatnonzero(fold == held_out)], ranker)
        return self.step_hits(runs)


def _step_at(trace: Trace, index: int) -> Step:
    if (step := next((step for step in trace.steps if step.index == index), None)) is None:
        raise BadInput(
            f"The label of run {trace.name!r} names step {index}, which the run does not have. "
            "Steps count the source's messages from 0."
        )
    return step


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
    traces: Iterable[Trace], labels: Mapping[str, Label], *, formula: str | None = None, count: str | None = None
) -> Evaluation:
    """Scores each way of locating faults against labels, which go by the runs' names."""
    return score_methods(traces, labels, formula or "kulczynski2", count or "coverage", {})


def score_methods(
    traces: Iterable[Trace], labels: Mapping[str, Label], formula: str, count: str, also: Mapping[str, Localization]
) -> Evaluation:
    """`also` has further rankings of the same runs to score, by name."""
    # A label names a fault, so its run failed even if the trace does not say so.
    traces = [replace(t, outcome="fail") if t.name in labels and not t.outcome else t for t in traces]
    labelled = Labelled.of(traces, labels)
    tasks = int(labelled.task.max()) + 1
    table = PairTable(traces, labelled, formula, count)
    pairs, spectra = table.rows(), table.step_hits()
    steps = {name: labelled.step_hits(found.runs) for name, found in {"locate": locate(traces), **also}.items()}
    by_fault = _by_fault(labelled, labels, spectra | steps)
    if tasks > 1:
        steps["single-run ranker, refitted here"] = labelled.cross_validated_hits()
    steps |= spectra | {name: labelled.baseline_hits(rule) for name, rule in BASELINES.items()}
    rows = [Row._of(name, found, labelled.task) for name, found in steps.items()]
    notes = list(_caveats(traces, labelled, labels))
    return Evaluation(
        len(labelled.traces), tasks, formula.lower(), pairs, rows, notes, by_fault, table.formula_rows(), _tally(traces)
    )


def _tally(traces: Sequence[Trace]) -> dict[str, dict[str, int]]:
    seen = Counter((trace.task, trace.outcome) for trace in traces)
    repeated = (task for task, runs in Counter(trace.task for trace in traces).items() if task and runs > 1)
    return {task: {"passed": seen[task, "pass"], "failed": seen[task, "fail"]} for task in repeated}


def _by_fault(labelled: Labelled, labels: Mapping[str, Label], methods: Mapping[str, Floats]) -> dict[str, Json]:
    rows: dict[str, list[int]] = defaultdict(list)
    for row, trace in enumerate(labelled.traces):
        if kinds := labels[trace.name].faults:
            rows[kinds[0] if len(kinds) == 1 else "several"].append(row)
    return {
        kind: {"runs": len(chosen)}
        | {name: round(100 * found[chosen, 0].mean().item(), 1) for name, found in methods.items()}
        for kind, chosen in sorted(rows.items())
    }


def _caveats(traces: Sequence[Trace], labelled: Labelled, labels: Mapping[str, Label]) -> Iterable[str]:
    used = [labels[trace.name] for trace in labelled.traces]
    for model, number in Counter(label.labelled_by for label in used if label.labelled_by).items():
        yield f"{number} labels are model-labelled ({model}), so they measure agreement, not accuracy."
    stated = [
        (label.agent, faults[0].agent) for label, faults in zip(used, labelled.faults, strict=True) if label.agent
    ]
    if differing := sum(named.lower() != spoke.lower() for named, spoke in stated):
        yield f"{differing} labels name an agent who did not speak at the labelled step. The step counts."
    if unlabelled := sum(trace.outcome == "fail" and trace.name not in labels for trace in traces):
        yield f"{unlabelled} failed runs have no label. They count in spectra, and are not scored."
    if not any(trace.outcome == "pass" for trace in traces):
        yield "There are no passing runs, so a spectrum can only rank pairs by how common they are."
    if not labelled.task.any():
        yield "There is one task, so nothing is tuned: windows use the poster's parameters."
    yield "locate was fitted on runs from Who&When and AgentRx. On those sets, trust the refitted row."
