"""Text files as people and their editors save them."""

from __future__ import annotations

import json
from pathlib import Path

from labwarden.errors import BadInput
from labwarden.values.canonical import Json, Row


def decode_text(data: bytes, name: str) -> str:
    """UTF-8, UTF-16 or UTF-32, with or without a byte order mark. Line ends become `\\n`."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"{name}:{line}: this is not {error.encoding.upper()} text. Save it as UTF-8.") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_text(path: str | Path) -> str:
    try:
        return decode_text(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def parse_json(text: str, name: str) -> Json:
    """JSON that a person typed. A key given twice is refused, since one of its values would be lost."""

    def unique(pairs: list[tuple[str, Json]]) -> Row:
        found: Row = {}
        for key, value in pairs:
            if key in found:
                raise BadInput(f"{name}: the key {key!r} is given twice. Keep one.")
            found[key] = value
        return found

    try:
        return json.loads(text.lstrip("\ufeff"), object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        raise BadInput(
            f"{name}:{error.lineno}: this is not JSON ({error.msg}, column {error.colno}). "
            'Write it like {"temperature": "450 K"}, in straight double quotes.'
        ) from None
    except (ValueError, RecursionError):
        raise BadInput(f"{name}: this JSON nests too deep or holds too long a number. Simplify it.") from None
