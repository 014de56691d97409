"""What people, and apart from them models, hold a run's outcome and fault to be."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from labwarden.errors import BadInput
from labwarden.ledger.kinds.lab import LabelRecord
from labwarden.runs.access import Access, Named
from labwarden.traces import Label, Trace
from labwarden.traces.library import Labeller, Library, label_row
from labwarden.trust.secrets import Redactor
from labwarden.values.canonical import Row

if TYPE_CHECKING:
    from labwarden.locate import Localization

_LONGEST_REASON = 2000


def _about(trace: Trace, step: int | str | None) -> LabelRecord:
    """Not `run`, which would make a waiting run wake up to hear of it."""
    about: LabelRecord = {"kind": "label", "trace": trace.id or "", "name": trace.name}
    if step is None:
        return about
    found = next((one for one in trace.steps if step in (one.path, one.index, str(one.index))), None)
    if found is None:
        span = f"an index from {trace.steps[0].index} to {trace.steps[-1].index}" if trace.steps else "no step"
        raise BadInput(f"{trace.name} has no step {step!r}. Give a path or {span}, as `labwarden steps` lists them.")
    return {**about, "step": found.index, "agent": found.agent, "action": found.action, "path": found.path}


def find_trace(access: Access, run: Named) -> Trace:
    if (found := Library(access.store).find(run if isinstance(run, str) else run.id)) is None:
        raise BadInput(f"No run {run!r} in {access.store.location}. `labwarden runs` and `imports` list them.")
    return found


def list_labels(access: Access, of: Labeller = "person") -> list[Row]:
    if of not in ("person", "model"):
        raise BadInput(f"Labels are of a person or of a model, not of {of!r}.")
    return Library(access.store).labels(of) if access.exists else []


def label(
    access: Access, run: Named, outcome: str | None, step: int | str | None, reason: str | None, withdraw: bool
) -> Row:
    person = access.person("approve")
    if len(reason or "") > _LONGEST_REASON:
        raise BadInput(f"A reason can have {_LONGEST_REASON} characters. Shorten it.")
    signed: LabelRecord = {"kind": "label", "reason": Redactor(access.store.folder)(reason), **person.signature()}
    if withdraw:
        if outcome or step is not None:
            raise BadInput("Either withdraw your label or give a new one, which replaces it.")
        return _withdraw(access, find_trace(access, run), signed)
    outcome = outcome.strip().lower() if outcome else None if step is None else "fail"
    if outcome not in ("pass", "fail"):
        raise BadInput("A label needs an outcome, pass or fail, or the faulty step.")
    if outcome == "pass" and step is not None:
        raise BadInput("A run that passed has no faulty step. Leave out the step, or label it fail.")
    return label_row(access.store.tell({**_about(find_trace(access, run), step), "outcome": outcome, **signed}).data)


def _withdraw(access: Access, trace: Trace, signed: LabelRecord) -> Row:
    own = next((row for row in list_labels(access) if (row["run"], row["by"]) == (trace.id, signed["by"])), None)
    if own is None:
        raise BadInput(f"{signed['by']} has no label on {trace.name}. Only its author can withdraw a label.")
    access.store.tell({**_about(trace, None), "withdrawn": True, **signed})
    return own


def _peoples_labels(access: Access, traces: Sequence[Trace]) -> list[tuple[Trace, Row]]:
    """Where people disagree, the newest label stands."""
    newest = {row["run"]: row for row in list_labels(access)} if any(trace.id for trace in traces) else {}
    return [(trace, newest[trace.id]) for trace in traces if trace.id in newest]


def apply_labelled_outcomes(access: Access, traces: Sequence[Trace]) -> list[str]:
    differing = [(trace, row) for trace, row in _peoples_labels(access, traces) if trace.outcome != row["outcome"]]
    for trace, row in differing:
        trace.outcome = row["outcome"]
    return [f"People's labels set the outcome of {len(differing)} runs."] if differing else []


def labelled_steps(access: Access, traces: Sequence[Trace]) -> dict[str, Label]:
    return {trace.name: Label(row["step"]) for trace, row in _peoples_labels(access, traces) if row["step"] is not None}


def keep_model_labels(access: Access, found: Localization) -> None:
    judged = [run for run in found.runs if run.judged_by and run.trace.id]
    known = {(row["run"], row["labelled_by"], row["step"]) for row in list_labels(access, "model")} if judged else set()
    for run in judged:
        if run.judged_by and (run.trace.id, run.judged_by, run.indexes[0]) not in known:
            said, by = _about(run.trace, run.indexes[0]), access.person("view").signature()
            said.update({"kind": "model-label", "outcome": run.trace.outcome, "reason": run.evidence[0][0]})
            access.store.tell({**said, "model": run.judged_by, **by})
