"""Opens a trace file as people save it, within stated limits, and names the line of anything wrong."""

from __future__ import annotations

import gzip
import io
import json
import zlib
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from unicodedata import normalize

from labwarden.errors import BadInput
from labwarden.values.canonical import Json, Row, parse_stored
from labwarden.values.text import decode_text

MEGABYTE = 2**20
LARGEST_FILE = 1024 * MEGABYTE
LARGEST_DOCUMENT = 256 * MEGABYTE
LARGEST_EXPANSION = 500  # real traces shrink about tenfold, and a gzip bomb a thousandfold
DEEPEST_NESTING = 1024  # orjson's own limit


class TraceFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        plain_name = Path(path.stem) if path.suffix.lower() == ".gz" else path
        self.stem, self.suffix = plain_name.stem, plain_name.suffix.lower()
        self.raw = self._load()
        self.notes: list[str] = []

    def bad(self, problem: str, line: int | None = None) -> BadInput:
        return BadInput(f"{self.path}{f', line {line}' if line else ''}: {problem}")

    def note(self, text: str) -> None:
        self.notes.append(f"{self.path}: {text}")

    @cached_property
    def utf8(self) -> bytes:
        return decode_text(self.raw, str(self.path)).encode()

    def lines(self) -> Iterator[tuple[int, bytes]]:
        return enumerate(io.BytesIO(self.utf8), 1)

    def rows(self) -> Iterator[tuple[int, Json]]:
        """The values of a JSON Lines file, each with its line."""
        return ((number, self.parse(line, number)) for number, line in self.lines() if not line.isspace())

    def is_json_lines(self) -> bool:
        """Whether the first line is a whole value and more follows."""
        filled = (line for _, line in self.lines() if not line.isspace())
        first = next(filled, b"")
        if next(filled, None) is None:
            return False
        try:
            parse_stored(first)
        except (ValueError, RecursionError):
            return self.suffix in (".jsonl", ".ndjson") and len(first.strip()) > 1
        return True

    def parse(self, text: bytes, line: int = 1) -> Json:
        if len(text) > LARGEST_DOCUMENT:
            raise self.bad(
                f"one JSON value is over the limit of {LARGEST_DOCUMENT // MEGABYTE} MB. "
                "Save it as JSON Lines, or split it.",
                line,
            )
        try:
            return parse_stored(text)
        except RecursionError:
            raise self.too_deep(line) from None
        except json.JSONDecodeError as error:
            whole = error.doc.rstrip()
            line += whole.count("\n", 0, error.pos)
            if error.pos >= len(whole) or error.msg.startswith("Unterminated"):
                raise self.bad("the JSON is cut off. Copy the file again, or repair it.", line) from None
            raise self.bad(f"not valid JSON ({error.msg}, column {error.colno}). Repair it.", line) from None
        except ValueError as error:
            raise self.bad(f"not valid JSON ({error}). Repair it.", line) from None

    def too_deep(self, line: int | None = None) -> BadInput:
        return self.bad(f"values nest too deeply (the limit is {DEEPEST_NESTING} levels). Flatten them.", line)

    def _load(self) -> bytes:
        try:
            if self.path.stat().st_size > LARGEST_FILE:
                raise self._too_large()
            data = self.path.read_bytes()
            return self._unzip(data) if data.startswith(b"\x1f\x8b") else data
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise self.bad(f"the gzip file is cut off or damaged ({error}). Copy it again.") from None
        except OSError as error:
            raise self.bad(f"cannot be read ({error.strerror}). Check the name and permissions.") from None

    def _unzip(self, data: bytes) -> bytes:
        unpacked, packed = io.BytesIO(), io.BytesIO(data)
        with gzip.open(packed) as stream:
            while chunk := stream.read(8 * MEGABYTE):
                unpacked.write(chunk)
                if unpacked.tell() > LARGEST_FILE:
                    raise self._too_large()
                if unpacked.tell() > max(64 * MEGABYTE, LARGEST_EXPANSION * packed.tell()):
                    raise self.bad(
                        f"expands past the limit of {LARGEST_EXPANSION} times its size. "
                        "If you trust it, unpack it first."
                    )
        return unpacked.getvalue()

    def _too_large(self) -> BadInput:
        return self.bad(f"is over the limit of {LARGEST_FILE // MEGABYTE} MB a file. Split it, and name the folder.")


def json_or_text(value: Json) -> Json:
    """Arguments and results often travel as JSON inside a string."""
    if not isinstance(value, str):
        return value
    try:
        return parse_stored(value)
    except (ValueError, RecursionError):
        return value


def as_text(value: Json) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return json.dumps(value, ensure_ascii=False, default=str)
    except RecursionError:
        return "(nested too deeply to show)"


def as_name(value: Json) -> str:
    """Names that look the same are the same, whichever way an editor composed their accents."""
    return normalize("NFC", value if type(value) is str else as_text(value)).strip()


def as_arguments(value: Json) -> Row | None:
    value = json_or_text(value)
    return value if value is None or isinstance(value, dict) else {"input": value}
