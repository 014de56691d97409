"""Decides which of a parent's results a fork may take over, and in what order."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from labwarden.errors import Refused
from labwarden.ledger.records import Fields
from labwarden.runtime.journal import Journal
from labwarden.runtime.scope import Call
from labwarden.runtime.tool_call import ToolCall
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.values.canonical import digest, tagged
from labwarden.values.decoding import decode

if TYPE_CHECKING:
    from labwarden.runtime.session import Session

_VOLATILE = ("format", "chain", "seq", "prev", "key", "at", "kind", "after", "reused")


def changed_world(entry: Fields) -> bool:
    return entry.get("effect") in WORLD_CHANGING and bool(entry.get("executed") or entry.get("origin"))


def _identity(entry: Fields) -> str:
    return str(entry.get("origin") or f"{entry['chain']}:{entry['seq']}")


def _asked(entry: Fields) -> tuple[str, str]:
    return entry["path"].rpartition("/")[2].rpartition("#")[0], str(entry.get("asked", entry["inputs_hash"]))


class _History:
    """By resource, the ordered world-changing calls so far, as one number."""

    def __init__(self) -> None:
        self.of: defaultdict[str, int] = defaultdict(int)
        self.rehearsed: set[str] = set()

    def add(self, entry: Fields) -> None:
        if changed_world(entry):
            self.of[entry["resource"]] = hash((self.of[entry["resource"]], _identity(entry)))
            if entry.get("rehearsed"):
                self.rehearsed.add(entry["resource"])


class Fork:
    """The edits are in the fork's `start` record: `results` by path, `set`, `failed`, `knobs` and `fresh`."""

    def __init__(self, session: Session, parent: Journal) -> None:
        self._session, self._journal, self._parent = session, session.journal, parent
        start = self._journal.start
        self._edits: dict[str, Any] = start.get("results", {})
        self._set: dict[str, dict[str, Any]] = start.get("set", {})
        self._at_path: dict[str, int] = {}
        self._alike: defaultdict[tuple[str, str], deque[int]] = defaultdict(deque)
        self._notes: dict[tuple[str, str], int] = {}
        self._needs: dict[int, int] = {}
        self._messages: deque[int] = deque()
        self._index(start["parent"]["items"])
        taken = {(item["chain"], item["seq"]) for item in self._journal.items if item.get("reused")}
        self._taken = (
            {n for n, item in enumerate(parent.items) if (item["chain"], item["seq"]) in taken} if taken else set()
        )
        self._line: list[tuple[int, int, Call]] = []
        self._arrivals = itertools.count()
        self.history = _History()
        self._folded = 0
        #: By resource, new world-changing calls that have no result yet.
        self._changing: defaultdict[str, set[str]] = defaultdict(set)
        #: Nothing has run yet, so the parent's timers need not be waited out again.
        self._in_step = not any(not item.get("reused") and item.get("executed") for item in self._journal.items)
        #: By path, why a call could not be reused.
        self.misses: dict[str, str] = {}

    def _index(self, count: int) -> None:
        history = _History()
        for position, item in enumerate(self._parent.items[:count]):
            if item["kind"] == "note":
                self._notes[item["path"], item["type"]] = position
            elif item.get("injected"):
                self._messages.append(position)
            else:
                self._at_path[item["path"]] = position
                if not item.get("edited") and item["type"] in ("tool", "model", "question"):
                    self._alike[_asked(item)].append(position)
                if "resource" in item:
                    self._needs[position] = history.of[item["resource"]]
                    history.add(item)

    def same_note(self, fields: Fields) -> int | None:
        position = self._notes.get((fields["path"], fields["type"]))
        if position is None or fields["type"] == "deadline":
            return None
        item = self._parent.items[position]
        ours, theirs = ({k: v for k, v in side.items() if k not in _VOLATILE} for side in (fields, item))
        return position if repr(ours) == repr(theirs) else None  # 1 == 1.0 == True

    def override(self, call: ToolCall) -> None:
        if not call.overridden and (changes := self._set.get(call.name)):
            call.overridden = True
            call.change(decode(changes))

    def repeats(self, call: ToolCall) -> str | None:
        """The ancestor that really called this tool at this path or with these arguments, if any did."""
        journal: Journal | None = self._parent
        while journal is not None:
            for entry in journal.results.values():
                if changed_world(entry) and not entry.get("rehearsed") and entry["name"] == call.name:
                    hashes = {entry["inputs_hash"], entry.get("asked")}
                    if entry["path"] == call.path or hashes & {call.inputs_hash, call.asked}:
                        return str(entry["chain"])
            journal = journal.parent
        return None

    def offer(self, calls: Iterable[Call]) -> list[Call]:
        """Claim a parent's result for each call that has one: by path first. Returns the other calls."""
        unplaced = [call for call in calls if not self._claim(call, self._at_path.get(call.path))]
        rest = []
        for call in unplaced:
            alike = self._alike.get(
                (call.name if not getattr(call, "options", None) else "choose", call.asked), deque()
            )
            while alike and alike[0] in self._taken:
                alike.popleft()
            if not any(self._claim(call, position) for position in alike):
                rest.append(self._miss(call))
        return rest

    def _claim(self, call: Call, position: int | None) -> bool:
        if call.path in self._journal.begun or call.abandoned:
            return False
        if call.path in self._edits:
            heapq.heappush(self._line, (-1 if position is None else position, next(self._arrivals), call))
            return True
        if position is None or position in self._taken:
            return False
        if why := self._objection(call, self._parent.items[position]):
            self.misses.setdefault(call.path, why)
            return False
        self.misses.pop(call.path, None)
        self._taken.add(position)
        heapq.heappush(self._line, (position, next(self._arrivals), call))
        return True

    def _miss(self, call: Call) -> Call:
        self.misses.setdefault(call.path, "the parent made no such call")
        if isinstance(call, ToolCall):
            self._in_step = False
            if call.policy.effect in WORLD_CHANGING and call.invalid is None and not call.options:
                try:
                    self._changing[call.tool.resource_for(call.values())].add(call.path)
                except Exception:  # the gate will refuse it
                    return call
        return call

    def _objection(self, call: Call, entry: Fields) -> str | None:
        start = self._journal.start
        if call.asked != entry.get("asked", entry["inputs_hash"]) or call.kind != entry["type"]:
            return "its inputs changed"
        if entry["status"] in ("refused", "cancelled") or call.kind in start.get("fresh", ()):
            return "it is asked for afresh" if entry["status"] == "ok" else f"the parent's call was {entry['status']}"
        if call.kind == "knob" and (call.args["name"] in self._session.steering.knobs or call.name == "turn_knob"):
            return "the knob is set in this fork"
        if call.kind == "citation":
            return "citations are checked again"
        return self._tool_objection(call, entry) if isinstance(call, ToolCall) else None

    def _tool_objection(self, call: ToolCall, entry: Fields) -> str | None:
        start, succeeded = self._journal.start, entry["status"] == "ok"
        tool = next((option.tool for option, _ in call.options if option.tool.name == entry["name"]), call.tool)
        if start.get("failed") and not succeeded:
            return "it failed in the parent"
        if entry.get("rehearsed") and start.get("mode") == "live":
            return "the parent only rehearsed it"
        if not start.get("failed") and not entry.get("edited"):
            if tool.version != entry["version"]:
                return "the tool's version changed"
            recorded = self._parent.unpack(entry["args"]) if tool.name in start.get("newly_set", ()) else None
            if recorded is not None and digest({**recorded, **self._set[tool.name]}) != entry["inputs_hash"]:
                return "--set changes its arguments"
        if entry.get("files"):
            for file in map(decode, tagged(self._parent.unpack(entry["result"]), "file")):
                if (state := file.state()) != "intact":
                    return f"its output {file} is {state}"
        gate = self._session.warden.gate
        if gate.digest and entry.get("contract") != gate.digest[7:23]:
            try:
                self._session.warden.policy(tool, call.scope.actor).check(decode(self._parent.unpack(entry["args"])))
            except Refused:
                return "the contract now refuses it"
        return None

    def catch_up(self) -> None:
        for item in self._journal.items[self._folded :]:
            if "resource" in item:
                self.history.add(item)
                self._changing[item["resource"]].discard(item["path"])
        self._folded = len(self._journal.items)

    def next(self) -> tuple[Call | None, Fields | None] | None:
        """The claimed call that came first in the parent, with its result, or with None if it must run."""
        upcoming = self._line[0][0] if self._line else len(self._parent.items)
        while self._messages and self._messages[0] < upcoming:
            position = self._messages.popleft()
            entry = self._parent.items[position]
            if entry["path"] in self._edits and entry["path"] not in self._journal.results:
                return None, self._session.recorder.add("result", entry_edited(entry, self._edited(entry["path"])))
            if entry["path"] not in self._journal.results:
                return None, self._session.recorder.reuse(position, entry["path"])
        if not self._line:
            return None
        position, _, call = heapq.heappop(self._line)
        if call.abandoned:
            return call, None
        if call.path in self._edits:
            return call, self._edit(call, position)
        if why := self._world_objection(call, position):
            self.misses[call.path] = why
            self._taken.discard(position)
            return self._miss(call), None
        return call, self._session.recorder.reuse(position, call.path)

    def unclaim(self) -> list[Call]:
        """The calls still in line when the agent has returned."""
        line, self._line = self._line, []
        return [call for _, _, call in line]

    def _world_objection(self, call: Call, position: int) -> str | None:
        entry = self._parent.items[position]
        if call.kind == "timer" and not self._in_step:
            return "new calls have run, so its time must really pass"
        if "resource" not in entry:
            return None
        self.catch_up()
        resource = entry["resource"]
        claimed = (
            Counter(
                self._parent.items[n].get("resource")
                for n, _, _ in self._line
                if n >= 0 and changed_world(self._parent.items[n])
            )
            if entry.get("during")
            else Counter[str]()
        )
        if (
            self.history.of[resource] != self._needs[position]
            or self._changing[resource]
            or claimed[resource] < entry.get("during", 0)
        ):
            return f"the world-changing calls on {resource or 'the shared resource'} differ from the parent's"
        return None

    def _edited(self, path: str) -> Fields:
        return {**self._session.success(self._journal.unpack(self._edits[path])), "edited": True}

    def _edit(self, call: Call, position: int) -> Fields:
        """An edit changes what the agent is told. What the parent did to the world still happened."""
        fields = {**call.header(), **self._edited(call.path)}
        entry = self._parent.items[position] if position >= 0 else {}
        fields |= {name: entry[name] for name in ("effect", "resource") if name in entry}
        if changed_world(entry):
            fields |= {"origin": _identity(entry), **({"rehearsed": True} if entry.get("rehearsed") else {})}
        return self._session.recorder.add("result", fields)


def entry_edited(entry: Fields, edit: Fields) -> Fields:
    return {name: value for name, value in entry.items() if name not in (*_VOLATILE, "consumed")} | edit
