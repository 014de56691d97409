"""Calls whose outcome is unknown. Evidence or a person settles them; nothing is repeated on a guess."""

from __future__ import annotations

import asyncio
import contextlib
import time
from typing import TYPE_CHECKING, Any

from labwarden.define.signature import accepted
from labwarden.define.tools import Done, StillRunning
from labwarden.errors import Error, NotDone
from labwarden.execute.outcome import Outcome
from labwarden.execute.work import Work, run_hook
from labwarden.ledger.records import Fields
from labwarden.runtime.requests import cite
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode_loosely
from labwarden.values.packing import Blobs, pack

if TYPE_CHECKING:
    from labwarden.runtime.replay.call import ToolCall

_PATIENCE = 30  # seconds
_on_a_loop: set[asyncio.Future[Outcome]] = set()


def _straggler_lock(call: ToolCall) -> str:
    return f"{call.session.journal.run}-{call.key[:12]}"


def watch_straggler(call: ToolCall, work: Work, running: asyncio.Future[Outcome]) -> None:
    """The run no longer waits for this work, but its outcome is evidence, so it goes in the lab chain."""
    session, begun = call.session, call.session.journal.begun.get(call.path)
    if begun is None or begun.intent is None:
        return
    about = {"run": session.journal.run, "path": call.path, "intent": begun.intent["seq"]}
    lock = session.store.lock(_straggler_lock(call))

    def report(done: Any) -> None:
        with contextlib.suppress(Error, asyncio.CancelledError):  # unrecorded, the call just stays in doubt
            outcome: Outcome = done.result()
            blobs: Blobs = {}
            value = pack(session.redact(encode_loosely(outcome.value)), blobs, lambda digest: False)
            found = {"value": [value]} if outcome.returned else {"error": session.redact(outcome.error)}
            session.store.tell({"kind": "late", **about, **found, "charged": work.context.charged}, blobs)
        work.context.permitted = False
        if lock is not None:
            lock.release()

    (work.outside or running).add_done_callback(report)
    work.hold_exit()
    if work.outside is None:
        _on_a_loop.add(running)
        running.add_done_callback(_on_a_loop.discard)


async def see_out_stragglers() -> None:
    """Closing the event loop would cut an async action in half."""
    if ours := [running for running in list(_on_a_loop) if running.get_loop() is asyncio.get_running_loop()]:
        await asyncio.wait(ours, timeout=_PATIENCE)
        await asyncio.sleep(0)  # for their reports


def _late_outcome(call: ToolCall, intent: Fields) -> Outcome | None:
    for record in call.session.chain.about(call.session.journal.run):
        data = record.data
        if record.kind == "late" and (data["path"], data["intent"]) == (call.path, intent["seq"]):
            cost = {**call.estimate, **data["charged"]}
            if "value" in data:
                value = decode(call.session.journal.unpack(data["value"][0]), may_import=True)
                return Outcome(value, returned=True, cost=cost, fields={"settled_by": "tool", **cite(record)})
            if data["error"]["kind"] == "NotDone":
                return Outcome(error=data["error"], not_done=True, cost=cost, fields=cite(record))
    return None


async def _reconcile(call: ToolCall) -> Any:
    hook, delay = call.tool.reconcile, 0.05
    while hook is not None:
        outcome = await run_hook(call, hook, accepted(getattr(hook, "function", hook), call.values()), permitted=True)
        answer: Any = outcome.exception or outcome.value
        answer = answer() if any(answer is bare for bare in (NotDone, StillRunning, Done)) else answer
        if not isinstance(answer, StillRunning) or answer.handle is not None or call.session.stopping:
            return answer
        await asyncio.sleep(delay := min(delay * 2, 10))
    return None


async def settle(call: ToolCall, failure: Outcome | None) -> Outcome | None:
    """`failure` is how the attempt ended, if it was not cut off by a crash. None means "re-attach"."""
    session = call.session
    begun = session.journal.begun[call.path]
    assert begun.intent is not None
    if failure is not None:
        cause = {"error": session.redact(failure.error), "cost": failure.cost}
        session.recorder.add({"kind": "doubt", "path": call.path, **cause})
    elif begun.doubt is not None:
        failure = Outcome(error=begun.doubt["error"], cost=begun.doubt["cost"])
    session.warden.block(call, reads=False)
    if late := _late_outcome(call, begun.intent):
        return late
    request_id = session.requests.request_id(call.path, "in-doubt", begun.intent["seq"])
    may_be_acting = session.store.may_be_held(_straggler_lock(call)) or (failure is None and not session.sole_actor)
    answer = None if session.requests.decision(request_id) else await _reconcile(call)
    if isinstance(answer, Done):
        return Outcome(
            answer.value, returned=True, cost=failure.cost if failure else None, fields={"settled_by": "reconcile"}
        )
    if isinstance(answer, StillRunning) and answer.handle is not None:
        session.dispatcher.save_handle(call, encode_loosely(answer.handle))
        return None
    if (isinstance(answer, NotDone) and not may_be_acting) or call.tool.idempotent:
        ended = failure or Outcome.failure("Interrupted", "the process ended during the call", again=True)
        ended.not_done, ended.fields = True, {"settled_by": "reconcile" if answer else "idempotence"}
        if isinstance(answer, NotDone):
            ended.cost = {}
        return ended
    if not call.changes_world:
        return failure or Outcome.failure("Interrupted", "the process ended during the call", again=True)
    return await _ask_a_person(call, request_id, begun.intent, failure, answer, may_be_acting)


async def _ask_a_person(
    call: ToolCall, request_id: str, intent: Fields, failure: Outcome | None, answer: Any, may_be_acting: bool
) -> Outcome:
    session = call.session
    why = ["the process ended during the call, so it may or may not have happened"]
    if failure is not None and failure.error is not None:
        why = [f"it may or may not have happened: {failure.kind}: {session.redact(failure.error['message'])}"]
    if may_be_acting:
        why.append("the process that started it may be alive and may yet do it: stop it before you choose retry")
    if call.tool.reconcile is not None:
        why.append(session.redact(f"reconcile could not settle it (it gave {answer!r:.200})"))
    fields: Fields = {"why": why, "estimate": call.estimate, "value_schema": call.tool.signature.result_schema}
    fields |= {"approvers": call.policy.rules.approvers, "args_schema": session.recorder.pack(call.tool.schema)}
    session.requests.open(call, "in-doubt", request_id, fields)
    while True:
        if late := _late_outcome(call, intent):  # what the tool itself saw outranks a person's belief
            return late
        if closed := session.requests.take_in(request_id):
            break
        await session.waits.park(call, request_id, ("late", call.path), firmly=True)
    fields = {"settled_by": ", ".join(closed["by"])}
    if closed["verdict"] == "done":
        return Outcome(decode(closed["value"][0]), returned=True, cost=failure.cost if failure else None, fields=fields)
    if closed["verdict"] == "retry":
        while session.store.is_locked(_straggler_lock(call)):  # never beside the first attempt
            why_wait = f"the first attempt at {call.path} is still running"
            await session.waits.park(call, why=why_wait, until=time.time() + 0.2, is_work=True, firmly=True)
        session.chain.refresh()
        return _late_outcome(call, intent) or Outcome.failure(
            "NotDone",
            "a person found that it did not happen",
            again=True,
            not_done=True,
            cost={},
            fields=fields,
        )
    message = closed.get("reason") or f"{fields['settled_by']} gave it up"
    return Outcome.failure("GivenUp", message, cost=failure.cost if failure else None, fields=fields)
