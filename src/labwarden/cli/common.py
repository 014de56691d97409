"""Options and output that all commands share. Heavy imports stay inside functions, for a quick start."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON only.")]
StoreOption = Annotated[
    str | None, typer.Option("--store", help="The lab's store. Default: $LABWARDEN_STORE or ./.labwarden/.")
]

DONE, FAILED, BAD_INPUT, WAITING = 0, 1, 2, 3

_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Text from agents may hold terminal escapes that could hide what a person is approving."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match.group())[1:-1], str(text))


def say(text: object = "") -> None:
    print(printable(text))


def warn(text: object) -> None:
    print(printable(text), file=sys.stderr)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], widest: int = 60) -> None:
    """Aligned columns. All but the last are cut to `widest` characters."""
    cells = [list(header), *([" ".join(printable(cell).split()) for cell in row] for row in rows)]
    for row in cells:
        row[:-1] = [cell if len(cell) <= widest else cell[: widest - 1] + "…" for cell in row[:-1]]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())
