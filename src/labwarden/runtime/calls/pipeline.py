"""The path of a live tool call: gate, intent, execute, check, result."""

from __future__ import annotations

import asyncio
import time
from typing import TYPE_CHECKING

from labwarden.errors import NotDone, Refused
from labwarden.execute.outcome import Outcome
from labwarden.execute.work import Work, judge
from labwarden.ledger.records import Fields
from labwarden.runtime.calls import alarms, clearance, doubt, shadow
from labwarden.runtime.calls.context import CallContext
from labwarden.runtime.requests import refusal
from labwarden.runtime.waits import Abandoned
from labwarden.values.canonical import tagged
from labwarden.values.decoding import decode

if TYPE_CHECKING:
    from labwarden.runtime.replay.call import ToolCall

_NEVER_RETRIED = ("Unencodable", "GivenUp", "Cancelled")
_OUTCOME = (
    "status",
    "result",
    "error",
    "outputs_digest",
    "files",
    "sources",
    "executed",
    "rehearsed",
    "walltime_s",
)


async def perform(call: ToolCall) -> Fields:
    session = call.session
    while True:
        begun = session.journal.begun.get(call.path)
        last = begun.attempts[-1] if begun and begun.attempts else {}
        if begun and begun.intent:
            call.restore(begun.intent)
            outcome = await _recover(call, has_handle=begun.handle is not None and begun.doubt is None)
        elif begun and last.get("withheld"):
            call.restore(begun.header if "intent" in last else last)
            return await _review(call, last)
        else:
            await session.waits.sleep_until(call, last.get("retry_at", 0))
            await clearance.clear(call)
            if call.abandoned:
                raise Abandoned
            _check_files(call)
            outcome = await _attempt(call)
        fields = _describe(call, judge(call, outcome))
        failures = sum("retry_at" in attempt for attempt in begun.attempts) if begun else 0
        # The signal that makes us leave also kills a computation's subprocesses, through no fault of its own.
        if outcome.again or (session.leaving and outcome.exception is not None and not call.changes_world):
            session.record_outcome(call, "attempt", fields)
        elif _may_retry(call, outcome, failures):
            retry_at = time.time() + call.tool.retry.wait(failures, outcome.exception)
            session.record_outcome(call, "attempt", {**fields, "retry_at": retry_at})
        elif why := alarms.after(call, outcome):
            session.record_outcome(call, "attempt", {**fields, "withheld": why})
        else:
            return fields


def _check_files(call: ToolCall) -> None:
    """The record and any approval name a file by its content, so the tool must get that content."""
    for file in map(decode, tagged(call.args, "file")):
        if (state := file.state()) != "intact":
            problem = f"{file} is {state} since the agent passed it. Fork the run to use the file as it is now."
            raise Refused("file", f"{call.name} refused: {problem}")


def _describe(call: ToolCall, outcome: Outcome) -> Fields:
    status = "ok" if outcome.error is None else "cancelled" if outcome.kind == "Cancelled" else "failed"
    fields = {"status": status, **outcome.fields, "executed": True, "walltime_s": round(outcome.walltime, 6)}
    if outcome.error is not None:
        fields["error"] = call.session.redact(outcome.error)
    if outcome.not_done:
        fields["not_done"] = True
    if call.rehearsed:
        fields["rehearsed"] = True
    elif cost := call.estimate if outcome.cost is None else outcome.cost:
        fields["cost"] = cost
    return fields


def _may_retry(call: ToolCall, outcome: Outcome, failures: int) -> bool:
    retry = call.tool.retry
    if outcome.kind is None or outcome.kind in _NEVER_RETRIED or failures >= retry.times or call.abandoned:
        return False
    if call.changes_world and call.extra["effect"] == "irreversible" and not outcome.not_done:
        return False
    return retry.covers(outcome.kind, outcome.exception)


async def _recover(call: ToolCall, has_handle: bool) -> Outcome:
    """An earlier process committed an intent for this call, and no outcome."""
    if has_handle:
        return await _attempt(call)
    if call.changes_world or call.tool.reconcile:
        return await doubt.settle(call, None) or await _attempt(call)
    # The work may have been paid for, so the lost attempt is charged its estimate.
    return Outcome.failure("Interrupted", "the process ended during the call", again=True)


