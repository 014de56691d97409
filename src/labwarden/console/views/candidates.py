"""A campaign's candidates: the calls that a scientist would count, with how each ended."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from labwarden.console.views.outline import Node, Outline
from labwarden.console.wording import glance, plural
from labwarden.lab.calls import FAILED
from labwarden.values.decoding import plain


@dataclass
class Candidate:
    node: Node
    name: str
    status: str
    error: str | None
    #: Large parts are left in the store.
    result: Any


def _candidate(node: Node) -> Candidate:
    calls = [below for below in node.walk() if below.kind == "tool"]
    # An agent that catches its last call's failure has still not got its result.
    failed = node if node.status in FAILED else calls[-1] if calls and calls[-1].status in FAILED else None
    args = plain(node.entry.get("args") or {})
    name = node.label or glance(list(args.values())[:2], 28)[1:].removesuffix("]") or node.path.rpartition("/")[2]
    status = failed.status if failed else node.status
    return Candidate(node, name, status, failed.error if failed else None, plain(node.outcome.get("result")))


def find_candidates(outline: Outline) -> list[Candidate]:
    """The most called of the agents that label themselves; else the most called agent, or else tool."""
    nodes = list(outline.root.walk())[1:]
    agents = [node for node in nodes if node.kind == "agent" and node.calls]
    repeated = Counter(node.name for node in agents)
    pool = (
        [node for node in nodes if node.label]
        or [node for node in agents if repeated[node.name] > 1]
        or [node for node in nodes if node.kind == "tool"]
    )
    name = next(iter(Counter(node.name for node in pool).most_common(1)), ("", 0))[0]
    return [_candidate(node) for node in pool if node.name == name]


def case_agent(candidates: list[Candidate]) -> str:
    """The sub-agent whose calls `locate` should compare, if the candidates are such calls."""
    return candidates[0].node.name if candidates[1:] and candidates[0].node.kind == "agent" else ""


def verdict(outline: Outline, candidates: list[Candidate], waiting: int) -> str:
    statuses = Counter(candidate.status for candidate in candidates)
    good, bad = statuses["ok"], sum(statuses[status] for status in FAILED)
    noun = "call" if candidates and candidates[0].node.kind == "tool" else "candidate"
    counted = f"{good:,} of {plural(len(candidates), noun)} succeeded" + (f" and {bad:,} failed" if bad else "")
    if good == len(candidates) > 1:
        counted = f"All {plural(good, noun)} succeeded"
    status = outline.journal.status["status"]
    standing = {
        "completed": "the run is complete",
        "failed": "the run failed",
        "cancelled": "the run was cancelled",
        "diverged": "the run stopped because its code has changed",
        "running": "the run is not finished",
    }.get(status, f"the run is {status}")
    if waiting:
        standing = f"{plural(waiting, 'request waits', 'requests wait')} for a person"
    return f"{counted}; {standing}." if candidates else f"{standing[0].upper()}{standing[1:]}."
