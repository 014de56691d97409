"""What commands print: words for a person, or with --json one JSON value and nothing else."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TextIO, TypeVar

from labwarden.errors import BadInput
from labwarden.values.wording import shortened, visible

T = TypeVar("T")
DONE, FAILED, BAD_INPUT, WAITING = 0, 1, 2, 3

_json_stream: TextIO | None = None


def printable(text: object) -> str:
    """Text from agents may hold terminal escapes that could hide what a person is approving."""
    return visible(str(text)).replace("\r", "\\r")


def say(text: object = "") -> None:
    print(printable(text))


def warn(text: object) -> None:
    print(printable(text), file=sys.stderr)


def keep_stdout_for_json() -> None:
    """Send what tools, libraries and child processes print to stderr, so that stdout holds JSON only."""
    global _json_stream
    if _json_stream is None:
        sys.stdout.flush()
        _json_stream = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)


def wants_json() -> bool:
    return _json_stream is not None


def print_json(data: object) -> None:
    print(json.dumps(data, indent=2, allow_nan=False), file=_json_stream, flush=True)


def stream_json(pieces: Iterable[bytes]) -> None:
    """For a value that is too large to hold as one text."""
    stream = (_json_stream or sys.stdout).buffer
    stream.writelines(pieces)
    stream.flush()


def show(data: object, words: str | Callable[[], object]) -> None:
    """`data` with --json. Otherwise `words`, or whatever they print."""
    if wants_json():
        print_json(data)
    else:
        say(words) if isinstance(words, str) else words()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], widest: int = 60) -> None:
    """Aligned columns. All but the last are cut to `widest` characters."""
    cells = [list(header), *([" ".join(printable(cell).split()) for cell in row] for row in rows)]
    for row in cells:
        row[:-1] = [shortened(cell, widest) for cell in row[:-1]]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def show_table(data: object, header: Sequence[str], rows: Iterable[Sequence[object]], empty: str = "") -> None:
    """`empty` is said in place of a table of nothing."""
    show(data, empty if empty and not data else lambda: print_table(header, rows))


def first_few(items: Sequence[T], most: int, indent: str = "") -> Iterator[T]:
    """Once they have been printed, it says how many are left out."""
    yield from items[:most]
    if len(items) > most:
        say(f"{indent}and {len(items) - most} more, which --json lists")


def write_file(path: Path, text: str, overwrite: bool) -> None:
    try:
        with path.open("w" if overwrite else "x", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        way = "Choose another place." if overwrite else "Name a new file."
        raise BadInput(f"Cannot write {path}: {error.strerror}. {way}") from None
