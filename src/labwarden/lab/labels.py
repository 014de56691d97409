"""`Lab` methods that keep what people, and apart from them models, hold a run's outcome and fault to be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from labwarden.errors import BadInput
from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.ledger.records import Fields

if TYPE_CHECKING:
    from labwarden.locate import Localization
    from labwarden.traces import Label, Trace
    from labwarden.traces.library import Labeller, Library

_LONGEST_REASON = 2000


def _about(trace: Trace, step: int | str | None) -> Fields:
    """Not `run`, which would make a waiting run wake up to hear of it."""
    about = {"trace": trace.id, "name": trace.name}
    if step is None:
        return about
    found = next((one for one in trace.steps if step in (one.path, one.index, str(one.index))), None)
    if found is None:
        span = f"an index from {trace.steps[0].index} to {trace.steps[-1].index}" if trace.steps else "no step"
        raise BadInput(f"{trace.name} has no step {step!r}. Give a path or {span}, as `labwarden steps` lists them.")
    return about | {"step": found.index, "agent": found.agent, "action": found.action, "path": found.path}


class Labelling(LabBase):
    def _library(self) -> Library:
        from labwarden.traces.library import Library

        return Library(self._store)

    def trace(self, run: str | Run) -> Trace:
        """A run or an imported trace by the start of its id, or one call of a sub-agent as `ID/PATH`."""
        found = self._library().find(run if isinstance(run, str) else run.id)
        if found is None:
            raise BadInput(f"No run {run!r} in {self._store.location}. `labwarden runs` and `imports` list them.")
        return found

    def label(
        self,
        run: str | Run,
        *,
        outcome: str | None = None,
        step: int | str | None = None,
        reason: str | None = None,
        withdraw: bool = False,
    ) -> dict[str, Any]:
        """Say, as a person, how a run ended and at which step (an index or a path) it went wrong.

        It replaces your earlier label. `withdraw` takes that back, and gives it as it was.
        """
        from labwarden.traces.library import label_row
        from labwarden.trust.secrets import Redactor

        person = self._person("approve")
        if len(reason or "") > _LONGEST_REASON:
            raise BadInput(f"A reason can have {_LONGEST_REASON} characters. Shorten it.")
        signed = {"reason": Redactor(self._store.folder)(reason), **person.signature()}
        if withdraw:
            if outcome or step is not None:
                raise BadInput("Either withdraw your label or give a new one, which replaces it.")
            return self._withdraw_label(self.trace(run), signed)
        outcome = outcome.strip().lower() if outcome else None if step is None else "fail"
        if outcome not in ("pass", "fail"):
            raise BadInput("A label needs an outcome, pass or fail, or the faulty step.")
        if outcome == "pass" and step is not None:
            raise BadInput("A run that passed has no faulty step. Leave out the step, or label it fail.")
        fields = _about(self.trace(run), step) | {"outcome": outcome} | signed
        return label_row(self._store.tell({"kind": "label", **fields}).data)

    def _withdraw_label(self, trace: Trace, signed: Fields) -> dict[str, Any]:

        own = next((row for row in self.labels() if (row["run"], row["by"]) == (trace.id, signed["by"])), None)
        if own is None:
            raise BadInput(f"{signed['by']} has no label on {trace.name}. Only its author can withdraw a label.")
        self._store.tell({"kind": "label", **_about(trace, None), "withdrawn": True, **signed})
        return own

    def labels(self, *, of: Labeller = "person") -> list[dict[str, Any]]:
        """People's labels, or with `of="model"` the model-labelled ones. The two are never mixed."""
        if of not in ("person", "model"):
            raise BadInput(f"Labels are of a person or of a model, not of {of!r}.")
        return self._library().labels(of) if self._exists else []

    def _peoples_labels(self, traces: Sequence[Trace]) -> list[tuple[Trace, Fields]]:
        """Where people disagree, the newest label stands."""
        newest = {row["run"]: row for row in self.labels()} if any(trace.id for trace in traces) else {}
        return [(trace, newest[trace.id]) for trace in traces if trace.id in newest]

    def _apply_labelled_outcomes(self, traces: Sequence[Trace]) -> list[str]:
        differing = [(trace, row) for trace, row in self._peoples_labels(traces) if trace.outcome != row["outcome"]]
        for trace, row in differing:
            trace.outcome = row["outcome"]
        return [f"People's labels set the outcome of {len(differing)} runs."] if differing else []

    def _labelled_steps(self, traces: Sequence[Trace]) -> dict[str, Label]:
        from labwarden.traces import Label

        return {
            trace.name: Label(row["step"]) for trace, row in self._peoples_labels(traces) if row["step"] is not None
        }

    def _keep_model_labels(self, found: Localization) -> None:

        judged = [run for run in found.runs if run.judged_by and run.trace.id]
        known = {(row["run"], row["labelled_by"], row["step"]) for row in self.labels(of="model")} if judged else set()
        for run in judged:
            if (run.trace.id, run.judged_by, run.indexes[0]) not in known:
                said = {"outcome": run.trace.outcome, "reason": run.evidence[0][0], "model": run.judged_by}
                fields = _about(run.trace, run.indexes[0]) | said | self._person("view").signature()
                self._store.tell({"kind": "model-label", **fields})
