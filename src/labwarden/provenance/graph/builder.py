"""Reads a run's causal graph from its journal."""

from __future__ import annotations

import bisect
import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable
from operator import itemgetter

from labwarden.account.calls import Calls
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.kinds.run import AgentNote, Note, ReasonNote, ResultRecord, ReturnNote
from labwarden.provenance.graph.marks import marks
from labwarden.provenance.graph.model import Edge, Graph, Node
from labwarden.runtime.replay.ancestry import lineage
from labwarden.values.canonical import Json, tagged
from labwarden.values.decoding import plain
from labwarden.values.wording import brief

_FEW = 3  # of more steps than this that gave a value, only the latest is linked


def reason_for(journal: Journal, call: Mixed) -> ReasonNote | None:
    """The `lw.reason` note that came before a call. A request repeats the note instead of naming it."""
    if call["kind"] != "request":
        return journal.note(str(call.get("why")), ReasonNote)
    scope, summary = call["path"].rpartition("/")[0], (call.get("reason") or {}).get("summary")
    notes = (journal.note(f"{scope}/reason#{number}", ReasonNote) for number in itertools.count())
    return next((note for note in itertools.takewhile(bool, notes) if note and note["summary"] == summary), None)


def causal_graph(journal: Journal) -> Graph:
    return _Builder(journal).build()


