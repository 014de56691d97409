"""A run and its forks side by side, with the same step at the same height."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from labwarden.account.outline import Node, Outline
from labwarden.ledger.outcomes import UNSUCCESSFUL

MOST_COLUMNS = 8
_MOST_MARKS, _TALLEST = 120, 240
#: Where one mark stands for several steps, the earliest of these shows.
FATES = ("edited", *UNSUCCESSFUL, "unfinished", "rehearsed", "ran", "reused")


@dataclass
class Mark:
    y: int
    height: int
    fate: str
    node: Node


@dataclass
class Column:
    outline: Outline
    marks: list[Mark]
    fates: Counter[str]


def _fate(node: Node) -> str:
    if "edited" in node.marks and "reused" not in node.marks:
        return "edited"
    if node.outcome not in ("ok", "rehearsed"):
        return node.outcome if node.outcome in UNSUCCESSFUL else "unfinished"
    return "reused" if "reused" in node.marks else "rehearsed" if "rehearsed" in node.marks else "ran"


def columns(outlines: Sequence[Outline]) -> tuple[list[Column], int]:
    """Also gives their height."""
    steps = [
        [node for node in outline.nodes.values() if node.kind in ("tool", "model", "message", "question", "plan")]
        for outline in outlines
    ]
    places = {path: place for place, path in enumerate(dict.fromkeys(node.path for run in steps for node in run))}
    count = max(min(len(places), _MOST_MARKS), 1)
    size, made = min(_TALLEST // count, 22), []
    for outline, nodes in zip(outlines, steps, strict=True):
        marks: dict[int, Mark] = {}
        for node in sorted(nodes, key=lambda node: FATES.index(_fate(node))):
            row = places[node.path] * count // len(places)
            marks.setdefault(row, Mark(row * size, size - (2 if size > 6 else 0), _fate(node), node))
        made.append(Column(outline, list(marks.values()), Counter(map(_fate, nodes))))
    return made, count * size
