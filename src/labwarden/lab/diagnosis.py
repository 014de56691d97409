"""`Lab` methods that find out why runs failed, and keep what people say of them."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from labwarden.errors import BadInput
from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.runs.options import PathLike
from labwarden.values.canonical import Row

if TYPE_CHECKING:
    from labwarden.locate import Evaluation, Localization
    from labwarden.provenance.graph.model import Graph
    from labwarden.traces import Trace
    from labwarden.traces.library import Labeller


#: A file, a folder, a run, an imported trace or a campaign.
Source = PathLike | Run


class Diagnosis(LabBase):
    def locate(
        self,
        *sources: Source,
        by: str | None = None,
        outcomes: PathLike | None = None,
        fail_when: str | None = None,
        window: str | None = None,
        formula: str | None = None,
        count: str | None = None,
        judge: str | None = None,
        classify: str | None = None,
        max_cost: float = 1.0,
        max_tokens: int = 1_000_000,
        confirm: bool = False,
        trials: int = 10,
        budget: Mapping[str, float] | None = None,
    ) -> Localization:
        """Say what sets the failed runs apart, and which steps to read first.

        `by` treats each call of that sub-agent as one case. Outcomes can come from a file of `outcomes`, or from
        `fail_when`, a CEL expression. `confirm` then tests the answer in rehearsed forks, on up to `trials`
        failures at a time and within `budget`.
        """
        from labwarden.locate import locate
        from labwarden.locate.judge import judge_runs
        from labwarden.runs.diagnosis import askers_for, read_cases
        from labwarden.runs.labels import keep_model_labels
        from labwarden.traces.cases import worth_splitting

        if confirm and (window or formula or count):
            raise BadInput("--confirm tests a suspect's value, and a plain spectrum has none. Leave one of them out.")
        if budget and not confirm:
            raise BadInput("--budget limits the forks that --confirm makes. Add --confirm.")
        askers = askers_for([judge, classify], max_cost, max_tokens)
        reading = read_cases(self._access, sources, by, outcomes, fail_when, askers.get(classify))
        found = locate(reading.traces, window=window, formula=formula, count=count)
        found.notes[:0] = reading.notes
        if not by and len(reading.traces) < 10 and (agent := worth_splitting(reading.traces)):
            if confirm:  # a search would run the whole campaign again, several times
                raise BadInput(
                    f"Some calls of {agent} failed and others passed. Compare its calls (--by {agent}) to test them."
                )
            found.verdict += f" Some calls of {agent} failed: compare them with its other calls (--by {agent})."
        if judge:
            judge_runs(found, askers[judge])
            keep_model_labels(self._access, found)
        if confirm:
            from labwarden.runs.experiments.trials import Trials

            Trials(self._access).confirm(found, fail_when, trials, budget)
        return found

    def evaluate(
        self,
        *sources: Source,
        labels: PathLike | None = None,
        by: str | None = None,
        outcomes: PathLike | None = None,
        fail_when: str | None = None,
        formula: str | None = None,
        count: str | None = None,
        classify: str | None = None,
        max_cost: float = 1.0,
        max_tokens: int = 1_000_000,
    ) -> Evaluation:
        """Score each way of locating faults. With no file of `labels`, people's labels in this lab are used."""
        from labwarden.locate import evaluate
        from labwarden.runs.diagnosis import askers_for, read_cases
        from labwarden.runs.labels import labelled_steps
        from labwarden.traces import read_labels

        file = None if labels is None else Path(labels)
        typist = askers_for([classify], max_cost, max_tokens).get(classify)
        reading = read_cases(self._access, sources, by, outcomes, fail_when, typist, file)
        faults = {} if file else labelled_steps(self._access, reading.traces)
        faults, notes = (faults, []) if faults else read_labels(reading.traces, file)
        scored = evaluate(reading.traces, faults, formula=formula, count=count)
        scored.notes[:0] = reading.notes + notes
        return scored

    def import_traces(
        self,
        *sources: PathLike,
        campaign: str | None = None,
        outcomes: PathLike | None = None,
        fail_when: str | None = None,
    ) -> Row:
        """Keep outside traces in the lab, under the first source's name unless given a `campaign`."""
        from labwarden.traces import read_traces
        from labwarden.traces.imports import Imports
        from labwarden.trust.secrets import Redactor

        paths = [Path(source) for source in sources]
        reading = read_traces(paths, outcomes=None if outcomes is None else Path(outcomes), fail_when=fail_when)
        name = (campaign or "").strip() or paths[0].resolve().name.partition(".")[0] or "imported"
        person = self._access.person("run", create=True)
        added = Imports(self._store).add(reading.traces, name, person.signature(), Redactor(self._store.folder))
        return {**added, "notes": reading.notes}

    def imports(self, *, campaign: str | None = None) -> list[Row]:
        """One row an imported trace, oldest first. `lab.trace(row["id"])` opens one."""
        from labwarden.traces.imports import Imports

        rows = Imports(self._store).rows() if self._access.exists else []
        return [row for row in rows if campaign in (None, row["campaign"])]

    def graph(self, run: str | Run) -> Graph:
        """The causal graph of the run's calls, messages, decisions and artifacts."""
        from labwarden.provenance.graph.builder import causal_graph

        return causal_graph(self._access.journal(run))

    def why(self, run: str | Run, path: str, *, depth: int | None = None) -> Graph:
        """The part of the graph that led to one step, as far back as `depth` edges."""
        return self.graph(run).leading_to(path, depth)

    def trace(self, run: str | Run) -> Trace:
        """A run or an imported trace by the start of its id, or one call of a sub-agent as `ID/PATH`."""
        from labwarden.runs.labels import find_trace

        return find_trace(self._access, run)

    def label(
        self,
        run: str | Run,
        *,
        outcome: str | None = None,
        step: int | str | None = None,
        reason: str | None = None,
        withdraw: bool = False,
    ) -> Row:
        """Say, as a person, how a run ended and at which step (an index or a path) it went wrong.

        It replaces your earlier label. `withdraw` takes that back, and gives it as it was.
        """
        from labwarden.runs.labels import label

        return label(self._access, run, outcome, step, reason, withdraw)

    def labels(self, *, of: Labeller = "person") -> list[Row]:
        """People's labels, or with `of="model"` the model-labelled ones. The two are never mixed."""
        from labwarden.runs.labels import list_labels

        return list_labels(self._access, of)
