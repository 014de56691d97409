"""The rows of an outline that are on screen: a page of each level on the way to the chosen node."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from labwarden.account.outline import Node, Outline

PAGE = 100
_ALL_OPEN = 60


@dataclass
class Row:
    node: Node
    depth: int
    is_open: bool = False
    #: Set on a row that stands for others, and leads to the nearest of them.
    stands_for: str | None = None


def _page(nodes: Sequence[Node], chosen: Sequence[Node], depth: int) -> Iterator[Row]:
    first = next((place for place, node in enumerate(nodes) if node in chosen), 0) // PAGE * PAGE
    if first:
        yield Row(nodes[first - 1], depth, stands_for=f"{first:,} earlier")
    yield from (Row(node, depth) for node in nodes[first : first + PAGE])
    if later := len(nodes[first + PAGE :]):
        yield Row(nodes[first + PAGE], depth, stands_for=f"{later:,} more")


def tree_rows(outline: Outline, chosen: Node) -> Iterator[Row]:
    lineage, all_open = chosen.lineage(), outline.whole and len(outline.nodes) <= _ALL_OPEN

    def unfold(row: Row) -> Iterator[Row]:
        node = row.node
        only_child = node.parent is not None and node.parent.calls == node.calls > 0
        row.is_open = bool(node.children) and not row.stands_for and (all_open or only_child or node in lineage)
        yield row
        for below in _page(node.children, lineage, row.depth + 1) if row.is_open else ():
            yield from unfold(below)

    return unfold(Row(outline.root, 0))


def found_rows(found: Sequence[Node], chosen: Node) -> Iterator[Row]:
    return _page(found, [chosen], 0)
