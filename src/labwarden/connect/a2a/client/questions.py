"""A provider's question goes to the calling agent if it listens, and otherwise to a person's inbox.

The remote call stays one call throughout. It parks while it waits, so the run can leave memory.
"""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import weakref
from collections.abc import Awaitable, Callable
from typing import TypedDict, TypeVar

from labwarden.connect.a2a import Question
from labwarden.connect.a2a.client.failures import Cancelled, Declined
from labwarden.ledger.kinds.run import OutcomeFields
from labwarden.runtime.calls.context import CallContext
from labwarden.runtime.replay.call import Call, ToolCall
from labwarden.runtime.requests import refusal
from labwarden.runtime.waits import Abandoned, Waiter
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode

T = TypeVar("T")
Answerer = Callable[[Question], object]


class Asked(TypedDict):
    """A `Question`, with the provider's id for it and ours."""

    id: str
    theirs: Json
    text: str
    choices: list[Json] | None
    schema: Row | None
    details: Json


class _Mailbox:
    def __init__(self) -> None:
        self.open: Asked | None = None
        self.answers: dict[str, object] = {}


_mailboxes: weakref.WeakKeyDictionary[Call, _Mailbox] = weakref.WeakKeyDictionary()


async def attend(call: ToolCall, answerer: Answerer) -> object:
    """In the agent: wait for the call, and answer its questions. Both are effects, so they replay."""
    mailbox = _mailboxes[call] = _Mailbox()

    async def hear(hearing: Call) -> OutcomeFields | None:
        with contextlib.suppress(Abandoned):
            while mailbox.open is None or mailbox.open["id"] in mailbox.answers:
                await hearing.session.waits.park(hearing, mailbox)
            return hearing.session.success(encode(mailbox.open))
        return None

    async def record(answering: Call) -> OutcomeFields:
        return answering.session.success(answering.args["answer"])

    waits = [asyncio.ensure_future(call.wait())]
    try:
        while True:
            waits[1:] = [asyncio.ensure_future(Call(call.scope, "remote", "question", {"of": call.path}, hear).wait())]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            if waits[0].done():
                return waits[0].result()
            asked = waits[1].result()
            answer = answerer(Question(asked["text"], asked["choices"], asked["schema"], asked["details"]))
            given = {"of": call.path, "answer": encode(await answer if inspect.isawaitable(answer) else answer)}
            mailbox.answers[asked["id"]] = await Call(call.scope, "remote", "answer", given, record).wait()
            call.session.waits.wake(mailbox)
    finally:
        for wait in waits:
            wait.cancel()


class _Place:
    """Parks in place of the call, whose own way of being interrupted then stays as the pipeline set it."""

    kind = "question"
    abandoned = False
    interrupt: Callable[[], object] | None = None

    def leave(self) -> None:
        self.abandoned = True
        if self.interrupt is not None:
            self.interrupt()


async def _parked(context: CallContext, wait: Callable[[Waiter], Awaitable[T]]) -> T:
    call, place, loop = context.call, _Place(), asyncio.get_running_loop()
    earlier = call.interrupt

    def interrupt() -> None:
        place.leave()
        if earlier is not None:
            earlier()

    def on_timeout() -> None:
        with contextlib.suppress(RuntimeError):
            loop.call_soon_threadsafe(place.leave)

    call.interrupt = interrupt
    context.on_cancel(on_timeout)
    waiting, own = asyncio.ensure_future(wait(place)), asyncio.current_task()
    try:
        while not (await asyncio.wait([waiting], timeout=0.2))[0]:
            if call.session.lifecycle.released and own is not None:  # nobody else stops a world-changing call's task
                own.cancel()
        return waiting.result()
    except Abandoned:
        raise Cancelled("the agent stopped waiting for it") from None
    finally:
        if not waiting.cancel() and not waiting.cancelled():
            waiting.exception()
        if call.interrupt is interrupt:
            call.interrupt = earlier


async def get_answer(context: CallContext, url: str, asked: Asked) -> object:
    """In the tool. After a restart the same question finds the same answer, or the same request."""
    call, session = context.call, context.call.session

    async def from_agent(place: Waiter) -> object:
        mailbox.open = asked
        session.waits.wake(mailbox)
        while asked["id"] not in mailbox.answers:
            await session.waits.park(place, mailbox)
        return mailbox.answers[asked["id"]]

    if call in _mailboxes:
        mailbox = _mailboxes[call]
        if (answer := await _parked(context, from_agent)) is not None:
            return answer
    shown = {"question": asked["text"], "choices": asked["choices"], "details": asked["details"]}
    fields = {**session.recorder.pack(session.redact(encode(shown))), "why": [f"the agent at {url} asks"]}
    request_id = session.requests.request_id(call.path, "question", asked["id"])
    session.requests.open(call, "question", request_id, {**fields, "value_schema": asked["schema"]})
    closed = await _parked(context, lambda place: session.requests.outcome(place, request_id))
    if closed["outcome"] != "answered":
        raise Declined(str(refusal(closed, f"The question from {url}")))
    return decode(closed["value"][0])
