"""What an agent can do besides calling tools and agents: ask, explain, cite, and read time and chance."""

from __future__ import annotations

import asyncio
import datetime
import random as random_module
import time
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from labwarden.errors import Refused
from labwarden.ledger.journal import Journal
from labwarden.ledger.records import Fields
from labwarden.runtime.desk import refusal
from labwarden.runtime.scope import Call, Edit, Scope, current_scope
from labwarden.runtime.tool_call import Option, ToolCall
from labwarden.trust.contract_file import read_narrowing
from labwarden.values.canonical import tagged
from labwarden.values.decoding import decode, plain
from labwarden.values.encoding import encode, encode_loosely
from labwarden.values.files import Source


def _packed(call: Call, fields: Fields) -> Fields:
    return {name: call.session.recorder.pack(value) for name, value in fields.items()}


def ask(
    question: str, *, choices: Sequence[Any] | None = None, type: Any = None, details: Any = None
) -> Coroutine[Any, Any, Any]:
    """Ask a person, and get their answer. `type` is an annotation, such as `int` or `Kelvin`, that it must fit."""
    adapter = TypeAdapter(type) if type is not None else None
    asked = {"question": question, "choices": choices and list(choices), "details": details}
    args = encode({name: value for name, value in asked.items() if value is not None})

    async def perform(call: Call) -> Fields:
        shown = {**_packed(call, call.args), "value_schema": adapter and adapter.json_schema()}
        closed = await call.session.desk.ask(call, "question", shown)
        if closed["outcome"] != "answered":
            raise refusal(closed, "The question")
        try:
            answer = encode(adapter.validate_python(decode(closed["value"][0]))) if adapter else closed["value"][0]
        except ValidationError as error:
            raise Refused("answer", f"The answer does not fit: {error.errors()[0]['msg']}. Ask again.") from None
        return {**call.session.success(answer), "answered_by": closed["by"]}

    return Call(current_scope("lw.ask"), "question", "ask", args, perform).wait()


def propose(title: str, plan: Any, *, details: Any = None, approvals: int = 1) -> Coroutine[Any, Any, Any]:
    """Put a plan (a Pydantic model, dataclass or dict) to people. Gives it back as approved, with their edits.

    Its tool calls still go through the gate. `lab.credential` gives a token for the approved plan.
    """
    adapter = TypeAdapter(plan.__class__)
    fields = adapter.dump_python(plan)

    async def perform(call: Call) -> Fields:
        session = call.session
        schema = {"properties": {}, **adapter.json_schema()}
        shown = {"question": title, "details": session.redact(encode_loosely(details)), "schema": schema}
        closed = await session.desk.ask(call, "plan", {**_packed(call, shown), "needs": approvals})
        if closed["outcome"] != "approved":
            raise refusal(closed, f"The plan {title!r}")
        changes = decode(closed.get("edit") or {})
        try:
            approved = adapter.validate_python({**decode(call.args, may_import=True), **changes})
        except ValidationError as error:
            raise Refused("arguments", f"The edited plan does not fit: {error.errors()[0]['msg']}.") from None
        edit = {"changes": plain(encode(changes)), "by": closed["by"], "reason": closed.get("reason")}
        return {
            **session.success(encode(approved)),
            "approved_by": closed["by"],
            **({"edit": edit} if changes else {}),
        }

    return Call(current_scope("lw.propose"), "plan", "propose", encode(fields), perform).wait()


def choose(first: Option, *others: Option) -> Coroutine[Any, Any, Any]:
    """Offer a person two or more next steps. The one that they pick runs, and this gives its result."""
    return ToolCall(current_scope("lw.choose"), first.tool, (), {}, (first, *others)).wait()


def edits() -> list[Edit]:
    """The changes that people have made to this agent's calls so far."""
    return list(current_scope("lw.edits").edits)


def _retrieved(journal: Journal, uri: str) -> list[Fields]:
    return [
        entry
        for entry in journal.results.values()
        if entry["status"] == "ok" and any(source["uri"] == uri for source in entry.get("sources", ()))
    ]


