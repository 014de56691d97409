"""A run as its records tell it. Loading a run and living it both go through `Journal.apply`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from labwarden.errors import StoreError
from labwarden.ledger.index import ENDED
from labwarden.ledger.outcomes import outcome_of
from labwarden.ledger.records import Fields, Record
from labwarden.ledger.store import Store
from labwarden.values.canonical import Json
from labwarden.values.packing import unpack

_NOT_INHERITED = ("cost", "estimate", "streaks", "steps", "attempts", "walltime_s")


@dataclass(frozen=True)
class Actor:
    """An agent, with the agents that it was called through."""

    name: str
    role: str | None = None
    caller: Actor | None = None
    version: str = field(default="", compare=False)


@dataclass
class Begun:
    """A call that has records but no result."""

    header: Fields
    #: Set from an intent until its outcome is recorded.
    intent: Fields | None = None
    #: The saved handle, in a list of one.
    handle: list[Json] | None = None
    doubt: Fields | None = None
    attempts: list[Fields] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)


class Journal:
    def __init__(self, store: Store, run: str, parent: Journal | None = None) -> None:
        self.store = store
        self.run = run
        self.parent = parent
        self.head: Record | None = None
        self.start: Fields = {}
        self.status: Fields = {"status": "running"}
        #: The contract in force: its path, text and digest.
        self.contract: Fields = {}
        #: Results and notes in order. Results are delivered in this order; a fork names them by position.
        self.items: list[Fields] = []
        self.results: dict[str, Fields] = {}
        self.notes: dict[tuple[str, str], Fields] = {}
        self.begun: dict[str, Begun] = {}
        self.progress: dict[str, Fields] = {}
        #: Slow calls that needed no intent, and were running in the run's latest stretch.
        self.running: dict[str, Fields] = {}
        self.requests: dict[str, Fields] = {}
        self.open_requests: dict[str, Fields] = {}
        self.open_pauses: dict[str, Fields] = {}
        self.closed: dict[str, Fields] = {}
        self.notices: list[Fields] = []
        #: Why the run must stop, if it was cancelled or a rule aborted it.
        self.ending: Fields | None = None
        #: Lab-chain positions that the run has acted on.
        self.consumed: set[int] = set()
        #: By tool, whether each call that really ran succeeded; and how many did not.
        self.outcomes: defaultdict[str, list[bool]] = defaultdict(list)
        self.failures: Counter[str] = Counter()
        self.last_cost: dict[str, dict[str, float]] = {}
        #: By contract entry, the calls that count towards its check-ins.
        self.steps: defaultdict[str, set[str]] = defaultdict(set)

    @classmethod
    def load(cls, store: Store, run: str) -> Journal:
        reached = store.query("SELECT status_seq FROM runs WHERE id = ?", (run,))
        records = store.read_checked(run)
        if len(records) <= (reached[0][0] if reached else 0):
            raise StoreError(f"The last records of run {run} are missing. Restore the store from a backup.")
        parent = records[0].data.get("parent")
        journal = cls(store, run, cls.load(store, parent["run"]) if parent else None)
        for record in records:
            journal.apply(record)
        return journal

    def refresh(self) -> Journal:
        """Catch up with a run that another process is writing."""
        for record in self.store.read_checked(self.run, self.head):
            self.apply(record)
        return self

    @property
    def campaign(self) -> str:
        return str(self.start["campaign"])

    @property
    def ended(self) -> bool:
        return self.status["status"] in ENDED

    def unpack(self, packed: Json) -> Json:
        return unpack(packed, self.store.blob)

    def apply(self, record: Record) -> Fields:
        self.head = record
        data = record.data
        if "consumed" in data:
            self.consumed.update(seq for seq, _ in data["consumed"])
        match record.kind:
            case "result":
                return self._result(data)
            case "note":
                self._add(data)
            case "intent" | "attempt" | "handle" | "doubt":
                self._advance(record.kind, data)
            case "progress":
                self.progress[data["path"]] = data
            case "running":
                self.running[data["path"]] = data
            case "reuse":
                for position, path in reused_positions(data):
                    self.inherit(position, path)
            case "request":
                self.requests[data["id"]] = self.open_requests[data["id"]] = data
                if data["type"] == "pause":
                    self.open_pauses[data["id"]] = data
                if "call" in data:
                    self.begun.setdefault(data["path"], Begun({**data, "type": data["call"]})).requests.append(
                        data["id"]
                    )
            case "closed":
                self.closed[data["request"]] = data
                self.open_requests.pop(data["request"], None)
                self.open_pauses.pop(data["request"], None)
            case "notice":
                self.notices.append(data)
            case "status":
                self.status, self.running = data, {}
            case "start" | "contract" | "ending":
                setattr(self, record.kind, data)
        return data

    def _advance(self, kind: str, data: Fields) -> None:
        if data["path"] in self.results:
            return
        self.running.pop(data["path"], None)
        begun = self.begun.setdefault(data["path"], Begun(data))
        if kind == "intent":
            begun.header = begun.intent = data
            for key in data.get("steps", ()):
                self.steps[key].add(data["path"])
        elif kind == "attempt":
            begun.attempts.append(data)
            begun.intent = begun.handle = begun.doubt = None
        elif kind == "handle":
            begun.handle = data["handle"]
        else:
            begun.doubt = data

    def _result(self, data: Fields) -> Fields:
        begun = self.begun.pop(data["path"], None)
        self.progress.pop(data["path"], None)
        self.running.pop(data["path"], None)
        if begun is not None:
            if "intent" in data:  # the intent holds the arguments, and the result does not repeat them
                data = {**(begun.intent or {}), **data}
            data = {**data, "attempts": begun.attempts, "requests": begun.requests}
        if data.get("executed") and not data.get("rehearsed"):
            self.count_outcome(data)
            if "cost" in data:
                self.last_cost[data["name"]] = data["cost"]
        for key in data.get("steps", ()):
            self.steps[key].add(data["path"])
        return self._add(data)

    def count_outcome(self, result: Fields) -> None:
        self.outcomes[result["name"]].append(result["status"] == "ok")
        self.failures[result["name"]] += result["status"] != "ok"

    def _add(self, item: Fields) -> Fields:
        self.items.append(item)
        if item["kind"] == "result":
            self.results[item["path"]] = item
        else:
            self.notes[item["path"], item["type"]] = item
        return item

    def inherit(self, position: int, path: str | None) -> Fields:
        """Take over one of the parent's items. Its `chain` and `seq` still say where it was recorded."""
        assert self.parent is not None
        if position >= len(self.parent.items):
            self.parent.refresh()
        item = {**self.parent.items[position], "reused": True}
        for name in _NOT_INHERITED:
            item.pop(name, None)
        if path is not None:
            item["path"] = path
        return self._add(item)

    def counts(self) -> Fields:
        """Of tool calls. `outcomes` has those that have ended."""
        ended = Counter(outcome_of(entry) for entry in self.results.values() if entry["type"] == "tool")
        begun = sum(begun.header["type"] == "tool" for begun in self.begun.values())
        return {"calls": ended.total() + begun, "failed_calls": ended["failed"], "outcomes": dict(ended)}

    def actors(self, path: str) -> list[Actor]:
        """The agents that a call was made through, from the root down."""
        actors = [Actor(self.start["agent"], self.start["role"], None, self.start["version"])]
        parts = path.split("/")
        for depth in range(2, len(parts)):
            if note := self.notes.get(("/".join(parts[:depth]), "agent")):
                actors.append(Actor(note["agent"], note["role"], actors[-1], note["version"]))
        return actors

    def recorded(self, path: str) -> Fields | None:
        """What the run has on record as asked at this path."""
        begun = self.begun.get(path)
        return self.results.get(path) or (begun.header if begun else None)


def reused_positions(data: Fields) -> Iterator[tuple[int, str | None]]:
    """A reuse record holds `[first, last]` for items in their old places, and `[position, path]` for others."""
    span: list[Any]
    for span in data["items"]:
        if isinstance(span[1], str):
            yield span[0], span[1]
        else:
            yield from ((position, None) for position in range(span[0], span[1] + 1))
