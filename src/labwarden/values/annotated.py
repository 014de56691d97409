"""Applies `Unit` annotations where Pydantic does not look: inside dataclass instances, and between agents."""

from __future__ import annotations

import copy
import dataclasses
import functools
import typing
from types import UnionType
from typing import Any

from labwarden.values.units import Unit, is_quantity, magnitude


@functools.cache
def _field_kinds(cls: type) -> dict[str, Any]:
    try:
        hints = typing.get_type_hints(cls, include_extras=True)
    except NameError:
        return {}
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def holds_unit(kind: object, depth: int = 0) -> bool:
    is_dataclass = isinstance(kind, type) and dataclasses.is_dataclass(kind)
    parts = _field_kinds(kind).values() if is_dataclass else typing.get_args(kind)
    return isinstance(kind, Unit) or (depth < 8 and any(holds_unit(part, depth + 1) for part in parts))


def in_units(kind: Any, value: Any) -> Any:
    """The value itself if nothing needs converting, and otherwise a copy. No constructor runs again."""
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin is typing.Annotated:
        unit = next((part for part in parts if isinstance(part, Unit)), None)
        if unit is not None and (isinstance(value, str) or is_quantity(value)):
            return magnitude(value, unit.name)
        return in_units(parts[0], value)
    if origin in (typing.Union, UnionType):
        is_own_text = isinstance(value, str) and str in parts
        return value if is_own_text else in_units(next(filter(holds_unit, parts), None), value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        for name, field_kind in _field_kinds(type(value)).items():
            if holds_unit(field_kind) and (new := in_units(field_kind, old := getattr(value, name))) is not old:
                object.__setattr__(value := copy.copy(value), name, new)
    elif parts and type(value) in (list, tuple):
        kinds = parts if origin is tuple and len(parts) == len(value) and ... not in parts else parts[:1] * len(value)
        items = list(map(in_units, kinds, value))
        return value if all(new is old for new, old in zip(items, value, strict=True)) else type(value)(items)
    elif parts and type(value) is dict:
        entries = {key: in_units(parts[-1], item) for key, item in value.items()}
        return value if all(entries[key] is item for key, item in value.items()) else entries
    return value
