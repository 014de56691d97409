"""Aligns two runs step by step, and says where they part and what that changed."""

from __future__ import annotations

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import asdict, dataclass

from labwarden.account.wording import said
from labwarden.account.words import Piece, changed_words
from labwarden.debug.preview import OriginalCosts, added
from labwarden.ledger.index import ENDED
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import error_of
from labwarden.ledger.kinds.run import ResultRecord
from labwarden.ledger.outcomes import outcome_of
from labwarden.runtime.models.recorded import whole_request
from labwarden.values.canonical import Json, Row
from labwarden.values.wording import exact

_SHORT = 24  # characters
_NOT_COMPARED = ("timer", "clock")
#: Of a step that the second run may still come to, or is in the middle of.
NOT_YET = ("not reached yet", "not finished yet")


@dataclass
class Step:
    """`change` is same, moved, arguments, result, added, removed or one of `NOT_YET`. `a` and `b` are its sides."""

    path: str
    kind: str
    name: str
    change: str
    a: Row | None
    b: Row | None

    @property
    def differs(self) -> bool:
        return self.change not in ("same", "moved", *NOT_YET)

    def changes(self) -> list[Row]:
        """Where its two sides differ."""
        if not (self.a and self.b and self.differs):
            return []
        found = value_changes(self._compared(self.a), self._compared(self.b))
        is_open = self.change == "arguments" and "unfinished" in (self.a["status"], self.b["status"])
        return [one for one in found if not is_open or one["field"].startswith(("args", "prompt"))]

    def _compared(self, side: Row) -> Row:
        compared = {name: side.get(name) for name in ("args", "outcome", "error", "result")}
        if self.kind == "model":  # a change earlier in the conversation shows at its own step
            args = dict(side["args"])
            messages = args.pop("messages")
            since = max((n + 1 for n, one in enumerate(messages) if one["role"] == "assistant"), default=0)
            prompt = "\n".join(said(one["content"]) for one in messages[since:])
            reply = side["result"] and said(compared.pop("result"))
            return {"prompt": prompt, **compared, "args": args, "reply": reply}
        is_delivered = all(one and one["status"] == "ok" for one in (self.a, self.b))
        if self.kind == "message" and is_delivered:
            return {"to": side["args"].get("to") or side["args"].get("group"), "message": side["result"]}
        return compared


