"""Python values to tagged JSON. docs/ledger-format.md lists the tags."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import decimal
import enum
import math
import pathlib
import uuid
from typing import Any

from labwarden.errors import Unencodable
from labwarden.values import classes
from labwarden.values.canonical import TAG, Json, canonical_text
from labwarden.values.files import File, Source
from labwarden.values.imports import is_instance
from labwarden.values.packing import Conversation
from labwarden.values.units import is_quantity

_SAFE_INTEGER = 2**53
_DEEPEST = 100
_TEXT = frozenset([str])


def encode(value: Any, depth: int = 0) -> Json:
    kind = type(value)
    if kind is str or kind is bool or value is None:
        return value
    if kind is float:
        if math.isfinite(value) and (value or math.copysign(1, value) > 0):
            return value
        return {TAG: "float", "v": repr(value)}
    if kind is int:
        return value if -_SAFE_INTEGER < value < _SAFE_INTEGER else {TAG: "int", "v": hex(value)}
    if depth > _DEEPEST:
        raise Unencodable(f"The value holds itself or nests deeper than {_DEEPEST} levels. Flatten it.")
    depth += 1
    if kind is list:
        return [encode(item, depth) for item in value]
    if kind is dict:
        if TAG not in value and _TEXT.issuperset(map(type, value)):
            return {key: item if type(item) is str else encode(item, depth) for key, item in value.items()}
        return {TAG: "dict", "v": [[encode(key, depth), encode(item, depth)] for key, item in value.items()]}
    return _encode_rare(value, depth)


def can_encode(value: object) -> bool:
    try:
        encode(value)
    except (Unencodable, RecursionError):
        return False
    return True


def encode_loosely(value: object) -> Json:
    """For what agents hand one another, which may be anything: the rest is recorded by its type."""
    try:
        return encode(value)
    except Unencodable:
        if isinstance(value, dict) and all(type(key) is str and key != TAG for key in value):
            return {key: _encode_or_name(item) for key, item in value.items()}
        return _encode_or_name(value)


def _encode_or_name(value: object) -> Json:
    try:
        return encode(value)
    except Unencodable:
        return {TAG: "opaque", "class": type(value).__qualname__}


def _encode_rare(value: object, depth: int) -> Json:
    if is_instance(value, "numpy", "ndarray") or is_instance(value, "numpy", "generic"):
        return _encode_numpy(value)
    if (fields := _fields_of(value)) is not None:
        name = value._class_name if isinstance(value, classes.Stranger) else classes.name_of(type(value))
        return {TAG: "object", "class": name, "v": encode(fields, depth)}
    match value:
        case Conversation():
            return value.encoded()
        case File():
            return {TAG: "file", "path": str(value.path), "digest": value.digest, "size": value.size}
        case Source():
            return {TAG: "source", "uri": value.uri, "title": value.title, "text": value.text}
        case enum.Enum():
            return {TAG: "enum", "class": classes.name_of(type(value)), "v": encode(value.value, depth)}
        case tuple():
            return {TAG: "tuple", "v": [encode(item, depth) for item in value]}
        case dict():
            pairs = [[encode(key, depth), encode(item, depth)] for key, item in value.items()]
            return {TAG: "dict", "class": classes.name_of(type(value)), "v": pairs}
        case range():
            return {TAG: "range", "v": encode([value.start, value.stop, value.step])}
        case set() | frozenset():
            members = sorted((encode(item, depth) for item in value), key=canonical_text)
            return {TAG: "set" if isinstance(value, set) else "frozenset", "v": members}
        case bytes() | bytearray():
            return {TAG: "bytes", "v": base64.b64encode(value).decode()}
        case complex():
            return {TAG: "complex", "v": [encode(value.real), encode(value.imag)]}
        case datetime.datetime():
            zone = getattr(value.tzinfo, "key", None)
            more = {name: part for name, part in (("zone", zone), ("fold", value.fold)) if part}
            return {TAG: "datetime", "v": value.isoformat(), **more}
        case datetime.date() | datetime.time():
            return {TAG: "date" if isinstance(value, datetime.date) else "time", "v": value.isoformat()}
        case datetime.timedelta():
            return {TAG: "timedelta", "v": [value.days, value.seconds, value.microseconds]}
        case decimal.Decimal():
            return {TAG: "decimal", "v": str(value)}
        case uuid.UUID():
            return {TAG: "uuid", "v": str(value)}
        case pathlib.PurePath():
            return {TAG: "path", "v": str(value)}
    if is_quantity(value):
        return {TAG: "quantity", "v": encode(value.magnitude, depth), "unit": format(value.units, "D")}
    base: Any
    for base in (list, str, int, float):
        if isinstance(value, base):
            return encode(str.__str__(value) if isinstance(value, str) else base(value), depth)
    raise Unencodable(
        f"A {type(value).__qualname__} cannot be stored in the ledger. "
        "Use plain data, NumPy arrays, dataclasses or Pydantic models, or save it and pass an lw.File."
    )


def _fields_of(value: Any) -> dict[str, Any] | None:
    if is_instance(value, "pydantic.main", "BaseModel"):
        return dict(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type | Source):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        # What __post_init__ set is kept too, but not a cached property, whose presence depends on use.
        derived = getattr(value, "__dict__", {}).items()
        return fields | {name: item for name, item in derived if not hasattr(type(value), name) and can_encode(item)}
    if isinstance(value, tuple) and hasattr(value, "_asdict"):
        return dict(value._asdict())
    return dict(vars(value)) if isinstance(value, classes.Stranger) else None


def _encode_numpy(value: object) -> Json:
    import numpy

    if isinstance(value, numpy.str_ | numpy.bytes_):
        return encode(value.item())
    array = numpy.asarray(value)
    if array.dtype.kind not in "biufcmMSU" or hasattr(value, "mask"):
        raise Unencodable(
            f"A masked, structured or object array ({array.dtype}) cannot be stored in the ledger. "
            "Pass plain arrays or lists."
        )
    array = array.astype(array.dtype.newbyteorder("<"), copy=False)
    return {
        TAG: "ndarray" if isinstance(value, numpy.ndarray) else "scalar",
        "dtype": array.dtype.str,
        "shape": list(array.shape),
        "v": base64.b64encode(array.tobytes()).decode(),
    }