class _Builder:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._calls = Calls(journal, journal.store.is_locked(journal.run))
        self._root = journal.start["agent"]
        self._nodes: dict[str, Node] = {}
        self._edges: dict[Edge, None] = {}
        self._ancestors = {run.run: run for run in lineage(journal)}
        #: By value, and by each scope around them, the steps that gave it and when.
        self._givers: dict[Hashable, dict[str, list[tuple[float, str]]]] = defaultdict(dict)
        #: For each step, when its value became known, as a place in the order of results.
        self._moments: dict[str, float] = {self._root: 0}
        self._last_reason: dict[str, str] = {}
        #: By scope, the messages that it has received since its last call.
        self._mail: dict[str, list[str]] = defaultdict(list)
        self._steps: dict[str, list[str]] = defaultdict(list)
        self._made_at = {
            (run.run, entry["seq"]): entry["path"]
            for run in lineage(journal.parent)
            for entry in run.items
            if not entry.get("reused")
        }

    def build(self) -> Graph:
        journal = self._journal
        given = journal.unpack(journal.start["input"])
        self._add(self._root, "agent", f"started with {brief(plain(given))}", agent=self._root, args=plain(given))
        self._give(self._root, dict(marks(given)), [self._root])
        self._link_files(self._root, given, produced=True)
        for item in journal.items:
            self._call(item) if item["kind"] == "result" else self._note(item)
        for entry in self._calls.unfinished:
            self._call({**entry, "status": "unfinished"})
        return Graph(journal.run, self._nodes, [edge for edge in self._edges if edge.source in self._nodes])

    def _add(self, node_id: str, kind: str, text: str, /, **details: object) -> None:
        self._nodes.setdefault(node_id, Node(node_id, kind, text, details))

    def _link(self, source: str | None, target: str, relation: str) -> None:
        if source is not None and source != target:
            self._edges[Edge(source, target, relation)] = None

    def _give(self, path: str, found: Iterable[Hashable], scopes: Iterable[str]) -> None:
        giving, around = (self._moments[path], path), list(scopes)
        for mark in found:
            for scope in around:
                bisect.insort(self._givers[mark].setdefault(scope, []), giving)

    def _infer(self, path: str, value: Json, moment: float) -> None:
        """A value is taken to come from the steps in the nearest scope that had given it by then."""
        scopes, found = list(_enclosing(path.rpartition("/")[0])), {path}
        for mark, where in marks(value):
            for givings in filter(None, map(self._givers.get(mark, {}).get, scopes)):
                if count := bisect.bisect_right(givings, moment, key=itemgetter(0)):
                    for _, giver in givings[0 if count <= _FEW else count - 1 : count]:
                        if giver not in found:
                            found.add(giver)
                            self._edges[Edge(giver, path, "value", inferred=True, field=where or None)] = None
                    break

    def _start(self, item: ResultRecord | AgentNote, args: Json) -> float:
        """Link a step to who made it, what woke that agent, and what it was given. Gives the moment it began."""
        path, scope = item["path"], item["path"].rpartition("/")[0]
        if not item.get("injected"):
            self._link(scope, path, "called")
        moment = float(len(self._moments))
        # A result that a fork took from another path names steps of the parent, not of this run.
        if self._made_at.get((item["chain"], item["seq"]), path) == path:
            if reason := reason_for(self._journal, item):
                self._link(reason["path"], path, "explains")
            if (after := item.get("after")) is None or after in self._moments:
                moment = self._moments[after] if after else 0
                self._link(after, path, "woke")
        for message in self._mail.pop(scope, ()):
            self._link(message, path, "received")
        self._link_files(path, args, produced=False)
        self._infer(path, args, moment)
        return moment

    def _link_files(self, path: str, value: Json, produced: bool) -> None:
        found = [(f"file:{file['digest']}", "file", file["path"]) for file in tagged(value, "file")]
        found += [(f"source:{source['uri']}", "source", source["uri"]) for source in tagged(value, "source")]
        for node_id, kind, text in found:
            if produced and node_id not in self._nodes:
                self._link(path, node_id, "produced")
            elif not produced:
                self._link(node_id, path, "used")
            self._add(node_id, kind, text)

    def _call(self, entry: ResultRecord) -> None:
        journal, path, kind = self._journal, entry["path"], entry["type"]
        args = {} if kind == "model" else journal.unpack(entry["args"])  # a whole conversation, at every turn
        result, error = journal.unpack(entry.get("result")), entry.get("error")
        outcome, its_marks = self._calls.outcome(entry), self._calls.marks(entry)
        gave = brief(plain(result)) if entry["status"] == "ok" else outcome
        listed = ", ".join(f"{key}={brief(value, 40)}" for key, value in plain(args).items() if value is not None)
        text = f"{entry['name']}({listed}) -> {gave}" + (f": {error['message']}" if error else "")
        details = {"agent": entry["agent"], "name": entry["name"], "status": entry["status"], "outcome": outcome}
        self._add(path, kind, text, **details, **dict.fromkeys(its_marks, True))
        self._start(entry, {} if kind == "knob" else args)
        self._link(entry.get("retrieved_by"), path, "cited")
        self._link_files(path, result, produced=True)
        self._moments[path] = len(self._moments)
        self._give(path, dict(marks(result)), _enclosing(path.rpartition("/")[0]))
        self._steps[path.rpartition("/")[0]].append(path)
        self._decisions(entry)

    def _decisions(self, entry: ResultRecord) -> None:
        run, path = self._ancestors[entry["chain"]], entry["path"]
        for request_id in entry.get("requests", ()):
            closed = run.closed.get(request_id, {"kind": "closed", "outcome": "open"})
            by, reason = closed.get("by", []), closed.get("reason")
            text = f"{run.requests[request_id]['type']} {closed['outcome']}" + (f" by {', '.join(by)}" if by else "")
            text += f" with the edit {brief(plain(closed['edit']))}" if closed.get("edit") else ""
            text += (f" in run {run.run}" if run is not self._journal else "") + (f": {reason}" if reason else "")
            self._add(f"request:{request_id}", "decision", text, outcome=closed["outcome"], by=by, reason=reason)
            self._link(f"request:{request_id}", path, "decided")
        if "set_by" in entry:
            node_id, text = f"turn:{entry['consumed'][0][0]}", f"turned by {entry['set_by']}: {entry['reason']}"
            self._add(node_id, "decision", text, outcome="turned", by=[entry["set_by"]], reason=entry["reason"])
            self._link(node_id, path, "decided")

    def _note(self, note: Note) -> None:
        path, scope = note["path"], note["path"].rpartition("/")[0]
        match note["type"]:
            case "agent":
                args = self._journal.unpack(note["args"])
                self._add(path, "agent", f"started with {brief(plain(args))}", agent=note["agent"])
                self._moments[path] = self._start(note, args)
                self._give(path, dict(marks(args)), [path])
            case "label" if scope in self._nodes:
                self._nodes[scope].details["label"] = self._calls.label(scope)
            case "received":
                self._mail[scope].append(note["message"])
            case "return":
                self._returned(note)
            case "reason":
                self._last_reason[scope] = path
                retrieved = plain(note["retrieved"])
                self._add(path, "reason", note["summary"], retrieved=retrieved, scores=plain(note["scores"]))
                for name in (name for name in retrieved if isinstance(name, str)):
                    node_id = name if name in self._nodes else f"source:{name}"
                    self._add(node_id, "source", name)
                    self._link(node_id, path, "cited")

    def _returned(self, note: ReturnNote) -> None:
        """What a sub-agent worked out itself is a step of its own. What it only handed on keeps its origin."""
        path, result = note["path"], self._journal.unpack(note.get("result"))
        node_id, steps = f"{path}/return", [path, *self._steps[path]]
        if new := {mark for mark, _ in marks(result) if path not in self._givers.get(mark, ())}:
            self._add(node_id, "agent", f"returned {brief(plain(result))}", agent=note["agent"])
            for step in steps:
                self._link(step, node_id, "returned")
            self._link(self._last_reason.get(path), node_id, "explains")
            self._steps[path.rpartition("/")[0]].append(node_id)
            self._moments[node_id] = max(self._moments[step] for step in steps)
            self._give(node_id, new, _enclosing(path))


def _enclosing(scope: str) -> Iterable[str]:
    while scope:
        yield scope
        scope = scope.rpartition("/")[0]
