"""The causal graph as lanes: a column for each agent, and a row for each step."""

from __future__ import annotations

import graphlib
import heapq
from dataclasses import dataclass

from labwarden.provenance.graph.model import Edge, Graph, Node

MOST_STEPS = 60
_LANE, _ROW = 104, 30
_OTHERS = {"decision": "people", "file": "files", "source": "sources"}


@dataclass
class Stop:
    node: Node
    x: int
    y: int


@dataclass
class Lanes:
    #: By name, the middle of each lane.
    lanes: dict[str, int]
    stops: list[Stop]
    curves: list[tuple[Edge, str]]
    width: int
    height: int


def _lane(node: Node) -> str:
    scope = node.id.rpartition("/")[0].rpartition("/")[2].partition("#")[0]
    return _OTHERS.get(node.kind) or str(node.details.get("agent") or scope)


def _in_order(graph: Graph, shown: set[str], edges: list[Edge]) -> list[Node]:
    """As recorded, except that a cause comes before its effect."""
    recorded = [node for node in graph.nodes.values() if node.id in shown]
    place = {node.id: number for number, node in enumerate(recorded)}
    sorter = graphlib.TopologicalSorter[int](dict.fromkeys(place.values(), ()))
    for edge in edges:
        sorter.add(place[edge.target], place[edge.source])
    try:
        sorter.prepare()
    except graphlib.CycleError:  # a file that a step both reads and writes
        return recorded
    ready, ordered = list[int](), []
    while sorter.is_active():
        for number in sorter.get_ready():
            heapq.heappush(ready, number)
        ordered.append(recorded[number := heapq.heappop(ready)])
        sorter.done(number)
    return ordered


def _curve(a: Stop, b: Stop) -> str:
    if a.x != b.x:
        side = 1 if b.x > a.x else -1
        return f"M{a.x} {a.y}C{a.x} {b.y} {a.x} {b.y} {b.x - 9 * side} {b.y}"
    if b.y - a.y == _ROW:
        return f"M{a.x} {a.y}V{b.y - 9}"
    bow = a.x - min(14 + (b.y - a.y) // 10, _LANE // 2)
    return f"M{a.x} {a.y}C{bow} {a.y + 8} {bow} {b.y - 14} {b.x - 7} {b.y - 6}"


def lay_out(graph: Graph, shown: list[str]) -> Lanes:
    kept = set(shown[:MOST_STEPS])
    edges = [edge for edge in graph.edges if edge.source in kept and edge.target in kept]
    nodes = _in_order(graph, kept, edges)
    lanes = {name: _LANE * number + _LANE // 2 for number, name in enumerate(dict.fromkeys(map(_lane, nodes)))}
    stops = {node.id: Stop(node, lanes[_lane(node)], _ROW * row + _ROW * 3 // 2) for row, node in enumerate(nodes)}
    # Of several edges between two steps, a known one is drawn.
    distinct = {(edge.source, edge.target): edge for edge in sorted(edges, key=lambda edge: not edge.inferred)}
    curves = [(edge, _curve(stops[edge.source], stops[edge.target])) for edge in distinct.values()]
    return Lanes(lanes, list(stops.values()), curves, _LANE * len(lanes), _ROW * (len(nodes) + 1))
