"""A run's conversation in order, or an imported trace's. Only the turns that are asked for are read from the store."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cached_property

from labwarden.account.calls import Calls
from labwarden.account.wording import said
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.outcomes import error_text, outcome_of
from labwarden.runtime.models.recorded import latest_turn, prompts_of
from labwarden.traces.model import Step, Trace
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode_loosely
from labwarden.values.wording import exact

_SPOKEN = ("agent", "return", "reason", "message", "model", "tool", "question", "plan")


@dataclass
class Part:
    #: Such as message, instructions, prompt, reply, arguments or result.
    role: str
    value: Json
    #: Where another value goes among a fork's edits, as in ["results", PATH]. None if it cannot be edited.
    edit: list[str] | None = None

    @cached_property
    def text(self) -> str:
        if self.role in ("arguments", "input") and isinstance(self.value, dict):
            return "  ".join(f"{name}={exact(value)}" for name, value in self.value.items())
        return said(self.value)


@dataclass
class Turn:
    #: Counts from 1.
    number: int
    #: message, model, tool, question, plan, reason, or the `agent` and `return` of an agent's call.
    kind: str
    sender: str
    to: str | None
    path: str | None
    parts: list[Part] = field(default_factory=list)
    outcome: str = "ok"
    marks: list[str] = field(default_factory=list)
    error: str | None = None
    #: Other turns, by how they are related: "reply to", "reply", "after" or "led to".
    links: dict[str, list[int]] = field(default_factory=dict)
    #: In a trace, the source's own index.
    step: int | None = None


@dataclass
class Transcript:
    turns: list[Turn]
    #: Of the whole conversation, which `turns` may be a stretch of.
    total: int

    def to_json(self) -> Row:
        return asdict(self)


def _stretch(total: int, skip: int, limit: int | None) -> range:
    return range(total)[skip:][: None if limit is None else max(limit, 0)]


def _scope(entry: Mixed) -> str:
    return str(entry["path"].rpartition("/")[0])


class Conversation:
    def __init__(self, calls: Calls) -> None:
        self._calls, self._journal = calls, (journal := calls.journal)
        root = {"kind": "note", "path": journal.start["agent"], "agent": journal.start["agent"]}
        ending = [{**journal.status, **root, "type": "return"}] * journal.ended
        self._entries: list[Mixed] = []
        self._links = defaultdict[int, dict[str, list[int]]](dict)
        #: By the call of an agent, then by sender, the messages that it has received and not answered.
        self._unanswered = defaultdict[str, dict[str, list[int]]](dict)
        self._answered: set[tuple[str, str]] = set()
        self._last_heard: dict[str, int] = {}
        #: By path, the place of its turn.
        self.places: dict[str, int] = {}
        for entry in ({**root, "type": "agent", "args": journal.start["input"]}, *journal.items, *calls.unfinished):
            self._add(entry)
        for entry in ending:
            self._add(entry)

    def _add(self, entry: Mixed) -> None:
        kind, place = entry["type"], len(self._entries)
        if kind == "received" and (heard := self.places.get(entry["message"])) is not None:
            self._hear(_scope(entry), heard)
        if kind not in _SPOKEN:
            return
        self._entries.append(entry)
        if (first := self.places.setdefault(entry["path"], place)) != place and kind == "return":
            self._link(first, place, "reply", "reply to")
        elif kind == "message" and not entry.get("injected"):
            self._answer(_scope(entry), place)

    def _link(self, earlier: int, later: int, forward: str, back: str) -> None:
        self._links[earlier].setdefault(forward, []).append(later + 1)
        self._links[later].setdefault(back, []).append(earlier + 1)

    def _hear(self, scope: str, place: int) -> None:
        sender = self._entries[place]["agent"]
        if (scope, sender) in self._answered:  # one reply may have served several messages
            self._answered.remove((scope, sender))
            self._unanswered[scope].pop(sender, None)
        self._unanswered[scope].setdefault(sender, []).append(place)
        self._last_heard[scope] = place

    def _address(self, entry: Mixed) -> tuple[str | None, str | None]:
        args = entry["args"] if entry["args"].keys() & {"to", "group"} else self._journal.unpack(entry["args"])
        return args.get("to"), args.get("group")

    def _answer(self, scope: str, place: int) -> None:
        """A message replies to the oldest unanswered one from its recipient. Else it follows the last one received."""
        (to, group), last = self._address(self._entries[place]), self._last_heard.pop(scope, None)
        if waiting := self._unanswered[scope].get(to or ""):
            self._answered.add((scope, to or ""))
            self._link(asked := waiting.pop(0), place, "reply", "reply to")
            # What it learned by asking another agent meanwhile went into this reply, and awaits none of its own.
            is_later = last is not None and self._links[last].get("reply to", [0])[0] > asked + 1
            if is_later and (consulted := self._entries[last or 0]["agent"]) != to:
                self._unanswered[scope].pop(consulted, None)
        elif last is not None:
            is_reply = group is not None and group == self._address(self._entries[last])[1]
            self._link(last, place, *(("reply", "reply to") if is_reply else ("led to", "after")))

    def read(self, skip: int = 0, limit: int | None = None) -> Transcript:
        told: dict[str, str] = {}
        turns = [self._turn(place, told) for place in _stretch(len(self._entries), skip, limit)]
        return Transcript(turns, len(self._entries))

    def _value(self, entry: Mixed, name: str) -> Json:
        return self._journal.plain(entry.get(name))

    def _turn(self, place: int, told: dict[str, str]) -> Turn:
        entry = self._entries[place]
        kind, path, scope = entry["type"], entry["path"], _scope(entry)
        turn = Turn(place + 1, kind, entry["agent"], entry.get("name"), path, links=self._links.get(place, {}))
        turn.error, result = error_text(entry.get("error")), ["results", path]
        caller = self._journal.actors(path)[-1].name if scope else f"person:{self._journal.start['by']}"
        if kind == "agent":
            turn.sender, turn.to = caller, entry["agent"]
            turn.parts = (
                [Part("input", given, None if scope else ["input"])] if (given := self._value(entry, "args")) else []
            )
        elif kind == "return":
            turn.to, turn.outcome = caller, outcome_of(entry).replace("completed", "ok")
            if is_edited := path in self._journal.start.get("results", ()):
                turn.marks, entry = ["edited"], {"result": self._journal.start["results"][path]}
            if is_edited or entry.get("result") is not None:
                turn.parts = [Part("result", self._value(entry, "result"), result if scope else None)]
        elif kind == "reason":
            turn.outcome, turn.parts = "note", [Part("reason", entry["summary"])]
        else:
            turn.outcome, turn.marks = self._calls.outcome(entry), self._calls.marks(entry)
            turn.parts = list(self._model_parts(entry, told) if kind == "model" else self._parts(entry))
            if kind == "message":
                to, group = self._address(entry)
                turn.to = to or ("everyone" if group == "*" else f"group {group}")
            elif kind != "tool":
                turn.to = turn.to if kind == "model" else "a person"
        return turn

    def _parts(self, entry: Mixed) -> Iterator[Part]:
        kind, args, edit = entry["type"], self._value(entry, "args"), ["results", entry["path"]]
        has_result = entry.get("status") == "ok" or entry.get("result") is not None
        if kind == "message":
            body = self._value(entry, "result") if has_result else args["body"]
            yield from [Part("as sent", args["body"])] if args.get("body", body) != body else ()
            yield Part("message", body, edit)
            return
        if args:
            yield (
                Part("question", args["question"])
                if kind == "question" and "question" in args
                else Part("arguments", args)
            )
        if has_result:
            yield Part("result" if kind == "tool" else "answer", self._value(entry, "result"), edit)

    def _model_parts(self, entry: Mixed, told: dict[str, str]) -> Iterator[Part]:
        """Instructions show where they first apply. A tool's result is in that tool's own turn."""
        request, agent = latest_turn(self._journal, entry), entry["agent"]
        forked = self._journal.start.get("models", {})
        is_overruled = any("instructions" in forked.get(who, ()) for who in ("*", entry["name"], agent))
        system = [said(one["content"]) for one in request["messages"] if one["role"] == "system" and not is_overruled]
        instructions = "\n\n".join(filter(None, [*system, request.get("instructions")]))
        if instructions and told.get(agent) != instructions:
            told[agent] = instructions
            yield Part("instructions", instructions, ["prompt", agent])
        prompts = prompts_of(request)
        for prompt in prompts:
            is_editable = prompt is prompts[-1] and isinstance(prompt, str)
            yield Part("prompt", prompt, ["prompt", entry["path"]] if is_editable else None)
        if entry.get("status") == "ok" or entry.get("partial"):
            role, name = ("unfinished reply", "partial") if "partial" in entry else ("reply", "result")
            yield Part(role, self._value(entry, name), ["results", entry["path"]])


def of_trace(trace: Trace, skip: int = 0, limit: int | None = None) -> Transcript:
    """A tool's answer is a step of its own in some formats, and is then shown with its call."""
    steps = list(trace.steps)
    called = {step.action for step in steps if step.kind == "call" and step.result is not None}
    steps = [step for step in steps if not (step.kind == "observation" and step.action in called)]
    turns = [_trace_turn(steps, place) for place in _stretch(len(steps), skip, limit)]
    return Transcript(turns, len(steps))


def _trace_turn(steps: list[Step], place: int) -> Turn:
    step, kind = steps[place], {"call": "tool", "agent": "agent"}.get(steps[place].kind, "message")
    is_repeated = place and (steps[place - 1].index, steps[place - 1].content) == (step.index, step.content)
    given = {
        "message": None if is_repeated else step.content or None,
        "arguments": step.args or None,
        "result": step.result,
    }
    parts = [Part(role, plain(encode_loosely(value))) for role, value in given.items() if value is not None]
    to, outcome = step.action if kind == "tool" else None, "failed" if step.error else "ok"
    return Turn(place + 1, kind, step.agent, to, step.path, parts, outcome, error=step.error, step=step.index)