def reason(
    summary: str, *, retrieved: Iterable[Any] = (), scores: Mapping[str, float] | None = None, **more: Any
) -> None:
    """Record why the agent does what it does next: a summary of the decision, not a chain of thought."""
    scope = current_scope("lw.reason")
    named = [item.uri if isinstance(item, Source) else item for item in retrieved]
    fields = {
        "summary": str(summary),
        "retrieved": encode_loosely(named),
        "scores": encode_loosely(dict(scores or {})),
    }
    scope.reason = scope.note("reason", fields | ({"result": encode_loosely(more)} if more else {}))


def cite(source: Source | str, quote: str | None = None) -> Coroutine[Any, Any, Source]:
    """Gives the source if this run really retrieved it, with this quote in it. Otherwise raises `Refused`."""
    uri = source.uri if isinstance(source, Source) else source

    async def perform(call: Call) -> Fields:
        journal, wanted = call.session.journal, " ".join((quote or "").split())
        entries = _retrieved(journal, uri)
        for entry in reversed(entries):
            for found in tagged(journal.unpack(entry["result"]), "source"):
                is_same = found["uri"] == uri and (isinstance(source, str) or found["text"] == source.text)
                if is_same and wanted in " ".join(found["text"].split()):
                    return {**call.session.success(found), "retrieved_by": entry["path"]}
        problem = "does not hold that text" if entries else "was not retrieved in this run"
        raise Refused("citation", f"The citation is refused: {uri} {problem}. Cite only what a tool returned.")

    return Call(current_scope("lw.cite"), "citation", "cite", {"uri": uri, "quote": quote}, perform).wait()


def label(text: object) -> None:
    """Name this call of the agent for people, as in `lw.label("Ni3Al")`."""
    scope = current_scope("lw.label")
    scope.label = scope.session.redact(str(text))
    scope.note("label", {"text": scope.label})


def checkpoint(name: str) -> None:
    """Name this point of the run, for `labwarden undo RUN --to NAME`."""
    current_scope("lw.checkpoint").note("checkpoint", {"text": str(name)})


def narrow(rules: Mapping[str, Any]) -> None:
    """Hold the rest of the run to further rules: `budget`, `max_effect`, and bounds under `tools`."""
    scope = current_scope("lw.narrow")
    narrowing = read_narrowing(rules)
    scope.note("narrow", {"result": encode(narrowing.model_dump(mode="json", exclude_defaults=True))})
    scope.session.warden.narrow(narrowing)


def random() -> random_module.Random:
    """A generator that gives the same numbers on replay. It comes from the run's seed and the call's path."""
    scope = current_scope("lw.random")
    return random_module.Random(f"{scope.session.journal.start['seed']}/{scope.next_path('random')}")


def now() -> Coroutine[Any, Any, datetime.datetime]:
    """The time in UTC, recorded so that replay sees the same."""

    async def perform(call: Call) -> Fields:
        return call.session.success(encode(datetime.datetime.now(datetime.UTC)))

    return Call(current_scope("lw.now"), "clock", "now", {}, perform).wait()


class Timer(Call):
    """A sleep or a time-out. Its deadline is stored, so a restart neither loses nor lengthens it."""

    def __init__(self, scope: Scope, handle: asyncio.TimerHandle, delay: float, is_sleep: bool) -> None:
        super().__init__(scope, "timer", "sleep" if is_sleep else "timeout", {"seconds": float(delay)}, Timer._wait)
        self.handle = handle

    def matches(self, recorded: Fields) -> bool:
        return True  # a deadline that was stored stands, whatever the code asks for now

    def deliver(self, entry: Fields) -> None:
        self.session.loop.fire(self.handle)

    async def _wait(self) -> Fields:
        session = self.session
        about = {"path": self.path, "type": "deadline", "agent": self.scope.actor.name}
        session.note({**about, "until": time.time() + self.args["seconds"]})
        deadline = session.journal.notes[self.path, "deadline"]["until"]
        await session.waits.sleep_until(self, deadline, is_work=self.name == "sleep")
        await session.waits.take_turn(self, deadline, is_timer=True)
        return {"status": "ok"}