def value_changes(before: object, after: object, field: str = "") -> Iterator[Row]:
    """The smallest parts in which two plain values differ."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in {**before, **after}:
            yield from value_changes(before.get(key), after.get(key), f"{field}.{key}".lstrip("."))
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for number, pair in enumerate(zip(before, after, strict=True)):
            yield from value_changes(*pair, field=f"{field}[{number}]")
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield {"field": field, "a": before, "b": after}


def words_of(change: Row) -> list[Piece] | None:
    """The words that changed. None for two short values, which read best whole."""
    a, b = (value if isinstance(value, str) else exact(value) for value in (change["a"], change["b"]))
    are_alike = type(change["a"]) is type(change["b"]) and isinstance(change["a"], str | list)
    return changed_words(a, b) if are_alike and max(len(a), len(b)) > _SHORT else None


@dataclass
class Diff:
    #: Each run's id, status, input, result, `cost` (with what it reused) and `spent` (without).
    a: Row
    b: Row
    steps: list[Step]

    @property
    def first_divergence(self) -> Step | None:
        return next((step for step in self.steps if step.differs), None)

    @property
    def cost_change(self) -> dict[str, float]:
        before, after = self.a["cost"], self.b["cost"]
        return {unit: round(after.get(unit, 0) - before.get(unit, 0), 12) for unit in {**before, **after}}

    def changes(self, part: str) -> list[Row]:
        is_to_come = part == "result" and self.b["status"] not in ENDED
        return [] if is_to_come else list(value_changes(self.a[part], self.b[part]))

    def to_json(self) -> Row:
        first = self.first_divergence
        return {
            "a": self.a,
            "b": self.b,
            "same": all(step.change in ("same", "moved") for step in self.steps)
            and not self.changes("result")
            and self.a["status"] == self.b["status"],
            "first_divergence": first and asdict(first),
            "input_changes": self.changes("input"),
            "result_changes": self.changes("result"),
            "cost_change": self.cost_change,
            "counts": dict(Counter(step.change for step in self.steps)),
            "steps": [asdict(step) for step in self.steps],
        }


def _steps(journal: Journal) -> list[ResultRecord]:
    unfinished: list[Json] = [{**begun.header, "status": "unfinished"} for begun in journal.begun.values()]
    return [entry for entry in (*journal.results.values(), *unfinished) if entry["type"] not in _NOT_COMPARED]


def _summary(journal: Journal) -> Row:
    cost_of, results = OriginalCosts(journal), journal.results.values()
    return {
        "run": journal.run,
        "status": journal.status["status"],
        "input": journal.plain(journal.start["input"]),
        "result": journal.plain(journal.status.get("result")),
        "cost": added(map(cost_of, results)),
        "spent": added(cost_of(entry) for entry in results if not entry.get("reused")),
    }


def _outcome(entry: ResultRecord) -> tuple[object, ...]:
    return outcome_of(entry), entry.get("outputs_digest"), error_of(entry).get("kind"), "rehearsed" in entry


def _may_come_to(journal: Journal, path: str) -> bool:
    """Unless the run has ended, or an agent that the step lies within has returned."""
    while (path := path.rpartition("/")[0]) and not journal.has_returned(path):
        pass
    return not (path or journal.ended)


def _change(a: ResultRecord | None, b: ResultRecord | None, second: Journal) -> str:
    if a is None:
        return "added"
    if b is None:
        return NOT_YET[0] if _may_come_to(second, a["path"]) else "removed"
    if a["inputs_hash"] != b["inputs_hash"]:
        return "arguments"
    if b["status"] == "unfinished" != a["status"] and not second.ended:
        return NOT_YET[1]
    return "result" if _outcome(a) != _outcome(b) else "same" if a["path"] == b["path"] else "moved"


def _side(
    journal: Journal, entry: ResultRecord | None, in_full: bool, talks: dict[str | None, list[Row]]
) -> Row | None:
    if entry is None:
        return None
    side: Row = {"path": entry["path"], "status": entry["status"], "outcome": outcome_of(entry)}
    side |= {flag: True for flag in ("reused", "rehearsed", "edited") if entry.get(flag)}
    if in_full:
        is_model = entry["type"] == "model"
        side["args"] = whole_request(journal, entry, talks) if is_model else journal.plain(entry["args"])
        side["result"] = journal.plain(entry.get("result"))
        side["error"] = error_of(entry).get("message")
    return side


def _pair_up(ours: list[ResultRecord], theirs: list[ResultRecord]) -> dict[str, ResultRecord]:
    """By the path of a step of the second run, its partner: same path and inputs, same inputs, or same path."""
    pairs: dict[str, ResultRecord] = {}
    free = {entry["path"]: entry for entry in ours}
    for key in (("path", "inputs_hash"), ("name", "inputs_hash"), ("path",)):
        alike: defaultdict[tuple[object, ...], deque[ResultRecord]] = defaultdict(deque)
        for entry in free.values():
            alike[tuple(entry.get(name) for name in key)].append(entry)
        for entry in theirs:
            if entry["path"] not in pairs and (found := alike.get(tuple(entry.get(name) for name in key))):
                pairs[entry["path"]] = free.pop(found.popleft()["path"])
    return pairs


def compare(a: Journal, b: Journal) -> Diff:
    ours, theirs = _steps(a), _steps(b)
    pairs, place = _pair_up(ours, theirs), {entry["path"]: n for n, entry in enumerate(ours)}
    # Steps keep the first run's order. One that only the second has comes after all that preceded it there.
    rows: list[tuple[float, ResultRecord | None, ResultRecord | None]] = []
    latest = -1
    for entry in theirs:
        partner = pairs.get(entry["path"])
        latest = max(latest, place[partner["path"]] if partner else -1)
        rows.append((place[partner["path"]] if partner else latest + 0.5, partner, entry))
    paired = {partner["path"] for partner in pairs.values()}
    rows += [(place[entry["path"]], entry, None) for entry in ours if entry["path"] not in paired]
    steps, talks = [], dict[str | None, list[Row]]()
    for _, before, after in sorted(rows, key=lambda row: row[0]):
        change, either = _change(before, after, b), after or before
        assert either is not None
        in_full = change not in ("same", "moved", NOT_YET[0])
        sides = _side(a, before, in_full, talks), _side(b, after, in_full, talks)
        steps.append(Step(either["path"], either["type"], either["name"], change, *sides))
    return Diff(_summary(a), _summary(b), steps)
