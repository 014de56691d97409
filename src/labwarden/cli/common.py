"""Options and output that all commands share. Heavy imports stay inside functions, for a quick start."""

from __future__ import annotations

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import typer

from labwarden.errors import BadInput

if TYPE_CHECKING:
    from labwarden.public import Lab

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON only.")]
StoreOption = Annotated[
    str | None, typer.Option("--store", help="The lab's store. Default: $LABWARDEN_STORE or ./.labwarden/.")
]
RunArgument = Annotated[str, typer.Argument(metavar="RUN", help="A run's id, or the start of it.")]
ContractOption = Annotated[str | None, typer.Option(metavar="FILE", help="The trust contract.")]
Reason = Annotated[str | None, typer.Option(help="Why, for the record.")]

DONE, FAILED, BAD_INPUT, WAITING = 0, 1, 2, 3

_json_stream: TextIO | None = None
_CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: object) -> str:
    """Text from agents may hold terminal escapes that could hide what a person is approving."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match.group())[1:-1], str(text))


def say(text: object = "") -> None:
    print(printable(text))


def warn(text: object) -> None:
    print(printable(text), file=sys.stderr)


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False), file=_json_stream, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], widest: int = 60) -> None:
    """Aligned columns. All but the last are cut to `widest` characters."""
    cells = [list(header), *([" ".join(printable(cell).split()) for cell in row] for row in rows)]
    for row in cells:
        row[:-1] = [cell if len(cell) <= widest else cell[: widest - 1] + "…" for cell in row[:-1]]
    widths = [max(len(row[column]) for row in cells) for column in range(len(header))]
    for row in cells:
        print("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def open_lab(store: str | None, contract: str | None = None) -> Lab:
    from labwarden.public import Lab

    return Lab(contract, store)


def read_json(text: str, option: str) -> Any:
    """JSON typed after an option, or `@FILE` for a file of it."""
    from labwarden.values.text import parse_json, read_text

    return parse_json(read_text(text[1:]), text[1:]) if text.startswith("@") else parse_json(text, option)


def read_value(text: str) -> Any:
    """For a value of no known type. Where the lab knows one, give it `typed(text)`."""
    from labwarden.values.typed import read_untyped

    return read_untyped(text)


def typed(text: str) -> Any:
    """Text that the lab reads by the type of its field, so that `1.10` can be a version and `.5` a number."""
    from labwarden.values.typed import Typed

    return Typed(text)


def read_pairs(
    pairs: Sequence[str] | None, option: str, example: str, read: Callable[[str], Any] = read_value
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs or ()):
        if not (equals and name.strip()):
            raise BadInput(f"{option} takes a name and a value, as in {option} {example}.")
        if name.strip() in found:
            raise BadInput(f"{option} {name.strip()} is given twice. Keep one.")
        found[name.strip()] = read(value.strip())
    return found


def read_list(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


def read_amounts(pairs: Sequence[str] | None, option: str) -> dict[str, float]:
    try:
        return {unit.strip(): float(amount) for unit, amount in (pair.split("=") for pair in pairs or ())}
    except ValueError:
        raise BadInput(f"{option} takes UNIT=AMOUNT, as in {option} gpu_hours=12.") from None


def keep_stdout_for_json(as_json: bool) -> None:
    """Send what tools, libraries and child processes print to stderr, so that stdout holds JSON only."""
    global _json_stream
    if as_json and _json_stream is None:
        sys.stdout.flush()
        _json_stream = os.fdopen(os.dup(1), "w")
        os.dup2(2, 1)
