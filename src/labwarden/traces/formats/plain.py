"""The plain format: CSV or JSON Lines, one step a row."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from functools import lru_cache

import orjson

from labwarden.traces.files import TraceFile, as_arguments, as_name, as_text, json_or_text
from labwarden.traces.model import Kind, PackedSteps, Step, Trace
from labwarden.traces.outcomes import parse_outcome
from labwarden.traces.tables import Table, column_name
from labwarden.traces.wording import MESSAGE_TYPES, error_in_result, error_in_text, error_kind
from labwarden.values.canonical import Json, Row, parse_stored

REQUIRED = ("run", "agent", "action")
_KNOWN = frozenset((*REQUIRED, "outcome", "task", "content", "args", "result", "error", "path"))
_FIELD = re.compile(r"(args|result)\.(.+?)(?:\s*[\[(]([^\])]+)[\])])?")
_SEPARATOR = "\0"


class _Runs:
    """Sorts rows into runs. The rows of different runs may be interleaved."""

    def __init__(self, file: TraceFile, decode: Callable[[int, Json], Step]) -> None:
        self.file, self.decode = file, decode
        self.traces: dict[str, Trace] = {}
        self.rows: dict[str, list[Json]] = {}
        self.ignored: set[str] = set()

    def rows_of(self, run: Json, outcome: Json, task: Json, line: int) -> list[Json]:
        name = as_name(run)
        if not name:
            raise self.missing("run", line)
        if name not in self.traces:
            self.rows[name] = []
            self.traces[name] = Trace(name, PackedSteps(self.rows[name], self.decode))
        trace = self.traces[name]
        stated = {"outcome": parse_outcome(outcome, self.file, line), "task": as_name(task) or None}
        for column, value in stated.items():
            earlier = getattr(trace, column)
            if value and earlier and value != earlier:
                raise self.file.bad(
                    f"run {name!r} has {column} {value!r} here and {earlier!r} on an earlier row. "
                    f"Give each run one {column}, and each run its own name.",
                    line,
                )
            setattr(trace, column, value or earlier)
        return self.rows[name]

    def missing(self, column: str, line: int) -> Exception:
        return self.file.bad(f"the step has no {column}. Every row needs run, agent and action.", line)

    def finish(self) -> list[Trace]:
        if self.ignored:
            names = ", ".join(sorted(self.ignored)[:8])
            self.file.note(f"ignored {names}. To have a column searched, name it args.NAME or result.NAME.")
        return list(self.traces.values())


def read_json_lines(file: TraceFile, lines: Iterable[tuple[int, bytes]]) -> list[Trace]:
    runs = _Runs(file, _decode_line)
    current: object = None
    rows: list[Json] = []
    for number, line in lines:
        try:
            row = orjson.loads(line)
        except orjson.JSONDecodeError:
            if line.isspace():
                continue
            row = file.parse(line, number)
        if type(row) is not dict:
            raise file.bad("expected an object with run, agent and action. Repair the line.", number)
        if not _KNOWN.issuperset(row):
            row = _regroup(row)
            runs.ignored.update(row.keys() - _KNOWN)
        if not (row.get("agent") and row.get("action")):
            for column in ("agent", "action"):
                if row.get(column) in (None, ""):
                    raise runs.missing(column, number)
        heading = (row.get("run"), row.get("outcome"), row.get("task"))
        if heading != current:
            current, rows = heading, runs.rows_of(*heading, number)
        rows.append(line)
    return runs.finish()


def read_table(table: Table) -> list[Trace]:
    header = table.header
    table.holds_numbers = lambda column: column.startswith(("args.", "result."))
    fields = [(at, match.groups()) for at, name in enumerate(header) if (match := _FIELD.fullmatch(name))]
    named = [(at, name) for at, name in enumerate(header) if name in _KNOWN - {"run", "outcome", "task"}]
    recent: Row = {}

    def value(cell: str, line: str) -> Json:
        if cell not in recent:
            if len(recent) > 50_000:
                recent.clear()
            recent[cell] = table.value(cell, int(line))
        return recent[cell]

    def decode(index: int, packed: str) -> Step:
        cells = packed.split(_SEPARATOR)
        row: Row = {name: cells[at].strip() for at, name in named if cells[at]}
        if "result" in row:
            row["result"] = json_or_text(row["result"])
        for at, (group, name, unit) in fields:
            if cells[at] and (found := value(cells[at], cells[-1])) is not None:
                _put(row, group, name, f"{found} {unit}" if unit and type(found) in (int, float) else found)
        return _step(index, row)

    runs = _Runs(table.file, decode)
    runs.ignored = {name for name in header if name and name not in _KNOWN and not _FIELD.fullmatch(name)}
    run, agent, action, outcome, task = (
        header.index(name) if name in header else None for name in (*REQUIRED, "outcome", "task")
    )
    assert run is not None and agent is not None and action is not None
    current: object = None
    rows: list[Json] = []
    for line, cells in table.rows():
        if not (cells[agent].strip() and cells[action].strip()):
            raise runs.missing("action" if cells[agent].strip() else "agent", line)
        heading = (cells[run], "" if outcome is None else cells[outcome], "" if task is None else cells[task])
        if heading != current:
            current, rows = heading, runs.rows_of(*heading, line)
        packed = f"{_SEPARATOR.join(cells)}{_SEPARATOR}{line}"
        if packed.count(_SEPARATOR) != len(cells):
            raise table.file.bad("holds a NUL byte, so the file may be damaged. Copy it again.", line)
        rows.append(packed)
    return runs.finish()


def is_row(record: Row) -> bool:
    return len({column_name(key) for key in record}.intersection(REQUIRED)) >= 2


def _decode_line(index: int, line: bytes) -> Step:
    row = parse_stored(line)
    return _step(index, row if _KNOWN.issuperset(row) else _regroup(row))


def _step(index: int, row: Row) -> Step:
    get = row.get
    content, args, result = get("content", ""), get("args"), get("result")
    if type(content) is not str:
        content = as_text(content)
    if args is not None and type(args) is not dict:
        args = as_arguments(args)
    error = error_kind(row["error"]) if "error" in row else None
    if error is None and result is not None:
        error = error_in_result(result)
    if error is None and content:
        error = error_in_text(content)
    action = as_name(row["action"])
    kind: Kind = "message" if action in MESSAGE_TYPES and not args else "agent" if action == "invoke" else "call"
    path = as_text(row["path"]) if "path" in row else None
    return Step(index, as_name(row["agent"]), action, kind, content, args, result, error, path)


@lru_cache(maxsize=4096)
def _split_key(key: str) -> tuple[str, str]:
    group, _, name = column_name(key).partition(".")
    return (group, name) if name and group in ("args", "result") else (column_name(key), "")


def _regroup(row: Row) -> Row:
    """Accepts keys in any case, and flat keys such as `args.cutoff`."""
    regrouped: Row = {}
    for key, value in row.items():
        group, name = _split_key(key)
        if not name:
            regrouped[group] = value
        elif value is not None:
            _put(regrouped, group, name, value)
    return regrouped


def _put(row: Row, group: str, name: str, value: Json) -> None:
    if type(row.get(group)) is not dict:
        row[group] = as_arguments(row.get(group)) or {}
    row[group][name] = value
