"""The causal graph of a run. An edge is known from the record, or inferred because two values match."""

from __future__ import annotations

from collections import defaultdict, deque
from dataclasses import asdict, dataclass, field

from labwarden.account.calls import MARKS
from labwarden.errors import BadInput, suggest
from labwarden.values.canonical import Row

_SHAPES = {"agent": "folder", "decision": "diamond", "reason": "note", "file": "cylinder", "source": "cylinder"}


@dataclass
class Node:
    #: A step's path, or `request:ID`, `file:DIGEST`, `source:URI` or `turn:N`.
    id: str
    #: tool, model, message, question, plan, knob, timer, clock, citation, agent, reason, decision, file or source.
    kind: str
    #: One line for people.
    text: str
    details: Row = field(default_factory=dict)


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    #: called, woke, explains, decided, received, returned, produced, used, cited, or value.
    relation: str
    #: The edge rests only on the value in this field of the target matching one that the source gave.
    inferred: bool = False
    field: str | None = None


@dataclass
class Graph:
    run: str
    nodes: dict[str, Node]
    edges: list[Edge]

    def node(self, path: str) -> Node:
        if path not in self.nodes:
            named = [known for known in self.nodes if known.rpartition("/")[2].startswith(f"{path}#")]
            raise BadInput(f"Run {self.run} has no step {path!r}. {suggest(path, named or self.nodes)}")
        return self.nodes[path]

    def causes(self) -> dict[str, list[Edge]]:
        into: dict[str, list[Edge]] = defaultdict(list)
        for edge in self.edges:
            into[edge.target].append(edge)
        return into

    def leading_to(self, path: str, depth: int | None = None) -> Graph:
        """The step and what led to it, nearest first, as far back as `depth` edges."""
        into, nodes, edges = self.causes(), {path: self.node(path)}, []
        waiting = deque([(path, 0)])
        while waiting:
            target, distance = waiting.popleft()
            for edge in into[target]:
                # Who decided on a step, and why it was taken, belong to that step.
                if depth is None or distance < depth or edge.relation in ("decided", "explains"):
                    edges.append(edge)
                    if edge.source not in nodes:
                        nodes[edge.source] = self.nodes[edge.source]
                        waiting.append((edge.source, distance + 1))
        return Graph(self.run, nodes, edges)

    def to_json(self) -> Row:
        nodes = [{"id": n.id, "kind": n.kind, "text": n.text, **n.details} for n in self.nodes.values()]
        return {"run": self.run, "nodes": nodes, "edges": [asdict(edge) for edge in self.edges]}

    def to_dot(self) -> str:
        """For Graphviz. Inferred edges are dashed."""
        names = {node_id: f"n{number}" for number, node_id in enumerate(self.nodes)}
        lines = [f"digraph {_quoted(self.run)} {{", "  rankdir=LR;", '  node [fontname="Helvetica"];']
        for node in self.nodes.values():
            colour = ", color=red" if node.details.get("outcome") == "failed" else ""
            title = " ".join([node.id, *(f"[{mark}]" for mark in MARKS if mark in node.details)])
            label = _quoted(node.text[:120]) if ":" in node.id else _quoted(title, node.text[:120])
            lines.append(f"  {names[node.id]} [shape={_SHAPES.get(node.kind, 'box')}, label={label}{colour}];")
        for edge in self.edges:
            style = f"label={_quoted(edge.field or edge.relation)}, style={'dashed' if edge.inferred else 'solid'}"
            lines.append(f"  {names[edge.source]} -> {names[edge.target]} [{style}];")
        return "\n".join([*lines, "}"]) + "\n"


def _quoted(*lines: str) -> str:
    clean = ("".join(c if c.isprintable() else " " for c in line) for line in lines)
    return (
        '"' + "\\n".join(line.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in clean) + '"'
    )
