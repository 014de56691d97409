"""A run as a tree of agents, calls, messages and reasons. Large values stay in the store until asked for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from labwarden.console.wording import exact, glance
from labwarden.lab.calls import FAILED, cost_of, entries
from labwarden.lab.run import error_text
from labwarden.ledger.records import Fields
from labwarden.runtime.journal import Journal
from labwarden.values.decoding import plain

SEARCHED = 100_000  # characters of each value
_UNFINISHED = ("in-doubt", "waiting", "running", "interrupted")


@dataclass(slots=True, eq=False)
class Node:
    path: str
    kind: str
    name: str
    status: str
    entry: Fields
    parent: Node | None = None
    children: list[Node] = field(default_factory=list)
    label: str | None = None
    #: How an agent's call ended.
    ending: Fields = field(default_factory=dict)
    #: These three take in everything below.
    cost: dict[str, float] = field(default_factory=dict)
    calls: int = 0
    failures: int = 0
    words: str | None = None

    @property
    def outcome(self) -> Fields:
        return self.ending if self.kind == "agent" else self.entry

    @property
    def error(self) -> str | None:
        return error_text(self.outcome.get("error"))

    @property
    def seconds(self) -> float | None:
        if self.kind != "agent":
            return self.entry.get("walltime_s")
        same_run = self.ending and self.ending.get("chain") == self.entry.get("chain") and not self.entry.get("reused")
        return max(self.ending["at"] - self.entry["at"], 0) if same_run else None

    @property
    def gist(self) -> str:
        """What tells this row from its neighbours."""
        if self.kind in ("reason", "checkpoint"):
            return glance(self.entry.get("summary") or self.entry.get("text"), 140)
        args = plain(self.entry.get("args", self.entry.get("input")) or {})
        if self.label and self.ending:  # the label already says what it was given
            result = plain(self.ending.get("result"))
            if isinstance(result, dict):
                said = self.label.split()
                result = {name: value for name, value in result.items() if value not in said} or result
            return glance(self.error or result, 140)
        if self.parent and (said_last := next((one for one in reversed(self.children) if one.kind == "reason"), None)):
            return said_last.gist
        if self.kind == "message":
            body = plain(self.entry["result"]) if self.entry.get("result") is not None else args.get("body")
            return f"to {args.get('to') or args.get('group')}: {glance(body, 140)}"
        if self.kind == "knob" and self.status == "ok":
            return f"{args.get('name')} = {glance(plain(self.entry.get('result')))}"
        return glance(args.get("question", args) if self.kind == "question" else args, 140)

    def lineage(self) -> list[Node]:
        return [*self.parent.lineage(), self] if self.parent else [self]

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


class Outline:
    def __init__(self, journal: Journal, live: bool, whole: bool = True) -> None:
        self.journal, self.whole = journal, whole
        start = journal.start
        status = "ok" if journal.status["status"] == "completed" else journal.status["status"]
        self.root = Node(start["agent"], "agent", start["agent"], status if self.whole else "unread", start)
        self.root.ending = journal.status if journal.ended else {}
        self.nodes = {self.root.path: self.root}
        for item in journal.items:
            self._add(item)
        kinds = tuple({begun.header["type"] for begun in journal.begun.values()})
        for entry in entries(journal, kinds, live):
            if entry["path"] in journal.begun:
                self._place(entry, entry["type"], entry["name"], entry["status"] if self.whole else "unread")
        self._add_up(self.root)

    def _place(self, entry: Fields, kind: str, name: str, status: str) -> None:
        above = entry["path"]
        while above and above not in self.nodes:
            above = above.rpartition("/")[0]
        parent = self.nodes.get(above, self.root)
        node = Node(entry["path"], kind, name, status, entry, parent)
        parent.children.append(node)
        self.nodes.setdefault(node.path, node)

    def _add(self, item: Fields) -> None:
        kind = item["type"]
        if item["kind"] == "result":
            self._place(item, kind, item["name"], item["status"])
        elif kind == "agent":
            self._place(item, kind, item["agent"], "unread")
        elif kind in ("reason", "checkpoint"):
            self._place(item, kind, kind, "note")
        elif kind == "return" and (node := self.nodes.get(item["path"])):
            node.ending, node.status = item, "failed" if "error" in item else "ok"
        elif kind == "label" and (node := self.nodes.get(item["path"].rpartition("/")[0])):
            node.label = item["text"]

    def _add_up(self, node: Node) -> None:
        if node.kind != "agent":
            node.cost = cost_of(node.entry) if "cost" in node.entry or node.entry.get("attempts") else {}
            node.calls, node.failures = int(node.kind == "tool"), int(node.status in FAILED)
            return
        for child in node.children:
            self._add_up(child)
            node.calls += child.calls
            node.failures += child.failures
            for unit, amount in child.cost.items():
                node.cost[unit] = node.cost.get(unit, 0) + amount
        if node.status == "unread" and self.whole:
            below = {child.status for child in node.children}
            idle = "cancelled" if self.journal.ended else "waiting"
            node.status = next((status for status in _UNFINISHED if status in below), idle)

    def value(self, node: Node, part: str) -> Any:
        """`args` or `result`, in full."""
        packed = node.outcome.get("result") if part == "result" else node.entry.get("args", node.entry.get("input"))
        return plain(self.journal.unpack(packed))

    def reason_for(self, node: Node) -> Node | None:
        """The agent's latest `lw.reason` when it made the call, or else that of its nearest caller."""
        if isinstance(named := node.entry.get("why"), str):
            return self.nodes.get(named)
        for step in reversed(node.lineage()[1:]):
            assert step.parent is not None
            before = step.parent.children[: step.parent.children.index(step)]
            if found := next((one for one in reversed(before) if one.kind == "reason"), None):
                return found
        return None

    def unfinished(self) -> list[Node]:
        return [self.nodes[path] for path in self.journal.begun if path in self.nodes]

    def _words(self, node: Node) -> str:
        if node.words is None:
            # A model's input repeats the whole conversation, whose parts are each found where they arose.
            parts = ("result",) if node.kind == "model" else ("args", "result")
            values = [exact(self.value(node, part))[:SEARCHED] for part in parts]
            about = [node.path.rpartition("/")[2], node.label, node.status, node.error, node.entry.get("summary")]
            node.words = " ".join(filter(None, [*about, *values])).casefold()
        return node.words

    def search(self, text: str, only: str) -> list[Node]:
        """Nodes with every word of `text`. `only` is `failed`, a kind, or empty."""
        words = text.casefold().split()
        return [
            node
            for node in self.root.walk()
            if (node.status in FAILED if only == "failed" else only in ("", node.kind))
            and all(word in self._words(node) for word in words)
        ]
