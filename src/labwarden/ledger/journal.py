"""A run as its records tell it. Loading a run and living it both go through `Journal.apply`."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypeVar

from labwarden.errors import StoreError
from labwarden.ledger.index import ENDED
from labwarden.ledger.kinds.parts import Header, is_of, tags_of
from labwarden.ledger.kinds.run import (
    AgentNote,
    AttemptRecord,
    CallCounts,
    CallRecord,
    ClosedRecord,
    ContractRecord,
    DoubtRecord,
    EndingRecord,
    HandleRecord,
    IntentRecord,
    Item,
    Note,
    NoticeRecord,
    ProgressRecord,
    RequestRecord,
    ResultRecord,
    ReuseRecord,
    RunningRecord,
    RunRecord,
    StartRecord,
    StatusRecord,
    TextNote,
)
from labwarden.ledger.outcomes import outcome_of
from labwarden.ledger.records import Record
from labwarden.ledger.store import Store
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain
from labwarden.values.packing import unpack

_NOT_INHERITED = ("cost", "estimate", "streaks", "steps", "attempts", "walltime_s")
_Noted = TypeVar("_Noted", bound=Note)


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

    header: CallRecord
    #: Set from an intent until its outcome is recorded.
    intent: IntentRecord | None = None
    #: The saved handle, in a list of one.
    handle: list[Json] | None = None
    doubt: DoubtRecord | None = None
    attempts: list[AttemptRecord] = field(default_factory=list)
    requests: list[str] = field(default_factory=list)

    def so_far(self, status: str, outcome: str) -> ResultRecord:
        """Stands in for its result. It keeps its header's `kind`, and a request's further fields."""
        header: Json = self.header
        known: ResultRecord = {"kind": "result", **header, "status": status, "error": None, "result": None, "cost": {}}
        return {**known, "attempts": self.attempts, "requests": self.requests, "unfinished": outcome}


class Journal:
    def __init__(self, store: Store, run: str, parent: Journal | None = None) -> None:
        self.store = store
        self.run = run
        self.parent = parent
        self.head: Record[Header] | None = None
        self.start: StartRecord = {"kind": "start"}
        self.status: StatusRecord = {"kind": "status", "status": "running"}
        #: The contract in force: its path, text and digest.
        self.contract: ContractRecord = {"kind": "contract"}
        #: Results and notes in order. Results are delivered in this order; a fork names them by position.
        self.items: list[Item] = []
        self.results: dict[str, ResultRecord] = {}
        self.notes: dict[tuple[str, str], Note] = {}
        self.begun: dict[str, Begun] = {}
        self.progress: dict[str, ProgressRecord] = {}
        #: Slow calls that needed no intent, and were running in the run's latest stretch.
        self.running: dict[str, RunningRecord] = {}
        self.requests: dict[str, RequestRecord] = {}
        self.open_requests: dict[str, RequestRecord] = {}
        self.open_pauses: dict[str, RequestRecord] = {}
        self.closed: dict[str, ClosedRecord] = {}
        self.notices: list[NoticeRecord] = []
        #: Why the run must stop, if it was cancelled or a rule aborted it.
        self.ending: EndingRecord | None = None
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
        start = records[0].data
        parent = start.get("parent") if start["kind"] == "start" else None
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
        return self.start["campaign"]

    @property
    def ended(self) -> bool:
        return self.status["status"] in ENDED

    def unpack(self, packed: Json) -> Json:
        return unpack(packed, self.store.blob)

    def plain(self, packed: Json) -> Json:
        return plain(self.unpack(packed))

    def apply(self, record: Record[RunRecord]) -> RunRecord:
        self.head = record
        data = record.data
        if "consumed" in data:
            self.consumed.update(seq for seq, _ in data["consumed"])
        match data["kind"]:
            case "result":
                return self._result(data)
            case "note":
                self._add(data)
            case "intent" | "attempt" | "handle" | "doubt":
                self._advance(data)
            case "progress":
                self.progress[data["path"]] = data
            case "running":
                self.running[data["path"]] = data
            case "reuse":
                for position, path in reused_positions(data):
                    self.inherit(position, path)
            case "request":
                self._open(data)
            case "closed":
                self.closed[data["request"]] = data
                self.open_requests.pop(data["request"], None)
                self.open_pauses.pop(data["request"], None)
            case "notice":
                self.notices.append(data)
            case "status":
                self.status, self.running = data, {}
            case "start":
                self.start = data
            case "contract":
                self.contract = data
            case "ending":
                self.ending = data
        return data

    def _open(self, request: RequestRecord) -> None:
        self.requests[request["id"]] = self.open_requests[request["id"]] = request
        if request["type"] == "pause":
            self.open_pauses[request["id"]] = request
        if "call" in request:
            asked: RequestRecord = {**request, "type": request["call"]}
            begun = self.begun.setdefault(request["path"], Begun(asked))
            begun.requests.append(request["id"])

    def _advance(self, data: IntentRecord | AttemptRecord | HandleRecord | DoubtRecord) -> None:
        path = data["path"]
        if path in self.results:
            return
        self.running.pop(path, None)
        if path not in self.begun and (data["kind"] == "intent" or data["kind"] == "attempt"):
            self.begun[path] = Begun(data)
        begun = self.begun[path]
        if data["kind"] == "intent":
            begun.header = begun.intent = data
            for key in data.get("steps", ()):
                self.steps[key].add(path)
        elif data["kind"] == "attempt":
            begun.attempts.append(data)
            begun.intent = begun.handle = begun.doubt = None
        elif data["kind"] == "handle":
            begun.handle = data["handle"]
        else:
            begun.doubt = data

    def _result(self, data: ResultRecord) -> ResultRecord:
        begun = self.begun.pop(data["path"], None)
        self.progress.pop(data["path"], None)
        self.running.pop(data["path"], None)
        if begun is not None:
            if "intent" in data and begun.intent:  # it holds the arguments, and the result does not repeat them
                data = {**begun.intent, **data}
            data = {**data, "attempts": begun.attempts, "requests": begun.requests}
        if data.get("executed") and not data.get("rehearsed"):
            self.count_outcome(data)
            if "cost" in data:
                self.last_cost[data["name"]] = data["cost"]
        for key in data.get("steps", ()):
            self.steps[key].add(data["path"])
        self._add(data)
        return data

    def count_outcome(self, result: ResultRecord) -> None:
        self.outcomes[result["name"]].append(is_ok := result["status"] == "ok")
        if not is_ok:
            self.failures[result["name"]] += 1

    def note(self, path: str, kind: type[_Noted]) -> _Noted | None:
        found = self.notes.get((path, tags_of(kind, "type")[0]))
        return found if found and is_of(found, kind, "type") else None

    def notes_of(self, kind: type[_Noted]) -> list[_Noted]:
        """Oldest first."""
        return [note for note in self.notes.values() if is_of(note, kind, "type")]

    def labels(self) -> dict[str, str]:
        """By the path of an agent's call, the last label that it gave itself."""
        texts = self.notes_of(TextNote)
        return {note["path"].rpartition("/")[0]: note["text"] for note in texts if note["type"] == "label"}

    def _add(self, item: Item) -> Item:
        self.items.append(item)
        if item["kind"] == "result":
            self.results[item["path"]] = item
        else:
            self.notes[item["path"], item["type"]] = item
        return item

    def inherit(self, position: int, path: str | None) -> Item:
        """Take over one of the parent's items. Its `chain` and `seq` still say where it was recorded."""
        assert self.parent is not None
        if position >= len(self.parent.items):
            self.parent.refresh()
        item: Json = {name: value for name, value in self.parent.items[position].items() if name not in _NOT_INHERITED}
        item |= {"reused": True, "path": path or item["path"]}
        return self._add(item)

    def counts(self) -> CallCounts:
        """Of tool calls. `outcomes` has those that have ended."""
        ended = Counter(outcome_of(entry) for entry in self.results.values() if entry["type"] == "tool")
        begun = sum(begun.header["type"] == "tool" for begun in self.begun.values())
        return {"calls": ended.total() + begun, "failed_calls": ended["failed"], "outcomes": dict(ended)}

    def actors(self, path: str) -> list[Actor]:
        """The agents that a call was made through, from the root down."""
        actors = [Actor(self.start["agent"], self.start["role"], None, self.start["version"])]
        parts = path.split("/")
        for depth in range(2, len(parts)):
            if note := self.note("/".join(parts[:depth]), AgentNote):
                actors.append(Actor(note["agent"], note["role"], actors[-1], note["version"]))
        return actors

    def calls(self) -> list[CallRecord]:
        """Those that have ended, then those that have begun."""
        return [*self.results.values(), *(begun.header for begun in self.begun.values())]

    def has_returned(self, agent_call: str) -> bool:
        return (agent_call, "return") in self.notes

    def recorded(self, path: str) -> CallRecord | None:
        """What the run has on record as asked at this path."""
        begun = self.begun.get(path)
        return self.results.get(path) or (begun.header if begun else None)


def reused_positions(data: ReuseRecord) -> Iterator[tuple[int, str | None]]:
    """A reuse record holds `[first, last]` for items in their old places, and `[position, path]` for others."""
    for first, last in data["items"]:
        if isinstance(last, str):
            yield first, last
        else:
            yield from ((position, None) for position in range(first, last + 1))
