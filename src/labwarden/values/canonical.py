"""The two JSON texts of an encoded value: the one that is stored, and the one that is hashed."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any

import orjson

#: What JSON can hold, in a shape that only its writer knows: a user's encoded value, or a schema.
Json = Any
#: A JSON object, as fronts show it or as another program sends it.
Row = dict[str, Json]
TAG = "$"
#: The encoded values that have no parts. Testing for them spares a walk one call for each.
LEAVES = frozenset((str, int, float, bool, type(None)))

# Digests rest on this text, so it comes from Python's own encoder, whose spelling of numbers is stable.
canonical_text: Callable[[Json], str] = json.JSONEncoder(
    separators=(",", ":"), allow_nan=False, check_circular=False, sort_keys=True
).encode


def stored_text(encoded: Json) -> str:
    """Keeps the order of keys, since agents iterate over results."""
    try:
        return orjson.dumps(encoded).decode()
    except TypeError:  # a lone surrogate, or a subclass of float
        return json.dumps(encoded, separators=(",", ":"), allow_nan=False)


def parse_stored(text: bytes | str) -> Json:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return json.loads(text)


def text_digest(text: str) -> str:
    return "sha256:" + hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()


def digest(encoded: Json) -> str:
    return digest_and_size(encoded)[0]


def digest_and_size(encoded: Json) -> tuple[str, int]:
    text = canonical_text(encoded)
    if '{"$":"file"' in text:
        text = canonical_text(with_files(encoded, lambda file: {TAG: "file", "digest": file["digest"]}))
    return text_digest(text), len(text)


def with_files(encoded: Json, replace: Callable[[Row], Json]) -> Json:
    """A copy of an encoded value, with each `File` in it replaced."""
    if isinstance(encoded, list):
        return [with_files(item, replace) for item in encoded]
    if not isinstance(encoded, dict):
        return encoded
    if encoded.get(TAG) == "file":
        return replace(encoded)
    return {key: with_files(item, replace) for key, item in encoded.items()}


def tagged(encoded: Json, tag: str) -> Iterator[dict[str, Json]]:
    """Every part of an encoded value that has this tag."""
    if isinstance(encoded, dict):
        if encoded.get(TAG) == tag:
            yield encoded
            return
        encoded = encoded.values()
    elif not isinstance(encoded, list):
        return
    for item in encoded:
        if type(item) not in LEAVES:
            yield from tagged(item, tag)
