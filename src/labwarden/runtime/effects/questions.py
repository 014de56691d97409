"""What an agent puts to people: questions, plans and options."""

from __future__ import annotations

from collections.abc import Coroutine, Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError

from labwarden.define.tools import Option
from labwarden.errors import Refused
from labwarden.ledger.kinds.run import OutcomeFields, RequestTerms
from labwarden.runtime.replay.call import Call, Edit, ToolCall, current_scope
from labwarden.runtime.requests import refusal
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import decode, plain
from labwarden.values.encoding import encode, encode_loosely


def _packed(call: Call, fields: Row) -> Json:
    return {name: call.session.recorder.pack(value) for name, value in fields.items()}


def ask(
    question: str, *, choices: Sequence[object] | None = None, type: Any = None, details: object = None
) -> Coroutine[object, None, Any]:
    """Ask a person, and get their answer. `type` is an annotation, such as `int` or `Kelvin`, that it must fit."""
    adapter: TypeAdapter[object] | None = TypeAdapter(type) if type is not None else None
    asked = {"question": question, "choices": choices and list(choices), "details": details}
    args = encode({name: value for name, value in asked.items() if value is not None})

    async def perform(call: Call) -> OutcomeFields:
        shown: RequestTerms = _packed(call, call.args)
        shown["value_schema"] = adapter and adapter.json_schema()
        closed = await call.session.requests.ask(call, "question", shown)
        if closed["outcome"] != "answered":
            raise refusal(closed, "The question")
        try:
            answer = encode(adapter.validate_python(decode(closed["value"][0]))) if adapter else closed["value"][0]
        except ValidationError as error:
            raise Refused("answer", f"The answer does not fit: {error.errors()[0]['msg']}. Ask again.") from None
        return {**call.session.success(answer), "answered_by": closed["by"]}

    return Call(current_scope("lw.ask"), "question", "ask", args, perform).wait()


def propose(title: str, plan: object, *, details: object = None, approvals: int = 1) -> Coroutine[object, None, Any]:
    """Put a plan (a Pydantic model, dataclass or dict) to people. Gives it back as approved, with their edits.

    Its tool calls still go through the gate. `lab.credential` gives a token for the approved plan.
    """
    adapter = TypeAdapter(plan.__class__)
    fields = adapter.dump_python(plan)

    async def perform(call: Call) -> OutcomeFields:
        session = call.session
        schema = {"properties": {}, **adapter.json_schema()}
        shown = {"question": title, "details": session.redact(encode_loosely(details)), "schema": schema}
        closed = await session.requests.ask(call, "plan", _packed(call, shown) | {"needs": approvals})
        if closed["outcome"] != "approved":
            raise refusal(closed, f"The plan {title!r}")
        changes = decode(closed.get("edit") or {})
        try:
            approved = adapter.validate_python({**decode(call.args, may_import=True), **changes})
        except ValidationError as error:
            raise Refused("arguments", f"The edited plan does not fit: {error.errors()[0]['msg']}.") from None
        result: OutcomeFields = {**session.success(encode(approved)), "approved_by": closed["by"]}
        if changes:
            result["edit"] = {"changes": plain(encode(changes)), "by": closed["by"], "reason": closed.get("reason")}
        return result

    return Call(current_scope("lw.propose"), "plan", "propose", encode(fields), perform).wait()


def choose(first: Option, *others: Option) -> Coroutine[object, None, Any]:
    """Offer a person two or more next steps. The one that they pick runs, and this gives its result."""
    return ToolCall(current_scope("lw.choose"), first.tool, (), {}, (first, *others)).wait()


def edits() -> list[Edit]:
    """The changes that people have made to this agent's calls so far."""
    return list(current_scope("lw.edits").edits)
