"""Splits a run with injected faults into what a reader may see, its trace, and what it may not, its label."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from labwarden.debug.corpus.faults import FAULTS, Fault
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import Mixed
from labwarden.locate import Evaluation, Localization
from labwarden.traces import Label, Step, Trace
from labwarden.traces.ledger import LedgerReader
from labwarden.values.canonical import Row


class BlindReader(LedgerReader):
    """A skipped call has a record, since the agent was answered. It is no step, in a run or in its forks."""

    def steps(self, items: list[Mixed]) -> Iterator[Step]:
        return super().steps([item for item in items if not item.get("skipped")])


@dataclass
class Specimen:
    trace: Trace
    #: The kind and the step of each fault, earliest first.
    faults: list[tuple[str, int]]

    @classmethod
    def _of(cls, trace: Trace, journal: Journal, injected: Sequence[Fault]) -> Specimen:
        """A fault's step is its own, or where it has none, as for a skipped check, the agent's next."""
        steps = trace.steps
        index_of = {step.path: step.index for step in steps}
        order = [f"{item['path']}/return" if item["type"] == "return" else item["path"] for item in journal.items]
        faults = []
        for fault in injected:
            scope = fault["path"].rpartition("/")[0]
            later = order[order.index(fault["path"]) :] if fault["path"] in order else []
            own = (index_of[path] for path in later if path in index_of and path.startswith(f"{scope}/"))
            faults.append((fault["kind"], next(own, len(steps) - 1)))
        return cls(trace, sorted(faults, key=lambda fault: fault[1]))

    @property
    def label(self) -> Label | None:
        if not self.faults or self.trace.outcome != "fail":
            return None
        kinds, steps = zip(*self.faults, strict=True)
        return Label(steps[0], others=steps[1:], faults=kinds)

    def _rows(self) -> Iterator[str]:
        """The plain format. Paths are left out, since a gap in their numbers would show a fault."""
        trace = self.trace
        for step in trace.steps:
            row = {"run": trace.name, "outcome": trace.outcome, "task": trace.task}
            row |= {"agent": step.agent, "action": step.action}
            values = {"content": step.content or None, "args": step.args, "result": step.result, "error": step.error}
            yield json.dumps(row | {name: value for name, value in values.items() if value is not None}) + "\n"

    def _truth(self) -> str:
        """Every run's faults, harmless or not. Only a failed run's have a `step`, which makes them a label."""
        kinds, steps = [kind for kind, _ in self.faults], [step for _, step in self.faults]
        row = {"run": self.trace.name, "outcome": self.trace.outcome, "faults": kinds, "injected_at": steps}
        return (
            json.dumps(row | {"step": self.label and steps[0], "other_steps": steps[1:] if self.label else []}) + "\n"
        )


@dataclass
class Corpus:
    specimens: list[Specimen] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    evaluation: Evaluation | None = None
    files: list[Path] = field(default_factory=list)
    #: For weighing what `--confirm` costs.
    _confirmed: Localization | None = None
    _calls_in_failures: int = 0

    @property
    def traces(self) -> list[Trace]:
        return [specimen.trace for specimen in self.specimens]

    @property
    def labels(self) -> dict[str, Label]:
        return {one.trace.name: label for one in self.specimens if (label := one.label)}

    def to_json(self) -> Row:
        failed = [one for one in self.specimens if one.trace.outcome == "fail"]
        injected, fatal = (Counter(kind for one in some for kind, _ in one.faults) for some in (self.specimens, failed))
        return {
            "runs": len(self.specimens),
            "failed": len(failed),
            "runs_by_number_of_faults": [sum(len(one.faults) == n for one in self.specimens) for n in range(3)],
            "faults": {kind: {"injected": injected[kind], "failed": fatal[kind]} for kind in FAULTS if injected[kind]},
            "files": [str(file) for file in self.files],
            "notes": self.notes,
            "evaluation": self.evaluation and self.evaluation.to_json(),
        }

    def _write(self, files: Sequence[Path]) -> None:
        texts = ((row for one in self.specimens for row in one._rows()), (one._truth() for one in self.specimens))
        for file, lines in zip(files, texts, strict=True):
            with file.open("x", encoding="utf-8") as stream:
                stream.writelines(lines)
        self.files = list(files)
