"""Form fields made from a JSON Schema."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from labwarden.console.wording import exact, typed

_DEEPEST = 4


@dataclass
class Field:
    """`kind` tells the page how to read what was typed: text, value, json, lines, pair, choice or group."""

    path: list[str]
    label: str
    kind: str
    text: str = ""
    help: str = ""
    unit: str = ""
    required: bool = False
    #: Each as (JSON, words).
    choices: list[tuple[str, str]] = field(default_factory=list)
    parts: list[Field] = field(default_factory=list)


def _resolve(shape: Any, root: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(shape, Mapping):
        return {}
    kinds = [one for one in shape.get("anyOf", ()) if one != {"type": "null"}]
    if len(kinds) == 2 and kinds[1:] == [kinds[0].get("items")]:  # a list, or one item standing for it
        kinds = kinds[:1]
    merged = {**(kinds[0] if len(kinds) == 1 else {}), **shape}
    named = root.get("$defs", {}).get(merged.get("$ref", "").rpartition("/")[2], {})
    return {**{key: value for key, value in named.items() if key != "title"}, **merged}


def _range(shape: Mapping[str, Any]) -> str:
    words = {"minimum": "at least", "exclusiveMinimum": "above", "maximum": "at most", "exclusiveMaximum": "below"}
    said = " and ".join(f"{word} {shape[key]:g}" for key, word in words.items() if key in shape)
    return said and f"{said.capitalize()}."


def _field(path: list[str], shape: dict[str, Any], value: Any, root: Mapping[str, Any], nest: bool) -> Field:
    kind, value = shape.get("type"), shape.get("default") if value is None else value
    named = path[-1].replace("_", " ")
    label = named.capitalize() if shape.get("title", named).lower() == named else shape["title"]
    about = " ".join(filter(None, [shape.get("description", "").partition("\n\n")[0].replace("`", ""), _range(shape)]))
    made = Field(path, label, "value", "" if value is None else typed(value), about, shape.get("unit", ""))
    items = _resolve(shape.get("items"), root)
    if "enum" in shape or kind == "boolean":
        made.kind, made.text = "choice", "" if value is None else exact(value)
        words = {"true": "yes", "false": "no"}
        made.choices = [(exact(one), words.get(exact(one), str(one))) for one in shape.get("enum", (True, False))]
    elif kind == "string":
        made.kind, made.text = "text", "" if value is None else str(value)
    elif nest and kind == "object" and shape.get("properties") and len(path) < _DEEPEST:
        made.kind, made.parts = "group", _fields(path, shape, value or {}, root, nest)
    elif nest and kind == "array" and items.get("type") == "string":
        made.kind, made.text = "lines", "\n".join(map(str, value or ()))
        made.help = f"{about} One a line.".strip()
    elif nest and len(ends := shape.get("prefixItems", ())) == 2 and value is None:
        made.kind, made.unit = "pair", ends[0].get("unit", "")
        example = "2027-03-01T08:00 to 2027-03-01T18:00" if ends[0].get("format") == "date-time" else "LOW to HIGH"
        made.help = f"{about} As {example}.".strip()
    elif kind in ("array", "object"):
        made.kind = "json"
        takes_names = isinstance(shape.get("additionalProperties"), Mapping) and value is None
        made.help = f"{about} As JSON".strip() + (', such as {"name": 2}.' if takes_names else ".")
    return made


def _fields(
    path: list[str], schema: Mapping[str, Any], values: Mapping[str, Any], root: Mapping[str, Any], nest: bool
) -> list[Field]:
    shapes = schema.get("properties") or dict.fromkeys(values, True)
    made = [
        _field([*path, name], _resolve(shape, root), values.get(name), root, nest) for name, shape in shapes.items()
    ]
    for one in made:
        one.required = one.path[-1] in schema.get("required", ())
    return made


def of_schema(under: str, schema: Mapping[str, Any], values: Mapping[str, Any] | None = None) -> list[Field]:
    """For a whole new value, which the form sends under the name `under`."""
    return _fields([under], schema, values or {}, schema, nest=True)


def of_edit(under: str, schema: Mapping[str, Any], values: Mapping[str, Any]) -> list[Field]:
    """An edit replaces whole arguments, so each is one field."""
    return _fields([under], schema, values, schema, nest=False)


def of_value(name: str, schema: Mapping[str, Any] | None, label: str, value: Any = None) -> Field:
    shape = {**_resolve(schema, schema or {}), "title": label}
    return _field([name], shape, value, schema or {}, nest=False)
