"""The live path of a tool call: verdict, ask, intent, attempt, result. It is written as if it never restarts."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from functools import cached_property

from labwarden.errors import NotDone, Refused
from labwarden.execute.outcome import Outcome
from labwarden.execute.work import Work
from labwarden.ledger.kinds.run import EndedFields, OutcomeFields
from labwarden.ledger.recorder import Recorder
from labwarden.runtime.calls import results, shadow
from labwarden.runtime.calls.alarms import Alarms
from labwarden.runtime.calls.approvals import Approvals, Given, estimate
from labwarden.runtime.calls.context import CallContext
from labwarden.runtime.calls.delays import Delays
from labwarden.runtime.calls.doubt import Doubt
from labwarden.runtime.calls.intents import Intents
from labwarden.runtime.calls.stand_ins import StandIns
from labwarden.runtime.lifecycle import Lifecycle
from labwarden.runtime.permissions import Permissions
from labwarden.runtime.replay.ancestry import done_before
from labwarden.runtime.replay.call import Call, ToolCall
from labwarden.runtime.replay.fork_changes import apply_changes
from labwarden.runtime.waits import Abandoned, Waits
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.budget import Amounts
from labwarden.trust.facts import Facts
from labwarden.trust.verdict import Subject, permit
from labwarden.values.encoding import encode_loosely


@dataclass
class Pipeline:
    recorder: Recorder
    waits: Waits
    lifecycle: Lifecycle
    permissions: Permissions
    approvals: Approvals
    delays: Delays
    alarms: Alarms
    intents: Intents
    doubt: Doubt
    stand_ins: StandIns
    #: Starts work that keeps the run in memory.
    spawn: Callable[[Coroutine[object, None, None]], None]

    async def perform(self, call: ToolCall) -> OutcomeFields:
        """The fields of the call's result. Each attempt before the last is recorded here."""
        while True:
            begun = self.recorder.journal.begun.get(call.path)
            attempts = begun.attempts if begun else ()
            if begun and begun.intent:
                call.restore(begun.intent)
                outcome = await self._recover(call, has_handle=begun.handle is not None and begun.doubt is None)
            elif begun and attempts and (last := attempts[-1]).get("withheld"):
                call.restore(begun.header if "intent" in last else last)
                return await self.alarms.review(call, last)
            else:
                if attempts:
                    await self.waits.sleep_until(call, attempts[-1].get("retry_at", 0))
                await self._pass_gate(call)
                if call.abandoned:
                    raise Abandoned
                call.check_files()
                outcome = await self._attempt(call)
            fields = results.describe(call, outcome, self.recorder)
            # The signal that makes us leave also kills a computation's subprocesses, through no fault of its own.
            is_killed = self.lifecycle.leaving and outcome.exception is not None and not call.changes_world
            if not (outcome.again or is_killed):
                if outcome.error and (pause := results.pause_before_retry(call, outcome, attempts)) is not None:
                    fields["retry_at"] = time.time() + pause
                elif why := self.alarms.after(call, outcome):
                    fields["withheld"] = why
                else:
                    return fields
            self.recorder.add({"kind": "attempt", **self.ended(call, fields, is_last=False)})

    def ended(self, call: Call, fields: OutcomeFields, is_last: bool = True) -> EndedFields:
        """Let go of what the call had taken, and give the fields of its `result`, or else of its `attempt`."""
        journal, intent = self.recorder.journal, call.intent
        about: EndedFields = {"path": call.path, "intent": intent["seq"]} if intent else {**call.header()}
        if "cost" in fields:
            about["campaign"] = journal.campaign
        if isinstance(call, ToolCall):
            if is_last:
                about |= results.consequences(call, fields, journal)
            self.delays.attempt_ended(call, is_last)
            self.intents.attempt_ended(call.path)
        return {**about, **fields}

    # The gate.

    async def _pass_gate(self, call: ToolCall) -> None:
        """On return the call may start, and any intent is durable.

        Any wait sends the call through again from the top, so what it meets last is the current contract.
        """
        if call.invalid is not None:
            raise call.invalid
        apply_changes(call)
        given: list[Given] = []
        if self.delays.steering.may_stop(call):
            await self.delays.at_breakpoint(call)
            await self.approvals.take_up_earlier(call, given)
        while True:
            if call.abandoned:
                raise Abandoned
            if why := self.permissions.halted:
                await self.waits.park(call, "halt", why=why)
                continue
            if call.name == "choose" and call.options:
                await self.approvals.offer_options(call, given)
                continue
            policy, call.basis = call.policy, None
            if policy.earners or (policy.before and "spend" in policy.before.uses):
                self.recorder.commit()  # the facts are read from the index
            subject = self.present(call)
            verdict = permit(subject, Facts(self.recorder.journal.store))
            need, call.alarms = verdict.need, verdict.alarms
            if verdict.alarms:
                self.alarms.sound(call, verdict.alarms)
            if verdict.refusal is not None:
                raise verdict.refusal
            if verdict.alarms and self.permissions.halted:
                continue
            if call.tool not in self.permissions.pinned and await self.delays.for_drift(call):
                continue
            if call.rehearsed:
                if not self.stand_ins.has_one(call):
                    await self.delays.for_stand_in(call)
                    continue
                call.extra |= {"would_need": need.why} if need.approvals else {}
                return
            if need.approvals and call.take_files_as_they_are():
                continue
            if need.approvals and not self.approvals.suffice(call, given, need):
                await self.approvals.ask(call, given, need, policy)
                continue
            if verdict.late_refusal is not None:
                raise verdict.late_refusal
            if await self.delays.for_other_calls(call, policy, verdict.check_in):
                continue
            if self.intents.lets_pass(call, subject) or await self.intents.admit(call, subject):
                return

    def present(self, call: ToolCall) -> Subject:
        """The call as the verdict takes it. Its records will say what it was judged as."""
        tool, policy = call.tool, call.policy
        call.extra["effect"] = policy.effect
        if contract := self.permissions.gate.digest:
            call.extra["contract"] = contract[7:23]
        values = call.values() if policy.bounds or callable(tool.cost) or callable(tool.resource) else {}

        def price() -> Amounts:
            call.estimate = estimate(call, tool, values)
            if policy.effect != "sandboxed":
                try:
                    call.extra["resource"] = tool.resource_for(values)
                except Exception as error:
                    problem = f"its `resource=` raised {error!r}. Mend it."
                    raise Refused("resource", f"{call.name} refused: {problem}") from None
            subject.rehearsed = call.rehearsed = self.stand_ins.rehearses(call, policy)
            return call.estimate

        subject = call.subject(values, price)
        if policy.effect in WORLD_CHANGING and self._done_before:
            ancestors = (self._done_before.get((call.name, mark)) for mark in (call.path, call.inputs_hash, call.asked))
            subject.repeats = next(filter(None, ancestors), None)
        return subject

    @cached_property
    def _done_before(self) -> dict[tuple[str, str], str]:
        return done_before(self.recorder.journal)

    # An attempt.

    async def _recover(self, call: ToolCall, has_handle: bool) -> Outcome:
        """An earlier process committed an intent for this call, and no outcome."""
        if has_handle:
            return await self._attempt(call)
        if call.changes_world or call.tool.reconcile:
            return await self.doubt.settle(call, None) or await self._attempt(call)
        return Outcome.interrupted()  # the work may have been paid for, so the lost attempt is charged its estimate

    async def _attempt(self, call: ToolCall) -> Outcome:
        while True:
            function = self.stand_ins.function_for(call) if call.rehearsed else call.tool.function
            context = CallContext(call, permitted=not call.rehearsed)
            work = Work(context, function, call.values())
            is_shadowed = call.policy.rules.mode == "shadow" and not call.rehearsed
            finish_shadow = shadow.begin(call, self.spawn) if is_shadowed else None
            started = time.perf_counter()
            call.executing = True
            outcome = await (self._see_through(call, work) if context.changes_world else self._stoppable(call, work))
            call.executing = False
            outcome.walltime = time.perf_counter() - started
            outcome.cost = {**call.estimate, **context.charged}
            if context.charged and not call.rehearsed:
                context.tell_of_new_units()
            outcome.not_done |= isinstance(outcome.exception, NotDone)
            if finish_shadow is not None:
                finish_shadow(outcome)
            if outcome.returned or outcome.not_done or not call.is_irreversible:
                return outcome
            if (settled := await self.doubt.settle(call, outcome)) is not None:
                return settled
            await asyncio.sleep(1)  # reconcile found the job, so the tool re-attaches to it

    async def _stoppable(self, call: ToolCall, work: Work) -> Outcome:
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
            if self.lifecycle.released and not call.abandoned:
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

    async def _see_through(self, call: ToolCall, work: Work) -> Outcome:
        """A started world-changing call is never stopped. Until it ends, its resource is blocked."""
        running = work.start(call.tool)

        def abandon() -> None:
            self.delays.block(call, reads=True)
            work.context.cancel()

        call.interrupt = abandon
        if call.abandoned:
            abandon()
        self.lifecycle.acting.add(call.path)
        try:
            if work.outside is None:
                await asyncio.sleep(0)  # a quick action ends in this round of the loop, where `wait` would take three
            if not running.done():
                await asyncio.wait([running], timeout=call.tool.timeout)
        except asyncio.CancelledError:
            self.doubt.watch_straggler(call, work, running)
            raise
        finally:
            call.interrupt = None
            self.lifecycle.acting.discard(call.path)
        if running.done():
            work.context.permitted = False
            return running.result()
        work.context.cancel()
        will_retry = call.tool.retry.times > 0 and call.tool.retry.covers("Timeout", TimeoutError())
        if call.is_irreversible:
            self.doubt.watch_straggler(call, work, running)
        elif call.policy.rules.max_concurrent or will_retry:
            await asyncio.wait([running])  # it still has its place at the tool, and a retry needs its outcome
            work.context.permitted = False
            if will_retry and running.result().returned:
                return running.result()
        else:
            self.delays.block(call, reads=True, name=f"{call.path} (timed out)")
            self.spawn(self._see_out(call, running))
        return _timed_out(call)

    async def _see_out(self, call: ToolCall, running: asyncio.Future[Outcome]) -> None:
        """The agent is told of the time-out, but the work goes on, and so does the block."""
        self.lifecycle.acting.add(call.path)
        late = await running
        self.lifecycle.acting.discard(call.path)
        call.note({"kind": "note", "type": "late", "error": late.error, "result": encode_loosely(late.value)})
        self.delays.unblock(call.extra["resource"], f"{call.path} (timed out)")


def _timed_out(call: ToolCall) -> Outcome:
    message = f"it did not finish within {call.tool.timeout:g} s"
    return Outcome.failure("Timeout", message, exception=TimeoutError(message))
