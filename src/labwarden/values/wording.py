"""Counts, lists and values in a line of text."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping

_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u200b\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plural(count: int, noun: str, many: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else many or noun + 's'}"


def listed(parts: Iterable[object], last: str = "and") -> str:
    texts = [str(part) for part in parts]
    return f" {last} ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def amounts(by_unit: Mapping[str, float]) -> str:
    return ", ".join(f"{amount:.6g} {unit}" for unit, amount in by_unit.items())


def visible(text: str) -> str:
    """Control and direction characters could make a page or a terminal show something other than what would run."""
    return _UNSEEN.sub(lambda match: ascii(match.group())[1:-1], text)


def shortened(text: str, widest: int) -> str:
    return text if len(text) <= widest else text[: widest - 1] + "…"


def exact(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, indent=indent, default=str)


def brief(value: object, widest: int = 80) -> str:
    return shortened(exact(value), widest)


def as_cell(text: str) -> str:
    """So that no spreadsheet runs it as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula and text != "-Infinity" else text
