"""The parts of a value that are unlikely to turn up twice by chance."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from labwarden.values.canonical import TAG, Json, digest

_SHORTEST_TEXT = 3
_SMALLEST_COUNT = 10


def marks(encoded: Json, field: str = "") -> Iterator[tuple[Hashable, str]]:
    """Each distinctive part, with the field that holds it. Small whole numbers, flags and short words are not."""
    if isinstance(encoded, str):
        if len(encoded) >= _SHORTEST_TEXT:
            yield encoded, field
    elif type(encoded) in (int, float):
        if abs(encoded) >= _SMALLEST_COUNT or encoded != int(encoded):
            yield encoded, field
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
            from labwarden.values.decoding import plain

            yield from marks(plain(encoded), field)
        elif tag == "ndarray":
            yield ("array", digest(encoded)), field
        elif tag == "source":
            yield from marks([encoded["uri"], encoded["text"]], field)
        elif tag != "file":  # a file is a node of its own
            yield from marks(encoded.get("v"), field)
