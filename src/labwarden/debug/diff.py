"""Aligns two runs step by step, and says where they part and what that changed."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from labwarden.debug.preview import OriginalCosts, added
from labwarden.ledger.records import Fields
from labwarden.runtime.journal import Journal
from labwarden.values.decoding import plain

_NOT_COMPARED = ("timer", "clock")


@dataclass
class Step:
    """`change` is same, moved, arguments, result, added or removed. `a` and `b` are each run's side of it."""

    path: str
    kind: str
    name: str
    change: str
    a: dict[str, Any] | None
    b: dict[str, Any] | None


def value_changes(before: Any, after: Any, field: str = "") -> Iterator[dict[str, Any]]:
    """The smallest parts in which two plain values differ."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            yield from value_changes(before.get(key), after.get(key), f"{field}.{key}".lstrip("."))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for number, pair in enumerate(zip(before, after, strict=True)):
            yield from value_changes(*pair, field=f"{field}[{number}]")
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield {"field": field, "a": before, "b": after}


@dataclass
class Diff:
    #: Each run's id, status, input, result, `cost` (with what it reused) and `spent` (without).
    a: dict[str, Any]
    b: dict[str, Any]
    steps: list[Step]

    @property
    def first_divergence(self) -> Step | None:
        return next((step for step in self.steps if step.change not in ("same", "moved")), None)

    @property
    def cost_change(self) -> dict[str, float]:
        before, after = self.a["cost"], self.b["cost"]
        return {unit: round(after.get(unit, 0) - before.get(unit, 0), 12) for unit in {**before, **after}}

    def changes(self, part: str) -> list[dict[str, Any]]:
        return list(value_changes(self.a[part], self.b[part]))

    def to_json(self) -> dict[str, Any]:
        first = self.first_divergence
        return {
            "a": self.a,
            "b": self.b,
            "same": first is None and not self.changes("result") and self.a["status"] == self.b["status"],
            "first_divergence": first and asdict(first),
            "input_changes": self.changes("input"),
            "result_changes": self.changes("result"),
            "cost_change": self.cost_change,
            "counts": dict(Counter(step.change for step in self.steps)),
            "steps": [asdict(step) for step in self.steps],
        }


def _steps(journal: Journal) -> list[Fields]:
    unfinished = ({**begun.header, "status": "unfinished"} for begun in journal.begun.values())
    return [entry for entry in (*journal.results.values(), *unfinished) if entry["type"] not in _NOT_COMPARED]


def _summary(journal: Journal) -> dict[str, Any]:
    cost_of, results = OriginalCosts(journal), journal.results.values()
    return {
        "run": journal.run,
        "status": journal.status["status"],
        "input": plain(journal.unpack(journal.start["input"])),
        "result": plain(journal.unpack(journal.status.get("result"))),
        "cost": added(map(cost_of, results)),
        "spent": added(cost_of(entry) for entry in results if not entry.get("reused")),
    }


def _outcome(entry: Fields) -> tuple[Any, ...]:
    return entry["status"], entry.get("outputs_digest"), entry.get("error", {}).get("kind"), "rehearsed" in entry


def _change(a: Fields | None, b: Fields | None) -> str:
    if a is None or b is None:
        return "added" if a is None else "removed"
    if a["inputs_hash"] != b["inputs_hash"]:
        return "arguments"
    return "result" if _outcome(a) != _outcome(b) else "same" if a["path"] == b["path"] else "moved"


def _side(journal: Journal, entry: Fields | None, in_full: bool) -> dict[str, Any] | None:
    if entry is None:
        return None
    side = {"path": entry["path"], "status": entry["status"]}
    side |= {flag: True for flag in ("reused", "rehearsed", "edited") if entry.get(flag)}
    if in_full:
        side |= {name: plain(journal.unpack(entry.get(name))) for name in ("args", "result")}
        side["error"] = entry.get("error", {}).get("message")
    return side


def _pair_up(ours: list[Fields], theirs: list[Fields]) -> dict[str, Fields]:
    """By the path of a step of the second run, its partner: same path and inputs, same inputs, or same path."""
    pairs: dict[str, Fields] = {}
    free = {entry["path"]: entry for entry in ours}
    for key in (("path", "inputs_hash"), ("name", "inputs_hash"), ("path",)):
        alike: defaultdict[tuple[str, ...], deque[Fields]] = defaultdict(deque)
        for entry in free.values():
            alike[tuple(entry[name] for name in key)].append(entry)
        for entry in theirs:
            if entry["path"] not in pairs and (found := alike.get(tuple(entry[name] for name in key))):
                pairs[entry["path"]] = free.pop(found.popleft()["path"])
    return pairs


def compare(a: Journal, b: Journal) -> Diff:
    ours, theirs = _steps(a), _steps(b)
    pairs, place = _pair_up(ours, theirs), {entry["path"]: n for n, entry in enumerate(ours)}
    # Steps keep the first run's order. One that only the second has comes after all that preceded it there.
    rows: list[tuple[float, Fields | None, Fields | None]] = []
    latest = -1
    for entry in theirs:
        partner = pairs.get(entry["path"])
        latest = max(latest, place[partner["path"]] if partner else -1)
        rows.append((place[partner["path"]] if partner else latest + 0.5, partner, entry))
    paired = {partner["path"] for partner in pairs.values()}
    rows += [(place[entry["path"]], entry, None) for entry in ours if entry["path"] not in paired]
    steps = []
    for _, before, after in sorted(rows, key=lambda row: row[0]):
        change, either = _change(before, after), after or before
        assert either is not None
        sides = _side(a, before, change not in ("same", "moved")), _side(b, after, change not in ("same", "moved"))
        steps.append(Step(either["path"], either["type"], either["name"], change, *sides))
    return Diff(_summary(a), _summary(b), steps)
