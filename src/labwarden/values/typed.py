"""What people type, read by the type of its field: text stays text, and only JSON is read as JSON."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Mapping
from typing import Any

from labwarden.errors import BadInput
from labwarden.values import units
from labwarden.values.canonical import Json, Row
from labwarden.values.text import parse_json

Schema = Mapping[str, Json]
_TRUTHS = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_TYPES = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
# No sentence starts so, and a slip in it must not be sent on as text.
_MEANT_AS_JSON = re.compile(r"""\s*(\{\s*["'“]|\[\s*[\[{"])""")


class Typed(str):
    """An argument of a command, for whoever knows its type to read. Any other `str` is meant as text."""


class Misread(ValueError):
    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"{field}: {problem}" if field else problem)
        self.field, self.problem = field, problem


def schema_like(value: object) -> Row:
    """For a field with no declared type, whose present value shows one."""
    return {"type": _TYPES[type(value)]} if type(value) in _TYPES else {}


def referred(schema: Schema, root: Schema) -> Row:
    """What its `$ref` names among the root's definitions, or else nothing."""
    found = root.get("$defs", {}).get(str(schema.get("$ref", "")).rpartition("/")[2])
    return found if isinstance(found, dict) else {}


def branches(schema: object, root: Schema, depth: int = 0) -> list[Schema]:
    """The plain schemas that a reference or a union stands for. Each keeps the unit of the whole."""
    if not isinstance(schema, Mapping) or depth > 12:
        return [{}]
    parts = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    if "$ref" in schema:
        parts.append(referred(schema, root))
    if isinstance(schema.get("type"), list):
        parts = [{**schema, "type": kind} for kind in schema["type"]]
    unit = {"unit": schema["unit"]} if "unit" in schema else {}
    return [{**unit, **one} for part in parts for one in branches(part, root, depth + 1)] or [schema]


def read_untyped(text: str) -> Any:
    """With no type to go by, it is JSON only if nothing that was typed is lost: `5` is a number, and `1.10` text."""
    try:
        value = parse_json(text, "the value")
    except BadInput:
        if _MEANT_AS_JSON.match(text):
            raise
        return str(text)
    if isinstance(value, str | list | dict):
        return value
    is_finite = not isinstance(value, float) or math.isfinite(value)
    return value if is_finite and json.dumps(value) == text.strip() else str(text)


def read_like(value: object, present: object) -> Any:
    """`Typed` text, where a value with no declared type is replaced. Any type is allowed, so nothing is refused."""
    if not isinstance(value, Typed):
        return value
    try:
        return read_as(value, schema_like(present))
    except Misread:
        return read_untyped(value)


def read_as(value: object, schema: Schema | None, root: Schema | None = None, field: str = "") -> Any:
    """The value, with each text read as what the schema wants in its place. A quantity stays text.

    Raises `Misread` for text that cannot be so. Whatever else is wrong is for the schema's own check to say.
    """
    root = root or schema or {}
    shapes = branches(schema, root)
    try:
        if isinstance(value, str):
            return _read_text(value, shapes)
        if len(shapes := [shape for shape in shapes if shape.get("type") != "null"]) != 1:
            return value
        if type(value) is list and len(value) == 2 and (unit := _range_unit(shapes[0], root)):
            units.check_ends(value, unit)
    except Misread:
        raise
    except ValueError as error:
        raise Misread(field, str(error)) from None
    if type(value) is dict and (named := shapes[0].get("properties")):
        return {
            name: read_as(item, named[name], root, f"{field}.{name}".lstrip(".")) if name in named else item
            for name, item in value.items()
        }
    return value


def _range_unit(shape: Schema, root: Schema) -> str | None:
    ends = [branches(end, root)[0].get("unit") for end in shape.get("prefixItems", ())]
    return ends[0] if len(ends) == 2 and ends[0] == ends[1] else None


def _read_text(text: str, shapes: list[Schema]) -> Any:
    choices = [one for shape in shapes for one in shape.get("enum", [shape["const"]] if "const" in shape else ())]
    kinds = {shape.get("type") for shape in shapes if not shape.keys() & {"enum", "const"}}
    kinds |= {schema_like(one).get("type", "null") for one in choices}
    if not isinstance(text, Typed) and kinds & {"string", None}:
        return text
    if text in choices:
        return str(text)
    if "null" in kinds and text.strip() == "null":
        return None
    if kinds <= {"string", "null"}:
        return _unquoted(text)
    if kinds & {"string", None}:
        return read_untyped(text)
    if "boolean" in kinds and text.strip().lower() in _TRUTHS:
        return _TRUTHS[text.strip().lower()]
    if kinds & {"array", "object"} and text.lstrip().startswith(("[", "{")):
        return parse_json(text, "the value")
    if kinds & {"number", "integer"}:
        return _number(_unquoted(text), whole="number" not in kinds, has_unit=any("unit" in one for one in shapes))
    for ends in (ends for shape in shapes if len(ends := shape.get("prefixItems", ())) == 2):
        if all(end.get("type") in ("number", "integer") for end in ends):
            return units.split_range(text, ends[0].get("unit"))
        if len(parts := re.split(r"\s+to\s+", text.strip())) == 2:
            return parts
    if kinds <= {"boolean", "null"}:
        raise ValueError(f"{text!r:.60} is neither yes nor no")
    return str(text)


def _unquoted(text: str) -> str:
    """A script may quote an argument as JSON, to keep it text."""
    try:
        return json.loads(text) if isinstance(text, Typed) and text.startswith('"') else str(text)
    except ValueError:
        return str(text)


def _number(text: str, whole: bool, has_unit: bool) -> Any:
    if has_unit and units.split_quantity(text)[1]:
        return text
    number = units.plain_number(text)
    return int(number) if whole and number == int(number) else number
