"""What the gate knows of a tool and of the agent that calls it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Literal, Protocol

from labwarden.values.canonical import Row
from labwarden.values.typed import referred

Effect = Literal["read", "sandboxed", "reversible", "irreversible"]
EFFECTS: tuple[Effect, ...] = ("read", "sandboxed", "reversible", "irreversible")
WORLD_CHANGING = ("reversible", "irreversible")

# The most that each role may do, unless the contract says otherwise. A scout may propose more.
ROLE_CEILINGS: dict[str, Effect] = {
    "scout": "read",
    "planner": "reversible",
    "critic": "sandboxed",
    "operator": "irreversible",
    "analyst": "sandboxed",
    "archivist": "read",
}

Schema = Row


class ToolFacts(Protocol):
    name: str
    #: None if the author did not say. Such a tool is irreversible unless the contract names its effect.
    declared_effect: Effect | None
    cost: Any
    rehearse: Any
    #: Set on a tool's `undo=`, which acts under that tool's name in the contract.
    undoes: str | None

    @property
    def schema(self) -> Schema:
        """JSON Schema of the arguments, with `unit` on each number that has one."""


def _alternatives(node: object, root: Schema, depth: int = 0) -> Iterator[Schema]:
    """A schema and whatever it stands for: its reference, the branches of a union, a list's items."""
    if not isinstance(node, dict) or depth > 12:
        return
    yield node
    nested = [*node.get("anyOf", ()), *node.get("oneOf", ()), *node.get("prefixItems", ()), node.get("items")]
    if "$ref" in node:
        nested.append(referred(node, root) or None)
    for child in nested:
        yield from _alternatives(child, root, depth + 1)


def field_schemas(schema: Schema, dotted: str) -> list[Schema] | None:
    """The schemas that `settings.temperature` may have, or None if there is no such argument."""
    nodes = [schema]
    for part in dotted.split("."):
        shapes = [shape for node in nodes for shape in _alternatives(node, schema)]
        nodes = [shape["properties"][part] for shape in shapes if part in shape.get("properties", ())]
        if not nodes:  # a plain dict, or an argument with no annotation, may hold any field
            free = [s.get("additionalProperties", None if _is_typed(s) else True) for s in shapes]
            nodes = [rest if isinstance(rest, dict) else {} for rest in free if rest]
        if not nodes:
            return None
    return [shape for node in nodes for shape in _alternatives(node, schema)]


def _is_typed(shape: Schema) -> bool:
    return any(key in shape for key in ("type", "$ref", "anyOf", "oneOf"))


def unit_of(schema: Schema, dotted: str) -> str | None:
    return next((shape["unit"] for shape in field_schemas(schema, dotted) or () if "unit" in shape), None)


class Absent:
    """Stands for a field that the arguments do not have."""

    def __repr__(self) -> str:
        return "missing"


def field_values(value: Any, parts: list[str]) -> Iterator[Any]:
    """Every value at a dotted field. Lists and arrays are checked item by item."""
    if hasattr(value, "dtype") and not hasattr(value, "units"):
        value = value.tolist()
    if isinstance(value, list | tuple | set | frozenset) and not (parts and hasattr(value, "_fields")):
        for item in value:
            yield from field_values(item, parts)
    elif not parts:
        yield value
    elif isinstance(value, Mapping):
        yield from field_values(value.get(parts[0], Absent()), parts[1:])
    else:
        yield from field_values(getattr(value, parts[0], Absent()), parts[1:])
