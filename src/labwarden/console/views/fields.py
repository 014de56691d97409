"""Form fields made from a JSON Schema."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from labwarden.console.wording import exact, typed
from labwarden.ledger.kinds.parts import Mixed
from labwarden.values.canonical import Json, Row
from labwarden.values.typed import Schema, branches, referred, schema_like

_DEEPEST = 4


@dataclass
class Field:
    """`kind` tells the page how to read what was typed: text, number, either, json, lines, choice or group.

    A quantity or a range goes as the text that it is, and the lab reads it.
    """

    path: list[str]
    label: str
    kind: str
    text: str = ""
    help: str = ""
    unit: str = ""
    required: bool = False
    #: No type is declared, so the person may say that what they typed is JSON.
    untyped: bool = False
    #: The JSON of this list or mapping when it is empty.
    cleared: str = ""
    #: Each as (JSON, words).
    choices: list[tuple[str, str]] = field(default_factory=list)
    parts: list[Field] = field(default_factory=list)


def _resolve(shape: object, root: Schema) -> Row:
    if not isinstance(shape, Mapping):
        return {}
    kinds = [one for one in shape.get("anyOf", ()) if one != {"type": "null"}]
    if len(kinds) == 2 and kinds[1:] == [kinds[0].get("items")]:  # a list, or one item standing for it
        kinds = kinds[:1]
    merged = {**(kinds[0] if len(kinds) == 1 else {}), **shape}
    named = referred(merged, root)
    return {**{key: value for key, value in named.items() if key != "title"}, **merged}


def _range(shape: Schema) -> str:
    words = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "exclusiveMaximum": "below"}
    said = " and ".join(f"{word} {shape[key]:g}" for key, word in words.items() if key in shape)
    return said and f"{said.capitalize()}."


def _takes_text(shape: object, root: Schema) -> bool:
    return any(one.get("type") == "string" for one in branches(shape, root))


def _is_text(value: object) -> bool:
    return isinstance(value, str)


def _field(path: list[str], shape: Row, value: Json, root: Schema, nest: bool) -> Field:
    value = shape.get("default") if value is None else value
    declared = {one.get("type") for one in branches(shape, root)} - {"null"}
    kind = shape.get("type") or ("number" if declared == {"number", "integer"} else schema_like(value).get("type"))
    named = path[-1].replace("_", " ")
    label = named.capitalize() if shape.get("title", named).lower() == named else shape["title"]
    about = " ".join(filter(None, [shape.get("description", "").partition("\n\n")[0].replace("`", ""), _range(shape)]))
    made = Field(path, label, "text", "" if value is None else str(value), about, shape.get("unit", ""))
    made.untyped = "type" not in shape and "enum" not in shape
    if "enum" in shape or shape.get("type") == "boolean":
        made.kind, made.text = "choice", "" if value is None else exact(value)
        words = {"true": "yes", "false": "no"}
        made.choices = [(exact(one), words.get(exact(one), str(one))) for one in shape.get("enum", (True, False))]
    elif kind in ("number", "integer"):
        made.kind = "number"
    elif made.untyped and value is None and not kind:
        made.kind, made.help = "either", f"{about} A plain number, such as 2.5, goes as a number.".strip()
    elif nest and kind == "object" and shape.get("properties") and len(path) < _DEEPEST:
        made.kind, made.parts = "group", _fields(path, shape, value or {}, root, nest)
    elif nest and kind == "array" and _takes_text(shape.get("items"), root) and all(map(_is_text, value or ())):
        made.kind, made.text = "lines", "\n".join(map(str, value or ()))
        made.help = f"{about} One a line.".strip()
    elif nest and len(ends := shape.get("prefixItems", ())) == 2:
        made.text, made.unit = " to ".join(map(str, value or ())), ends[0].get("unit", "")
        example = "2027-03-01T08:00 to 2027-03-01T18:00" if ends[0].get("format") == "date-time" else "LOW to HIGH"
        made.help = f"{about} As {example}.".strip()
    elif kind in ("array", "object", "boolean"):
        made.kind, made.text, made.untyped = "json", "" if value is None else typed(value), False
        takes_names = isinstance(shape.get("additionalProperties"), Mapping) and value is None
        made.help = f"{about} As JSON".strip() + (', such as {"name": 2}.' if takes_names else ".")
    if made.kind in ("lines", "json") and "minItems" not in shape:
        made.cleared = {"array": "[]", "object": "{}"}.get(str(kind), "")
    return made


def _fields(path: list[str], schema: Schema, values: Mixed, root: Schema, nest: bool) -> list[Field]:
    shapes = schema.get("properties") or dict.fromkeys(values, True)
    made = [
        _field([*path, name], _resolve(shape, root), values.get(name), root, nest) for name, shape in shapes.items()
    ]
    for one in made:
        one.required = one.path[-1] in schema.get("required", ())
    return made


def of_schema(under: str, schema: Schema, values: Mixed | None = None) -> list[Field]:
    """For a whole new value, which the form sends under the name `under`."""
    return _fields([under], schema, values or {}, schema, nest=True)


def of_edit(under: str, schema: Schema, values: Mixed) -> list[Field]:
    """An edit replaces whole arguments, so each is one field."""
    return _fields([under], schema, values, schema, nest=False)


def of_value(name: str | list[str], schema: Schema | None, label: str, value: Json = None) -> Field:
    """With no schema, the value that the field starts with shows its type."""
    shape = {**_resolve(schema, schema or {}), "title": label}
    return _field([name] if isinstance(name, str) else name, shape, value, schema or {}, nest=False)


def of_knob(knob: Mixed) -> Field:
    """It starts blank. The lab reads a range, or a limit with its unit, from the text."""
    if knob["choices"]:
        return of_value("value", {"enum": knob["choices"]}, "New value")
    like = schema_like(knob["value"] if knob["default"] is None else knob["default"])
    if knob["type"] == "range":
        return of_value("value", {"type": "string"}, "New LOW to HIGH")
    return of_value("value", {"type": "number"} if knob["type"] == "float" else like, "New value")
