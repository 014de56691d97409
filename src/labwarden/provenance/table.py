"""A run's calls, questions and messages as CSV, one a row."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterator
from typing import Any

from labwarden.provenance.account import Account, as_bytes, as_json
from labwarden.values.wording import as_cell

_FIRST = ("path", "label", "agent", "kind", "tool", "effect", "status", "error", "reused", "rehearsed", "edited")
_MARKS = ("outcome", "changed", "undone_by", "undoes")
_NESTED = ("args", "result", "cost")
_LAST = ("approved_by", "reason", "walltime_s", "return_code", "timestamp", "version", "inputs_hash", "outputs_digest")
_WIDEST = 50  # a mapping with more keys is data, and stays in one cell


def _flatten(name: str, value: object) -> Iterator[tuple[str, Any]]:
    # With a dot in a key, two fields could claim one column.
    if isinstance(value, dict) and len(value) <= _WIDEST and not any("." in key for key in value):
        for key, item in value.items():
            yield from _flatten(f"{name}.{key}", item) if item != {} else [(f"{name}.{key}", item)]
    elif value is not None:
        yield name, value


def _cell(value: object) -> str:
    return as_cell(value) if isinstance(value, str) else "" if value is None else as_json(value)


def write_csv(account: Account) -> bytes:
    rows = [
        {"run": account.run["id"], **{name: call[name] for name in (*_FIRST, *_LAST, *_MARKS)}}
        | {"approved_by": ", ".join(call["approved_by"]), "changed": call["changed"] or None}
        | {column: value for name in _NESTED for column, value in _flatten(name, call[name])}
        for call in account.effects
    ]
    seen = dict.fromkeys(column for row in rows for column in row)
    nested = [column for name in _NESTED for column in seen if column.partition(".")[0] == name]
    header, stream = ["run", *_FIRST, *_MARKS, *nested, *_LAST], io.StringIO()
    csv.writer(stream).writerows([header, *([_cell(row.get(column)) for column in header] for row in rows)])
    text = stream.getvalue()
    return as_bytes(text if text.isascii() else "\ufeff" + text)  # Excel takes UTF-8 only with this mark
