"""Tagged JSON back to Python values, or to plain JSON for people and other programs."""

from __future__ import annotations

import base64
import dataclasses
import datetime
import decimal
import enum
import math
import pathlib
import uuid
from collections.abc import Callable
from typing import Any

from labwarden.errors import Unencodable
from labwarden.values import classes, units
from labwarden.values.canonical import LEAVES, TAG, Json
from labwarden.values.files import File, Source
from labwarden.values.imports import imported
from labwarden.values.packing import EncodedConversation

_SIMPLE: dict[str, Callable[[Any], Any]] = {
    "float": float,
    "int": lambda text: int(text, 16),
    "bytes": base64.b64decode,
    "date": datetime.date.fromisoformat,
    "time": datetime.time.fromisoformat,
    "timedelta": lambda parts: datetime.timedelta(*parts),
    "decimal": decimal.Decimal,
    "uuid": uuid.UUID,
    "path": pathlib.Path,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
    "range": lambda parts: range(*parts),
    "complex": lambda parts: complex(*parts),
}
_MALFORMED = (KeyError, TypeError, ValueError, ArithmeticError, AttributeError, OSError)


def decode(encoded: Json, may_import: bool = False) -> Any:
    """A fresh copy of the value. Only a run, which executes the user's code anyway, may import classes."""
    if not isinstance(encoded, dict):
        return [decode(item, may_import) for item in encoded] if isinstance(encoded, list) else encoded
    if TAG not in encoded:
        if LEAVES.issuperset(map(type, encoded.values())):
            return dict(encoded)
        return {key: decode(item, may_import) for key, item in encoded.items()}
    try:
        return _decode_tagged(encoded, may_import)
    except _MALFORMED as error:
        raise _malformed(encoded, error) from None


def _malformed(encoded: Json, error: Exception) -> Unencodable:
    return Unencodable(f"A stored {encoded[TAG]!r} value cannot be read ({error!r}). Run `labwarden verify`.")


def _decode_tagged(encoded: dict[str, Json], may_import: bool) -> Any:
    tag = encoded[TAG]
    if isinstance(encoded, EncodedConversation):
        return encoded.conversation
    if tag in _SIMPLE:
        return _SIMPLE[tag](decode(encoded["v"], may_import))
    match tag:
        case "dict":
            kind: Any = classes.find(encoded["class"], may_import) if "class" in encoded else None
            mapping = kind.__new__(kind) if kind is not None and issubclass(kind, dict) else {}
            for key, item in decode(encoded["v"], may_import):
                mapping[key] = item
            return mapping
        case "file":
            return File.recorded(encoded["path"], encoded["digest"], encoded["size"])
        case "source":
            return Source(encoded["uri"], encoded["text"], encoded["title"])
        case "datetime":
            moment = datetime.datetime.fromisoformat(encoded["v"]).replace(fold=encoded.get("fold", 0))
            if "zone" not in encoded:
                return moment
            import zoneinfo

            return moment.astimezone(zoneinfo.ZoneInfo(encoded["zone"]))
        case "quantity":
            return units.registry().Quantity(decode(encoded["v"]), units.parse_unit(encoded["unit"]))
        case "ndarray" | "scalar":
            import numpy

            flat = numpy.frombuffer(base64.b64decode(encoded["v"]), dtype=encoded["dtype"])
            array = flat.reshape(encoded["shape"]).copy()
            return array if tag == "ndarray" else array[()]
        case "enum":
            cls, value = classes.find(encoded["class"], may_import), decode(encoded["v"], may_import)
            return cls(value) if cls is not None and issubclass(cls, enum.Enum) else value
        case "object":
            return _rebuild(encoded["class"], decode(encoded["v"], may_import), may_import)
        case "opaque":
            return f"<{encoded['class']}>"
    raise ValueError("unknown tag")


def _rebuild(name: str, fields: dict[str, Any], may_import: bool) -> Any:
    """No constructor or validator runs: they ran on the original, and might change it again."""
    cls: Any = classes.find(name, may_import)
    if cls is not None and issubclass(cls, imported("pydantic.main", "BaseModel") or ()):
        return cls.model_construct(**fields)
    if cls is not None and issubclass(cls, tuple) and hasattr(cls, "_fields"):
        return tuple.__new__(cls, fields.values())
    if isinstance(cls, type) and dataclasses.is_dataclass(cls):
        instance = object.__new__(cls)
        for field, value in fields.items():
            object.__setattr__(instance, field, value)
        return instance
    stranger = classes.Stranger(**fields)
    stranger._class_name = name
    return stranger


def plain(encoded: Json) -> Json:
    """Strict JSON with no tags. NaN and the infinities become text, and so fail any comparison."""
    if isinstance(encoded, list):
        return [plain(item) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if TAG not in encoded:
        return {key: plain(item) for key, item in encoded.items()}
    try:
        return _plain_tagged(encoded)
    except _MALFORMED as error:
        raise _malformed(encoded, error) from None


def _plain_tagged(encoded: dict[str, Json]) -> Json:
    if isinstance(encoded, EncodedConversation):
        return plain(list(encoded.conversation))
    match encoded[TAG]:
        case "float" | "int":
            return _plain_number(decode(encoded))
        case "ndarray" | "scalar":
            return _plain_number(decode(encoded).tolist())
        case "dict":
            return {str(plain(key)): plain(item) for key, item in encoded["v"]}
        case "quantity":
            return f"{plain(encoded['v'])} {encoded['unit']}"
        case "timedelta":
            return f"{decode(encoded).total_seconds():g} s"
        case "opaque":
            return decode(encoded)
    return plain(encoded["v"]) if "v" in encoded else {k: v for k, v in encoded.items() if k != TAG}


def _plain_number(value: object) -> Json:
    if isinstance(value, list):
        return [_plain_number(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, int) and value.bit_length() > 8192:  # past what Python will print in decimal
        return hex(value)
    return value if isinstance(value, int | float | str | None) else str(value)
