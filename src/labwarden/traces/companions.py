"""Second files that say more about runs: their outcomes, or the steps labelled as their faults."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from labwarden.errors import BadInput
from labwarden.traces.detect import looks_like_json, naming, records_of
from labwarden.traces.files import TraceFile, as_name, as_text
from labwarden.traces.formats.chat import split_role
from labwarden.traces.model import Outcome, Trace
from labwarden.traces.outcomes import parse_outcome
from labwarden.traces.tables import Table
from labwarden.values.canonical import Json, Row

_NAME_COLUMNS = ("run", "instance_id", "id", "task")
_OUTCOME_COLUMNS = ("outcome", "resolved", "passed")
_NOT_JUDGED = ("incomplete_ids", "no_logs")


@dataclass(frozen=True)
class Label:
    """The step that someone holds to be a run's fault. `labelled_by` names a model, if it was one.

    `others` are further faulty steps, any of which counts as found. `faults` names the kind of each, if known.
    """

    step: int
    agent: str | None = None
    labelled_by: str | None = None
    others: tuple[int, ...] = ()
    faults: tuple[str, ...] = ()


def apply_outcomes(traces: Sequence[Trace], path: Path) -> list[str]:
    """Sets outcomes by run name, or else by task. Returns notes on whatever did not match."""
    file = TraceFile(path)
    outcomes: dict[str, Outcome] = {}
    for line, name, stated in _stated_outcomes(file):
        outcome = parse_outcome(stated, file, line)
        if outcome and outcomes.setdefault(name, outcome) != outcome:
            raise file.bad(f"{name!r} is listed as both pass and fail. Remove one.", line)
    used, overruled = set(), 0
    for trace in traces:
        if key := next((key for key in _keys(trace) if key in outcomes), None):
            overruled += trace.outcome not in (None, outcomes[key])
            trace.outcome = outcomes[key]
            used.add(key)
    if not used:
        raise file.bad(f"names none of the runs. Use their names or tasks, such as {traces[0].name!r}.")
    if overruled:
        file.note(f"overrules the outcome stated in {overruled} traces.")
    if unused := sorted(outcomes.keys() - used):
        file.note(f"{len(unused)} entries match no run, such as {unused[0]!r}.")
    return file.notes


def read_labels(traces: Sequence[Trace], path: Path | None = None) -> tuple[dict[str, Label], list[str]]:
    """Labels by run name, and notes. With no `path`, the labels that Who&When files carry."""
    if path is None:
        return _labels_inside(traces), []
    file = TraceFile(path)
    stated: dict[str, Label] = {}
    for line, record in _records(file, ("step",)):
        with naming(file, line, "a label"):
            if "outcome" in record and record.get("step", 0) in (None, ""):  # it gives only an outcome
                continue
            name, label = _label(record)
        if stated.setdefault(name, label) != label:
            raise file.bad(f"{name!r} has two labels. Keep one for each run.", line)
    labels: dict[str, Label] = {}
    used: dict[str, Trace] = {}
    for trace in traces:
        key = next((key for key in _keys(trace) if key in stated), None)
        if key and trace.outcome != "pass":
            if list(used.setdefault(key, trace).steps) != list(trace.steps):
                raise file.bad(f"the task {key!r} has several failed runs. Name one, such as {trace.name!r}.")
            labels[trace.name] = stated[key]
    if unused := sorted(stated.keys() - used.keys()):
        file.note(f"{len(unused)} labels match no failed run, such as {unused[0]!r}.")
    return labels, file.notes


def _keys(trace: Trace) -> list[str]:
    return [as_name(key) for key in (trace.id, trace.name, trace.task) if key]


def _records(file: TraceFile, wanted: Sequence[str]) -> Iterator[tuple[int | None, Json]]:
    if looks_like_json(file):
        return records_of(file)
    table = Table.find(file, lambda header: bool({*header} & {*_NAME_COLUMNS} and {*header} & {*wanted}))
    if table is None:
        raise file.bad(f"expected JSON, or CSV with the columns run and {wanted[0]}. Add a header.", 1)
    return ((line, dict(zip(table.header, cells, strict=True))) for line, cells in table.rows())


def _name(record: Row) -> str:
    return as_name(record[next((key for key in _NAME_COLUMNS if key in record), "run")])


def _stated_outcomes(file: TraceFile) -> Iterator[tuple[int | None, str, Json]]:
    for line, record in _records(file, _OUTCOME_COLUMNS):
        with naming(file, line, "an entry"):
            resolved = record.get("resolved_ids", record.get("resolved"))
            if isinstance(resolved, list):  # a SWE-bench report: lists of instances, by what became of them
                listed = {str(name) for names in record.values() if isinstance(names, list) for name in names}
                unjudged = {name for key in _NOT_JUDGED for name in record.get(key) or []}
                yield from ((line, name, name in resolved) for name in listed - unjudged)
            elif column := next((key for key in _OUTCOME_COLUMNS if key in record), None):
                yield line, _name(record), record[column]
            else:
                for name, value in record.items():
                    yield line, name, value["resolved"] if isinstance(value, dict) else value


def _label(record: Row) -> tuple[str, Label]:
    if "root_cause" in record:  # AgentRx, which counts steps from 1
        failures = {str(failure["failure_id"]): failure for failure in record["failures"]}
        cause = failures[str(record["root_cause"]["failure_id"])]
        return as_text(record["trajectory_id"]), Label(int(cause["step_number"]) - 1, cause.get("failed_agent"))
    step = _step_number(record["step"])
    agent = as_text(record.get("agent")).strip() or None
    others, faults = (_listed(record.get(column)) for column in ("other_steps", "faults"))
    labelled_by = record.get("labelled_by") or None
    return _name(record), Label(step, agent, labelled_by, tuple(map(_step_number, others)), tuple(map(str, faults)))


def _step_number(value: Json) -> int:
    step = float(str(value).replace(",", "."))
    if not step.is_integer():
        raise ValueError(f"step {step} is not a whole number")
    return int(step)


def _listed(value: Json) -> list[Json]:
    """A JSON list, or a cell with spaces between its items."""
    return value if isinstance(value, list) else as_text(value).split()


def _labels_inside(traces: Sequence[Trace]) -> dict[str, Label]:
    by_source: dict[str, list[Trace]] = {}
    for trace in traces:
        by_source.setdefault(trace.source, []).append(trace)
    labels = {}
    for source, runs in by_source.items():
        file = TraceFile(Path(source)) if Path(source).is_file() else None
        if file is None or b'"mistake_step"' not in file.raw.replace(b"\0", b""):  # UTF-16 pads with zeros
            continue
        for trace, (line, record) in zip(runs, records_of(file), strict=False):
            if record.get("mistake_step") is not None:
                with naming(file, line, "the label"):
                    agent = split_role(as_text(record.get("mistake_agent")))[0] or None
                    labels[trace.name] = Label(int(record["mistake_step"]), agent)
    if not labels:
        raise BadInput(
            "The traces carry no labels. Give --labels a file with the columns run and step, or use `labwarden label`."
        )
    return labels
