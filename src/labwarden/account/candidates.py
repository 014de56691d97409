"""The candidates of one run or several: the things that a scientist would count, with how each ended."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from labwarden.account.calls import MARKS
from labwarden.account.outline import Node, Outline
from labwarden.account.wording import glance
from labwarden.ledger.outcomes import UNSUCCESSFUL, most_pressing
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain


@dataclass
class Candidate:
    run: str
    node: Node
    name: str
    outcome: str
    error: str | None
    #: Those of its calls, but for `reused`.
    marks: list[str]
    #: Large parts are left in the store.
    result: Json


def _candidate(run: str, node: Node) -> Candidate:
    below, decisive = list(node.walk()), node
    if node.outcome == "ok":
        # An agent that catches a failure has still not got its result, unless a later try succeeded.
        last_tries = {(one.entry["agent"], one.name): one for one in below if one.kind in ("tool", "model", "agent")}
        spoilt = {one.outcome: one for one in last_tries.values() if one.outcome in (*UNSUCCESSFUL, "rehearsed")}
        decisive = spoilt.get(most_pressing(spoilt), node)
    args = plain(node.entry.get("args", node.entry.get("input")) or {})
    name = node.label or glance(list(args.values())[:2], 28)[1:].removesuffix("]") or node.path.rpartition("/")[2]
    marks = [mark for mark in MARKS if mark != "reused" and any(mark in one.marks for one in below)]
    return Candidate(run, node, name, decisive.outcome, decisive.error, marks, plain(node.ending.get("result")))


def _of_run(outline: Outline) -> list[Node]:
    """The most called of the agents that label themselves; else the most called agent; else every tool call."""
    nodes = list(outline.root.walk())[1:]
    agents = [node for node in nodes if node.kind == "agent" and node.calls]
    repeated = Counter(node.name for node in agents)
    pool = [node for node in nodes if node.label] or [node for node in agents if repeated[node.name] > 1]
    name = next(iter(Counter(node.name for node in pool).most_common(1)), ("", 0))[0]
    return [node for node in pool if node.name == name] or [node for node in nodes if node.kind == "tool"]


def find_candidates(outlines: Sequence[Outline]) -> list[Candidate]:
    """Several runs pool their candidates if each screens many with one sub-agent. Otherwise each run is one."""
    found = [(outline.journal.run, _of_run(outline)) for outline in outlines]
    screens = {(nodes[0].kind, nodes[0].name) if nodes[1:] else None for _, nodes in found}
    if outlines[1:] and not (len(screens) == 1 and (screen := screens.pop()) and screen[0] == "agent"):
        found = [(outline.journal.run, [outline.root]) for outline in outlines]
    candidates = [_candidate(run, node) for run, nodes in found for node in nodes]
    for one in candidates if len({one.node.name for one in candidates}) > 1 else ():
        one.name = one.name if one.node.label or one.name.startswith(one.node.name) else f"{one.node.name} {one.name}"
    return candidates


def case_agent(candidates: Sequence[Candidate]) -> str:
    """The sub-agent whose calls `locate` should compare, if the candidates are such calls."""
    first = candidates[0].node if candidates[1:] else None
    return first.name if first and first.kind == "agent" and first.parent else ""
