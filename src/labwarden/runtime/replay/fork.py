"""Hands a fork its parent's results: each at most once, in the parent's order, and with the fork's edits."""

from __future__ import annotations

import contextlib
import heapq
import itertools
from collections import defaultdict, deque
from collections.abc import Iterable
from functools import cached_property, partial

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import Mixed, only
from labwarden.ledger.kinds.run import EndedFields, Note, OutcomeFields, ResultRecord
from labwarden.ledger.recorder import Recorder
from labwarden.runtime.replay.ancestry import changed_world, identity
from labwarden.runtime.replay.call import Call, ToolCall
from labwarden.runtime.replay.matching import asked_in
from labwarden.runtime.replay.reuse_rules import Reuse, ReuseRules
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.values.canonical import Json

_VOLATILE = frozenset(("format", "chain", "seq", "prev", "key", "at", "kind", "after", "reused", "consumed"))
_MOVABLE = ("tool", "model", "question")


def _lasting(record: Mixed) -> Json:
    return {name: value for name, value in record.items() if name not in _VOLATILE}


def _name_in(path: str) -> str:
    return path.rpartition("/")[2].rpartition("#")[0]


class _History(defaultdict[str, int]):
    """By resource, the ordered world-changing calls so far, as one number."""

    def __init__(self) -> None:
        super().__init__(int)

    def add(self, entry: ResultRecord) -> None:
        if changed_world(entry):
            self[entry["resource"]] = hash((self[entry["resource"]], identity(entry)))


