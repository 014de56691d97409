"""Tells a file's format from its content, and hands it to that format's reader."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain

from labwarden.errors import BadInput
from labwarden.traces.files import TraceFile
from labwarden.traces.formats import chat, coding, otlp, plain
from labwarden.traces.formats.spans import read_spans
from labwarden.traces.model import Trace
from labwarden.traces.tables import Table
from labwarden.values.canonical import Json, Row

RunReader = Callable[[Row, TraceFile, int | None], Trace]
Records = Iterable[tuple[int | None, Json]]

_JSON_START = re.compile(rb'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[{\]]|$))')
_FORMATS = (
    "Expected CSV or JSON Lines with the columns run, outcome, agent and action; OTLP or flat spans; "
    "OpenAI-style messages; or a tau-bench, Who&When, SWE-agent or HyperAgent log."
)


class NotTraces(BadInput):
    """The file is whole, but holds labels or outcomes. In a folder it is skipped with a note."""


def looks_like_json(file: TraceFile) -> bool:
    return bool(_JSON_START.match(file.utf8))


def records_of(file: TraceFile) -> Iterator[tuple[int | None, Json]]:
    """The records of a JSON Lines file with their lines, or those of a JSON array or single object."""
    if file.is_json_lines():
        return file.rows()
    document = file.parse(file.utf8)
    return ((None, record) for record in (document if isinstance(document, list) else [document]))


def read_file(file: TraceFile) -> list[Trace]:
    try:
        traces = _read(file)
    except RecursionError:
        raise file.too_deep() from None
    if not traces:
        raise file.bad("holds no runs. Check that it is the right file, and was saved in full.")
    for number, trace in enumerate(traces, 1):
        trace.name = trace.name or (file.stem if len(traces) == 1 else f"{file.stem}:{number}")
        trace.source = str(file.path)
    return traces


def _read(file: TraceFile) -> list[Trace]:
    if file.suffix in (".pb", ".binpb", ".protobuf") or otlp.looks_like_protobuf(file.raw):
        return _read_records(file, [(None, otlp.decode_protobuf(file))])
    if not file.utf8 or file.utf8.isspace():
        return []
    if looks_like_json(file):
        return _read_records(file, records_of(file))
    if table := Table.find(file, lambda header: len(set(plain.REQUIRED).intersection(header)) >= 2):
        if missing := [name for name in plain.REQUIRED if name not in table.header]:
            raise file.bad(f"the header has no {missing[0]!r} column. Add or rename it.", table.header_line)
        return plain.read_table(table)
    if b"HyperAgent_" in file.utf8 and coding.HYPERAGENT_RECORD.search(log := file.utf8.decode()):
        return [coding.read_hyperagent_log(log.replace("\r\n", "\n"), file)]
    if Table.find(file, lambda header: "run" in header and ("outcome" in header or "step" in header)):
        raise NotTraces(f"{file.path}: has no agent and action columns, so it holds no steps. {_FORMATS}")
    raise file.bad(f"not a trace format that labwarden knows. {_FORMATS}", 1)


def _read_records(file: TraceFile, records: Records) -> list[Trace]:
    records = iter(records)
    if (opening := next(records, None)) is None:
        return []
    line, first = opening
    records = chain([opening], records)
    if not isinstance(first, dict):
        raise file.bad(f"not a trace format that labwarden knows. {_FORMATS}", line or 1)
    if otlp.is_export(first) or otlp.is_span(first) or "spans" in first:
        spans: list[otlp.Span] = []
        for number, (line, record) in enumerate(records, 1):
            with naming(file, line, f"span record {number}"):
                spans += otlp.spans_in(record)
        with naming(file, None, "a span"):
            return read_spans(spans, file)
    if reader := _run_reader(first):
        traces = []
        for number, (line, record) in enumerate(records, 1):
            with naming(file, line, f"run {number}"):
                traces.append(reader(record, file, line))
        return traces
    if {"run", "step"} <= first.keys() and "action" not in first:
        raise NotTraces(f"{file.path}: holds labels, not traces. Give it to --labels.")
    if plain.is_row(first):
        if line:
            return plain.read_json_lines(file, file.lines())
        return plain.read_json_lines(file, enumerate((json.dumps(row).encode() for _, row in records), 1))
    if "role" in first:
        with naming(file, None, "a message"):
            return [chat.read_chat({"messages": [message for _, message in records]}, file, None)]
    if first.keys() & {"root_cause", "resolved_ids", "resolved", "outcome"}:
        raise NotTraces(f"{file.path}: holds labels or outcomes, not traces. Give it to --labels or --outcomes.")
    raise file.bad(f"not a trace format that labwarden knows. {_FORMATS}", line or 1)


def _run_reader(record: Row) -> RunReader | None:
    if "traj" in record:
        return chat.read_tau_bench
    if "trajectory" in record:
        turns = record["trajectory"]
        is_log = isinstance(turns, str) or (isinstance(turns, list) and turns and isinstance(turns[0], str))
        return coding.read_hyperagent if is_log else coding.read_swe_agent
    if "messages" in record:
        return chat.read_chat
    return chat.read_who_and_when if "history" in record else None


@contextmanager
def naming(file: TraceFile, line: int | None, what: str) -> Iterator[None]:
    """Readers index into records freely; a record of the wrong shape is named here."""
    try:
        yield
    except KeyError as error:
        raise file.bad(f"{what} lacks the field {error}. Repair or remove it.", line) from None
    except (TypeError, AttributeError, ValueError, IndexError, OverflowError) as error:
        raise file.bad(f"{what} has a field of the wrong type ({error}). Repair or remove it.", line) from None
