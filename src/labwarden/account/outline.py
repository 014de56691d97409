"""A run as a tree of agents, calls, messages and reasons. Large values stay in the store until asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from labwarden.account.calls import Calls, cost_of
from labwarden.account.wording import glance, said
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.kinds.run import Item, ResultRecord
from labwarden.ledger.outcomes import OUTCOMES, error_text, most_pressing, outcome_of
from labwarden.runtime.models.recorded import latest_turn, prompts_of
from labwarden.trust.budget import added_up
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain
from labwarden.values.wording import exact

SEARCHED = 100_000  # characters of each value


@dataclass(slots=True, eq=False)
class Node:
    path: str
    kind: str
    name: str
    #: One of `OUTCOMES`, or `note`, or `unread` in a part of a run. The root has the run's state.
    outcome: str
    entry: Mixed
    parent: Node | None = None
    children: list[Node] = field(default_factory=list)
    label: str | None = None
    marks: list[str] = field(default_factory=list)
    #: The record of how it ended, if it has.
    ending: Mixed = field(default_factory=dict)
    #: These two take in everything below. The outcomes are of tool calls.
    cost: dict[str, float] = field(default_factory=dict)
    outcomes: Counter[str] = field(default_factory=Counter)
    words: str | None = None
    journal: Journal | None = None

    @property
    def calls(self) -> int:
        return self.outcomes.total()

    @property
    def error(self) -> str | None:
        return error_text(self.ending.get("error"))

    @property
    def seconds(self) -> float | None:
        if self.kind != "agent":
            return self.entry.get("walltime_s")
        same_run = self.ending and self.ending.get("chain") == self.entry.get("chain") and not self.entry.get("reused")
        return max(float(self.ending["at"] - self.entry["at"]), 0) if same_run else None

    @property
    def gist(self) -> str:
        """What tells this row from its neighbours."""
        if self.kind in ("reason", "checkpoint"):
            return glance(self.entry.get("summary") or self.entry.get("text"), 140)
        if self.kind == "model" and self.journal:
            turn = latest_turn(self.journal, self.entry)
            tools = dict.fromkeys(str(one.get("name")) for one in turn["messages"] if one["role"] == "tool")
            asked = next(map(said, reversed(prompts_of(turn))), f"the result of {', '.join(tools)}" * bool(tools))
            reply = self.error or said(self.journal.plain(self.ending.get("result") or "…"))
            return f"{glance(asked, 48)} → {glance(reply.removeprefix('→ '), 100)}"
        args = plain(self.entry.get("args", self.entry.get("input")) or {})
        if self.label and self.ending:  # the label already says what it was given
            result = plain(self.ending.get("result"))
            if isinstance(result, dict):
                words = self.label.split()
                result = {name: value for name, value in result.items() if value not in words} or result
            return glance(self.error or result, 140)
        if self.parent and (said_last := next((one for one in reversed(self.children) if one.kind == "reason"), None)):
            return said_last.gist
        if self.kind == "message":
            body = plain(self.entry["result"]) if self.entry.get("result") is not None else args.get("body")
            return f"{self.entry['agent']} to {args.get('to') or args.get('group') or '…'}: {glance(body, 140)}"
        if self.kind == "knob" and self.outcome == "ok":
            return f"{args.get('name')} = {glance(plain(self.entry.get('result')))}"
        return glance(args.get("question", args) if self.kind == "question" else args, 140)

    def lineage(self) -> list[Node]:
        return [*self.parent.lineage(), self] if self.parent else [self]

    def walk(self) -> Iterator[Node]:
        yield self
        for child in self.children:
            yield from child.walk()


def _below(node: Node) -> set[str]:
    return {child.outcome for child in node.children}


class Outline:
    """`state` is the run's. Without one, the calls are only those of the run's first records."""

    def __init__(self, calls: Calls, state: str | None) -> None:
        self.calls, self.journal, self.whole = calls, calls.journal, state is not None
        journal, start = self.journal, self.journal.start
        self.root = Node(start["agent"], "agent", start["agent"], state or "unread", start)
        self.root.outcome = "ok" if state == "completed" else self.root.outcome
        self.root.ending = journal.status if journal.ended else {}
        self.nodes = {self.root.path: self.root}
        for item in journal.items:
            self._add(item)
        for entry in calls.unfinished:
            self._place_call(entry).outcome = calls.outcome(entry) if self.whole else "unread"
        self._add_up(self.root)

    def _place(self, entry: Item, kind: str, name: str, outcome: str) -> Node:
        above = entry["path"]
        while above and above not in self.nodes:
            above = above.rpartition("/")[0]
        parent = self.nodes.get(above, self.root)
        node = Node(entry["path"], kind, name, outcome, entry, parent, journal=self.journal)
        parent.children.append(node)
        self.nodes.setdefault(node.path, node)
        return node

    def _place_call(self, entry: ResultRecord) -> Node:
        node = self._place(entry, entry["type"], entry["name"], self.calls.outcome(entry))
        node.ending, node.marks = entry, self.calls.marks(entry)
        return node

    def _add(self, item: Item) -> None:
        kind = item["type"]
        if item["kind"] == "result":
            self._place_call(item)
        elif kind == "agent":
            self._place(item, kind, item["agent"], "unread")
        elif kind in ("reason", "checkpoint"):
            self._place(item, kind, kind, "note")
        elif item["type"] == "return" and (node := self.nodes.get(item["path"])):
            node.ending, node.outcome = item, outcome_of(item)
            node.marks = ["edited"] if item["path"] in self.journal.start.get("results", ()) else []
        elif kind == "label" and (node := self.nodes.get(item["path"].rpartition("/")[0])):
            node.label = self.calls.label(node.path)

    def _add_up(self, node: Node) -> None:
        if node.kind != "agent":
            node.cost = cost_of(node.entry) if "cost" in node.entry or node.entry.get("attempts") else {}
            node.outcomes.update([node.outcome] * (node.kind == "tool"))
            return
        for child in node.children:
            self._add_up(child)
            node.outcomes.update(child.outcomes)
        node.cost = added_up(child.cost for child in node.children)
        if node.outcome == "unread" and self.whole:
            # A denial that the run has not taken in yet is the last thing known of this agent.
            open_below = (one for one in node.children if "unfinished" in one.entry or not one.ending)
            idle = "cancelled" if self.journal.ended else "running" if self.calls.live else "waiting"
            node.outcome = most_pressing((one.outcome for one in open_below if one.outcome in OUTCOMES), idle)

    def value(self, node: Node, part: str) -> Json:
        """`args` or `result`, in full."""
        packed = node.ending.get("result") if part == "result" else node.entry.get("args", node.entry.get("input"))
        return self.journal.plain(packed)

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

    @property
    def can_undo(self) -> bool:
        """Whether a reversible call of its own has taken effect and still stands."""
        return any(
            node.entry.get("effect") == "reversible" and node.outcome == "ok" and "undoes_path" not in node.entry
            for node in self.nodes.values()
            if node.entry.get("executed") and {"undone", "reused"}.isdisjoint(node.marks)
        )

    def unfinished(self) -> list[Node]:
        return [self.nodes[entry["path"]] for entry in self.calls.unfinished]

    def _words(self, node: Node) -> str:
        if node.words is None:
            # A model's input repeats the whole conversation, whose earlier parts are each found where they arose.
            is_model = node.kind == "model"
            given = prompts_of(latest_turn(self.journal, node.entry)) if is_model else self.value(node, "args")
            values = [exact(value)[:SEARCHED] for value in (given, self.value(node, "result"))]
            about = [node.path.rpartition("/")[2], node.label, node.outcome, node.error, node.entry.get("summary")]
            node.words = " ".join(filter(None, [*about, *node.marks, *values])).casefold()
        return node.words

    def search(self, text: str, only: str) -> list[Node]:
        """Nodes with every word of `text`. `only` is an outcome, a mark, a kind, or empty."""
        words = text.casefold().split()
        return [
            node
            for node in (self.nodes.values() if only in ("message", "model") else self.root.walk())  # as they were said
            if (only in ("", node.kind, *node.marks) or (only == node.outcome and only not in _below(node)))
            and all(word in self._words(node) for word in words)
        ]