async def _attempt(call: ToolCall) -> Outcome:
    session = call.session
    while True:
        function = session.stand_in(call) if call.rehearsed else call.tool.function
        context = CallContext(call, permitted=not call.rehearsed)
        work = Work(context, function, call.values())
        finish_shadow = shadow.begin(call) if call.policy.rules.mode == "shadow" and not call.rehearsed else None
        started = time.perf_counter()
        call.executing = True
        outcome = await (_see_through(call, work) if call.changes_world else _run_stoppable(call, work))
        call.executing = False
        outcome.walltime = time.perf_counter() - started
        outcome.cost = {**call.estimate, **context.charged}
        if context.charged and not call.rehearsed:
            session.warden.note_charges(call, context.charged)
        outcome.not_done = outcome.not_done or isinstance(outcome.exception, NotDone)
        if finish_shadow is not None:
            finish_shadow(outcome)
        is_irreversible = call.changes_world and call.extra["effect"] == "irreversible"
        if outcome.returned or outcome.not_done or not is_irreversible:
            return outcome
        if (settled := await doubt.settle(call, outcome)) is not None:
            return settled
        await asyncio.sleep(1)  # reconcile found the job, so the tool re-attaches to it


def _timed_out(call: ToolCall) -> Outcome:
    message = f"it did not finish within {call.tool.timeout:g} s"
    return Outcome.failure("Timeout", message, exception=TimeoutError(message))


async def _run_stoppable(call: ToolCall, work: Work) -> Outcome:
    """Reads and computations stop when nobody waits for them. A thread can only be told, and left."""
    tool, task = call.tool, asyncio.current_task()
    assert task is not None
    if call.abandoned:
        work.context.cancel()  # a job from before a restart: the tool re-attaches only to stop it
    else:
        call.interrupt = task.cancel
    is_inline = tool.is_async and not tool.executor and not call.rehearsed
    try:
        if is_inline and tool.timeout is None:
            return await work.inline()
        async with asyncio.timeout(tool.timeout):
            return await (work.inline() if is_inline else work.start(None if call.rehearsed else tool))
    except TimeoutError:
        outcome = _timed_out(call)
    except asyncio.CancelledError:
        if call.session.loop.unloading and not call.abandoned:
            raise  # the process is leaving; a job goes on, and is re-attached later
        task.uncancel()
        outcome = Outcome.failure("Cancelled", "the agent stopped waiting for it")
    finally:
        call.interrupt = None
        work.context.permitted = False
    work.context.cancel()
    if work.outside is not None and (work.is_job or call.policy.rules.max_concurrent):
        await asyncio.wrap_future(work.outside)  # it still has its place at the tool, and may yet charge
    return outcome


async def _see_through(call: ToolCall, work: Work) -> Outcome:
    """A started world-changing call is never stopped. Until it ends, its resource is blocked."""
    session = call.session
    running = work.start(call.tool)

    def abandon() -> None:
        session.warden.block(call, reads=True)
        work.context.cancel()

    call.interrupt = abandon
    if call.abandoned:
        abandon()
    session.acting.add(call)
    try:
        await asyncio.wait([running], timeout=call.tool.timeout)
    except asyncio.CancelledError:
        doubt.watch_straggler(call, work, running)
        raise
    finally:
        call.interrupt = None
        session.acting.discard(call)
    if running.done():
        work.context.permitted = False
        return running.result()
    work.context.cancel()
    will_retry = call.tool.retry.times > 0 and call.tool.retry.covers("Timeout", TimeoutError())
    if call.extra["effect"] == "irreversible":
        doubt.watch_straggler(call, work, running)
    elif call.policy.rules.max_concurrent or will_retry:
        await asyncio.wait([running])  # it still has its place at the tool, and a retry needs its outcome
        work.context.permitted = False
        if will_retry and running.result().returned:
            return running.result()
    else:
        session.warden.block_until(call, running)
    return _timed_out(call)


async def _review(call: ToolCall, attempt: Fields) -> Fields:
    """A rule wants a person to see this result before the agent does."""
    fields = {name: attempt[name] for name in _OUTCOME if name in attempt}
    shown = {
        "why": attempt["withheld"],
        "details": {"result": attempt.get("result"), "error": attempt.get("error")},
    }
    try:
        closed = await call.session.requests.ask(call, "review", shown)
    except Abandoned:
        return fields
    if closed["outcome"] == "approved":
        return fields
    refused = refusal(closed, f"The result of {call.name}")
    return {
        **fields,
        "status": "refused",
        "error": {"kind": "Refused", "code": refused.code, "message": str(refused)},
    }
