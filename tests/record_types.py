"""Holds stored records to the types in `ledger/kinds`."""

import json
import sqlite3
import types
from contextlib import closing
from functools import cache
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints, is_typeddict

from labwarden.ledger.kinds.lab import LabRecord
from labwarden.ledger.kinds.parts import is_of
from labwarden.ledger.kinds.run import RunRecord

_fields_of = cache(get_type_hints)


def misfits(value, kind, where=""):
    """Each place where a value that was read from JSON is not of the type."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin in (Union, types.UnionType):
        yield from min((list(misfits(value, part, where)) for part in parts), key=len)
    elif is_typeddict(kind) and isinstance(value, dict):
        fields = _fields_of(kind)
        yield from (f"{where}.{name} is missing" for name in kind.__required_keys__ - value.keys())
        for name, item in value.items():
            yield from (
                misfits(item, fields[name], f"{where}.{name}") if name in fields else [f"{where}.{name} has no type"]
            )
    elif origin is dict and isinstance(value, dict):
        yield from (problem for item in value.values() for problem in misfits(item, parts[1], f"{where}.*"))
    elif origin in (list, tuple) and isinstance(value, list):
        for item, part in zip(value, parts * len(value) if origin is list else parts, strict=True):
            yield from misfits(item, part, f"{where}[]")
    elif not (
        kind in (Any, type(value)) or (kind, type(value)) == (float, int) or (origin is Literal and value in parts)
    ):
        yield f"{where} is {type(value).__name__}, not {kind}"


def misfits_of(record):
    kinds = [kind for kind in get_args(LabRecord if record["chain"] == "lab" else RunRecord) if is_of(record, kind)]
    kinds = [kind for kind in kinds if record["kind"] != "note" or is_of(record, kind, "type")]
    return list(misfits(record, kinds[0], record["kind"])) if kinds else [f"{record['kind']} has no type"]


def records_in(database):
    with closing(sqlite3.connect(database)) as connection:
        return [json.loads(body) for (body,) in connection.execute("SELECT body FROM records")]
