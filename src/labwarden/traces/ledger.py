"""Reads a lab's own runs from its ledger. docs/ledger-format.md specifies the records."""

from __future__ import annotations

import builtins
from collections.abc import Iterator
from functools import cached_property

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import PinRecord
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.reading import runs_of_campaign, start_of
from labwarden.ledger.store import Store
from labwarden.traces.cases import outcome_of_steps
from labwarden.traces.files import as_text, json_or_text
from labwarden.traces.model import RETURN, Kind, Reading, Step, Trace
from labwarden.traces.wording import message_type, without_particulars
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import plain
from labwarden.values.packing import unpack
from labwarden.values.typed import referred

#: Marks of a run that only repeats or serves another, and would count the same work twice.
_DERIVED = ("parent", "undo_of", "recheck_of", "reviews")
_NO_STEPS = ("timer", "clock")


class LedgerReader:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._parents: dict[str, Journal] = {}

    def campaign(self, name: str) -> Reading | None:
        ids = runs_of_campaign(self._store, name)
        own = [run for run in ids if start_of(self._store, run).keys().isdisjoint(_DERIVED)]
        notes = [f"{name}: left out {len(ids) - len(own)} forks, undos and reviews. Name a fork to read it."]
        return Reading([self.trace(run) for run in own], notes if own != ids else []) if ids else None

    def trace(self, run: str) -> Trace:
        journal = self._read(run)
        start, status = journal.start, journal.status
        root = {"path": start["agent"], "agent": start["agent"], "kind": "note"}
        items: list[Mixed] = [{**root, "type": "agent", "args": start["input"]}, *journal.items]
        if status["status"] in ("completed", "failed"):
            items.append({**root, "type": RETURN, "result": status.get("result"), "error": status.get("error")})
        steps = list(self.steps(items))
        for index, step in enumerate(steps):
            step.index = index
        scopes = [{item["path"] for item in items if item["type"] == kind} for kind in ("agent", RETURN)]
        unfinished = frozenset(scopes[0] - scopes[1])
        outcome = None if root["path"] in unfinished else outcome_of_steps(steps)
        tokens = sum(sum(item["usage"].values()) for item in items if "usage" in item)
        stopped = outcome is None and root["path"] not in unfinished
        return Trace(
            run, steps, outcome, start["agent"], self._store.location, "", tokens or None, run, unfinished, stopped
        )

    def _read(self, run: str) -> Journal:
        """Many forks share a parent, which is read once."""
        parent = start_of(self._store, run).get("parent")
        if parent and parent["run"] not in self._parents:
            self._parents[parent["run"]] = self._read(parent["run"])
        return Journal(self._store, run, self._parents[parent["run"]] if parent else None).refresh()

    def steps(self, items: list[Mixed]) -> Iterator[Step]:
        for item in items:
            kind, agent, path = item["type"], item["agent"], item["path"]
            error = _error_kind(item)
            said = item["error"]["message"] if error else ""
            if item["kind"] == "note":
                if kind == "agent":
                    yield Step(0, agent, "invoke", "agent", args=self._value(item, "args"), path=path)
                elif kind == RETURN:
                    yield Step(0, agent, RETURN, "message", said, None, self._value(item), error, f"{path}/{RETURN}")
                elif kind == "reason":
                    yield Step(0, agent, "plan", "message", item["summary"], result=self._value(item), path=path)
            elif kind == "message" or (kind == "model" and not error):
                yield from _message(item, self._value(item))
            elif kind == "model":
                yield Step(0, agent, item["name"], "call", said, error=error, path=path)
            elif kind not in _NO_STEPS:
                shape = self._shape(item) if kind == "tool" else {}
                args, result = (
                    _with_units(self._value(item, name), schema := shape.get(part, {}), schema)
                    for name, part in (("args", "arguments"), ("result", "result"))
                )
                action = f"knob {args['name']}" if item["name"] == "knob" else item["name"]
                yield Step(0, agent, action, "call", said, args, result, error, path)

    def _value(self, item: Mixed, name: str = "result") -> Json:
        return plain(unpack(item.get(name), self._store.blob))

    @cached_property
    def _pins(self) -> list[PinRecord]:
        return self._store.vouched(PinRecord)

    def _shape(self, call: Mixed) -> Mixed:
        """The schemas that the tool was pinned to when it was called."""
        pins = [pin for pin in self._pins if pin["tool"] == call["name"]]
        in_force = [pin for pin in pins if pin["at"] <= call["at"]] or pins[:1]
        return in_force[-1]["shape"] if in_force else {}


def _message(item: Mixed, body: Json) -> Iterator[Step]:
    """A reply that only calls tools is no step, since the calls stand for it."""
    if item["type"] == "model" and isinstance(body, dict) and "tool_calls" in body:
        body = body.get("text")
    if body not in (None, ""):
        data = json_or_text(body)
        text, result = ("", data) if isinstance(data, dict) else (as_text(body), None)
        kind: Kind = "prompt" if item.get("injected") else "message"
        yield Step(0, item["agent"], message_type(text), kind, text, result=result, path=item["path"])


def _error_kind(item: Mixed) -> str | None:
    """A built-in exception says little by its name, so its message tells two kinds of failure apart."""
    error = item.get("error")
    if not error or item.get("status") == "cancelled":
        return None
    kind = str(error.get("cause", error["kind"]))
    if "code" in error:
        return f"{kind}: {error['code']}"
    said = without_particulars(error["message"]) if "cause" not in error and hasattr(builtins, kind) else ""
    return f"{kind}: {said}" if said else kind


def _with_units(value: Json, schema: Row, root: Row) -> Json:
    """Tools get plain numbers in their declared units. A step has them as text, such as "400 eV"."""
    schema = referred(schema, root) | schema
    if type(value) in (int, float) and "unit" in schema:
        return f"{value:.15g} {schema['unit']}"
    for alternative in schema.get("anyOf", ()):
        value = _with_units(value, alternative, root)
    if isinstance(value, dict) and (fields := schema.get("properties")):
        return {name: _with_units(item, fields.get(name, {}), root) for name, item in value.items()}
    return value
