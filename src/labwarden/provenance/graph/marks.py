"""The parts of a value that are unlikely to turn up twice by chance."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from labwarden.values.canonical import TAG, Json, digest
from labwarden.values.decoding import plain

_SHORTEST_TEXT = 3
_SMALLEST_COUNT = 10


def _is_distinctive(value: str | float) -> bool:
    if isinstance(value, str):
        return len(value) >= _SHORTEST_TEXT
    return abs(value) >= _SMALLEST_COUNT or value != int(value)


def marks(encoded: Json, field: str = "") -> Iterator[tuple[Hashable, str]]:
    """Each distinctive part, with its field. A small whole number or a short word counts only with its field's name."""
    if type(encoded) in (str, int, float):
        if _is_distinctive(encoded):
            yield encoded, field
        elif field:
            yield (field.rpartition(".")[2], encoded), field
    elif isinstance(encoded, list):
        for item in encoded:
            yield from marks(item, field)
        if len(encoded) > 1 and type(encoded[0]) is int:
            yield ("list", digest(encoded)), field
    elif isinstance(encoded, dict):
        tag = encoded.get(TAG)
        if tag is None:
            for key, item in encoded.items():
                yield from marks(item, f"{field}.{key}".lstrip("."))
        elif tag == "scalar":
            yield from marks(plain(encoded), field)
        elif tag == "ndarray":
            yield ("array", digest(encoded)), field
        elif tag == "source":
            yield from marks([encoded["uri"], encoded["text"]], field)
        elif tag != "file":  # a file is a node of its own
            yield from marks(encoded.get("v"), field)