class Fork:
    """The edits are in the fork's `start` record, which `debug.edits` writes."""

    def __init__(self, recorder: Recorder, parent: Journal, rules: ReuseRules, reuse: Reuse | None) -> None:
        self._recorder, self._journal, self._parent = recorder, recorder.journal, parent
        self._objection = partial(reuse.objection, usual=rules) if reuse else rules.objection
        start = self._journal.start
        self._edits: dict[str, Json] = start.get("results", {})
        self._items = parent.items[: start["parent"]["items"]]
        #: The results among them, by position.
        self._results = {n: item for n, item in enumerate(self._items) if item["kind"] == "result"}
        self._at_path: dict[str, int] = {}
        self._notes: dict[tuple[str, str], int] = {}
        #: By position, the history of its resource that a result was recorded after.
        self._needs: dict[int, int] = {}
        self._messages: deque[int] = deque()
        self._index()
        reused = {(item["chain"], item["seq"]) for item in self._journal.items if item.get("reused")}
        #: Positions of the parent's items that a call has claimed.
        self.taken = {n for n, item in enumerate(self._items) if reused and (item["chain"], item["seq"]) in reused}
        self._line: list[tuple[int, int, Call]] = []
        self._arrivals = itertools.count()
        self._history = _History()
        self._folded = 0
        #: By path, the resource of each new world-changing call that has no result yet.
        self._changing: dict[str, str] = {}
        #: Nothing has run yet, so the parent's timers need not be waited out again.
        self._in_step = not any(
            not item.get("reused") and item.get("executed") for item in self._journal.results.values()
        )
        #: By path, why a call could not be reused.
        self.misses: dict[str, str] = {}

    def _index(self) -> None:
        history = _History()
        for position, item in enumerate(self._items):
            if item["kind"] == "note":
                self._notes[item["path"], item["type"]] = position
            elif "injected" in item:
                self._messages.append(position)
            else:
                self._at_path[item["path"]] = position
                if "resource" in item:
                    self._needs[position] = history[item["resource"]]
                    history.add(item)

    @cached_property
    def _alike(self) -> dict[tuple[str, str], deque[int]]:
        """By name and inputs, the results that a call may take from another path."""
        alike: dict[tuple[str, str], deque[int]] = {}
        for position in self._at_path.values():
            item = self._results[position]
            if item["type"] in _MOVABLE and not item.get("edited"):
                key = _name_in(item["path"]), asked_in(item)
                alike.setdefault(key, deque()).append(position)
        return alike

    def same_note(self, fields: Note) -> int | None:
        position = self._notes.get((fields["path"], fields["type"]))
        if position is None or fields["type"] == "deadline":
            return None
        is_same = repr(_lasting(fields)) == repr(_lasting(self._items[position]))  # since 1 == 1.0 == True
        return position if is_same else None

    def offer(self, calls: Iterable[Call]) -> list[Call]:
        """Claim a parent's result for each call that has one: by path first. Returns the other calls."""
        unplaced = [call for call in calls if not self._claim(call, self._at_path.get(call.path))]
        return [self._miss(call) for call in unplaced if not self._claim_moved(call)]

    def _claim_moved(self, call: Call) -> bool:
        alike = self._alike.get((_name_in(call.path), call.asked), deque())
        while alike and alike[0] in self.taken:
            alike.popleft()
        return any(self._claim(call, position) for position in alike)

    def _claim(self, call: Call, position: int | None) -> bool:
        if call.path in self._journal.begun or call.abandoned:
            return False
        if call.path not in self._edits:
            if position is None or position in self.taken:
                return False
            entry = self._results[position]
            if call.asked != asked_in(entry) or call.kind != entry["type"]:
                self.misses[call.path] = "its inputs changed"
                return False
            if why := self._objection(call, entry):
                self.misses[call.path] = why
                return False
            self.taken.add(position)
        self.misses.pop(call.path, None)
        heapq.heappush(self._line, (-1 if position is None else position, next(self._arrivals), call))
        return True

    def _miss(self, call: Call) -> Call:
        unfinished = call.path in self._parent.begun
        self.misses.setdefault(call.path, f"the parent {'did not finish it' if unfinished else 'made no such call'}")
        if isinstance(call, ToolCall):
            self._in_step = False
            if call.invalid is None and not call.options and call.policy.effect in WORLD_CHANGING:
                with contextlib.suppress(Exception):  # the gate will refuse it
                    self._changing[call.path] = call.tool.resource_for(call.values())
        return call

    def next(self) -> tuple[Call | None, ResultRecord | None] | None:
        """The claimed call that came first in the parent, with its result, or with None if it must run."""
        upcoming = self._line[0][0] if self._line else len(self._items)
        while self._messages and self._messages[0] < upcoming:
            if (message := self._persons_message(self._messages.popleft())) is not None:
                return None, message
        if not self._line:
            return None
        position, _, call = heapq.heappop(self._line)
        if call.abandoned:
            return call, None
        if call.path in self._edits:
            return call, self._edit(call, self._results.get(position))
        if why := self._world_objection(call, position):
            self.misses[call.path] = why
            self.taken.discard(position)
            return self._miss(call), None
        return call, self._reuse(position, call.path)

    def unclaim(self) -> list[Call]:
        """The calls still in line when the agent has returned."""
        line, self._line = self._line, []
        return [call for _, _, call in line]

    def _persons_message(self, position: int) -> ResultRecord | None:
        entry = self._results[position]
        if entry["path"] in self._journal.results:
            return None
        if entry["path"] in self._edits:
            lasting: EndedFields = _lasting(entry)
            return self._recorder.add({"kind": "result", **lasting, **self._edited(entry["path"])})
        return self._reuse(position, entry["path"])

    def _reuse(self, position: int, path: str) -> ResultRecord:
        self._recorder.reuse(position, path)
        return self._journal.results[path]

    def _world_objection(self, call: Call, position: int) -> str | None:
        entry = self._results[position]
        if call.kind == "timer" and not self._in_step:
            return "new calls have run, so its time must really pass"
        if entry["status"] == "cancelled":
            return "the parent's call was cancelled"
        if position not in self._needs:
            return None
        for item in self._journal.items[self._folded :]:
            if item["kind"] == "result":
                self._history.add(item)
                self._changing.pop(item["path"], None)
        self._folded = len(self._journal.items)
        resource = entry["resource"]
        if (
            self._history[resource] != self._needs[position]
            or resource in self._changing.values()
            or ("during" in entry and self._claimed_changes(resource) < entry["during"])
        ):
            return f"the world-changing calls on {resource or 'the shared resource'} differ from the parent's"
        return None

    def _claimed_changes(self, resource: str) -> int:
        """A reading taken while the resource was being changed needs those changes under way here too."""
        claimed = (self._results[position] for position, _, _ in self._line if position >= 0)
        return sum(changed_world(entry) and entry["resource"] == resource for entry in claimed)

    def _edited(self, path: str) -> OutcomeFields:
        return {**self._recorder.success(self._journal.unpack(self._edits[path])), "edited": True}

    def _edit(self, call: Call, entry: ResultRecord | None) -> ResultRecord:
        """An edit changes what the agent is told. What the parent did to the world still happened."""
        fields: ResultRecord = {"kind": "result", **call.header(), **self._edited(call.path)}
        fields |= only(entry or {}, ("effect", "resource", "contract"))
        if entry and changed_world(entry):
            fields["origin"] = identity(entry)
            fields |= only(entry, ["rehearsed"])
        return self._recorder.add(fields)
