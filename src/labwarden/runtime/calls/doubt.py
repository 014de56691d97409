"""Calls whose outcome is unknown. Evidence or a person settles them; nothing is repeated on a guess."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import time
from dataclasses import dataclass

from labwarden.define.signature import accepted
from labwarden.define.tools import Done, StillRunning, bare
from labwarden.errors import Error, NotDone
from labwarden.execute.attempt import key_of
from labwarden.execute.outcome import Outcome
from labwarden.execute.work import Work
from labwarden.ledger.kinds.lab import LateRecord
from labwarden.ledger.kinds.run import IntentRecord, OutcomeFields, RequestTerms
from labwarden.ledger.recorder import Recorder
from labwarden.runtime.calls.context import run_hook, save_handle
from labwarden.runtime.calls.delays import Delays
from labwarden.runtime.lifecycle import Lifecycle
from labwarden.runtime.replay.call import ToolCall
from labwarden.runtime.requests import Requests, cite
from labwarden.runtime.waits import Waits
from labwarden.trust.lab_chain import LabChain
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode_loosely
from labwarden.values.packing import Blobs, pack

_PATIENCE = 30  # seconds
_on_a_loop: set[asyncio.Future[Outcome]] = set()


async def see_out_stragglers() -> None:
    """Closing the event loop would cut an async action in half."""
    if ours := [running for running in list(_on_a_loop) if running.get_loop() is asyncio.get_running_loop()]:
        await asyncio.wait(ours, timeout=_PATIENCE)
        await asyncio.sleep(0)  # for their reports


@dataclass
class Doubt:
    recorder: Recorder
    chain: LabChain
    waits: Waits
    lifecycle: Lifecycle
    requests: Requests
    delays: Delays
    #: Whether every earlier owner of the run is known to be dead.
    sole_actor: bool

    def _straggler_lock(self, call: ToolCall) -> str:
        run = self.recorder.journal.run
        return f"{run}-{key_of(run, call.path)[:12]}"

    def watch_straggler(self, call: ToolCall, work: Work, running: asyncio.Future[Outcome]) -> None:
        """The run no longer waits for this work, but its outcome is evidence, so it goes in the lab chain."""
        if (intent := call.intent) is None:
            return
        about: LateRecord = {
            "kind": "late",
            "run": self.recorder.journal.run,
            "path": call.path,
            "intent": intent["seq"],
        }
        store, redact = self.chain.store, self.recorder.redact
        lock = store.lock(self._straggler_lock(call))

        def report(done: asyncio.Future[Outcome] | concurrent.futures.Future[Outcome]) -> None:
            with contextlib.suppress(Error, asyncio.CancelledError):  # unrecorded, the call just stays in doubt
                outcome = done.result()
                blobs: Blobs = {}
                value = pack(redact(encode_loosely(outcome.value)), blobs, lambda digest: False)
                if outcome.returned:
                    about["value"] = [value]
                else:
                    about["error"] = redact(outcome.error)
                store.tell({**about, "charged": work.context.charged}, blobs)
            work.context.permitted = False
            if lock is not None:
                lock.release()

        (work.outside or running).add_done_callback(report)
        work.hold_exit()
        if work.outside is None:
            _on_a_loop.add(running)
            running.add_done_callback(_on_a_loop.discard)

    def _late_outcome(self, call: ToolCall, intent: IntentRecord) -> Outcome | None:
        journal = self.recorder.journal
        for record in self.chain.about(journal.run):
            data = record.data
            if data["kind"] == "late" and (data["path"], data["intent"]) == (call.path, intent["seq"]):
                cost = {**call.estimate, **data["charged"]}
                if "value" in data:
                    value = decode(journal.unpack(data["value"][0]), may_import=True)
                    return Outcome(value, returned=True, cost=cost, fields={"settled_by": "tool", **cite(record)})
                if data["error"]["kind"] == "NotDone":
                    return Outcome(error=data["error"], not_done=True, cost=cost, fields={**cite(record)})
        return None

    async def _reconcile(self, call: ToolCall) -> object:
        hook, delay = call.tool.reconcile, 0.05
        while hook is not None:
            outcome = await run_hook(call, hook, accepted(bare(hook), call.values()), permitted=True)
            answer = outcome.exception or outcome.value
            answer = next((kind() for kind in (NotDone, StillRunning, Done) if answer is kind), answer)
            if not isinstance(answer, StillRunning) or answer.handle is not None or self.lifecycle.stopping:
                return answer
            await asyncio.sleep(delay := min(delay * 2, 10))
        return None

    async def settle(self, call: ToolCall, failure: Outcome | None) -> Outcome | None:
        """`failure` is how the attempt ended, if it was not cut off by a crash. None means "re-attach"."""
        begun = self.recorder.journal.begun[call.path]
        assert begun.intent is not None
        if failure is not None:
            error = self.recorder.redact(failure.error)
            self.recorder.add({"kind": "doubt", "path": call.path, "error": error, "cost": failure.cost or {}})
        elif begun.doubt is not None:
            failure = Outcome(error=begun.doubt["error"], cost=begun.doubt["cost"])
        self.delays.block(call, reads=False)
        if late := self._late_outcome(call, begun.intent):
            return late
        request_id = self.requests.request_id(call.path, "in-doubt", begun.intent["seq"])
        may_be_acting = self.chain.store.may_be_held(self._straggler_lock(call)) or not (failure or self.sole_actor)
        answer = None if self.requests.decision(request_id) else await self._reconcile(call)
        ended = failure or Outcome.interrupted()
        if isinstance(answer, Done):
            return Outcome(answer.value, returned=True, cost=ended.cost, fields={"settled_by": "reconcile"})
        if isinstance(answer, StillRunning) and answer.handle is not None:
            save_handle(call, encode_loosely(answer.handle))
            return None
        if (isinstance(answer, NotDone) and not may_be_acting) or call.tool.idempotent:
            ended.not_done, ended.fields = True, {"settled_by": "reconcile" if answer else "idempotence"}
            if isinstance(answer, NotDone):
                ended.cost = {}
            return ended
        if not call.changes_world:
            return ended
        self.requests.open(call, "in-doubt", request_id, self._question(call, failure, answer, may_be_acting))
        return await self._ask_a_person(call, request_id, begun.intent, ended.cost)

    def _question(self, call: ToolCall, failure: Outcome | None, answer: object, may_be_acting: bool) -> RequestTerms:
        redact = self.recorder.redact
        why = ["the process ended during the call, so it may or may not have happened"]
        if failure is not None and failure.error is not None:
            why = [f"it may or may not have happened: {failure.kind}: {redact(failure.error['message'])}"]
        if may_be_acting:
            why.append("the process that started it may be alive and may yet do it: stop it before you choose retry")
        if call.tool.reconcile is not None:
            why.append(redact(f"reconcile could not settle it (it gave {answer!r:.200})"))
        fields: RequestTerms = {
            "why": why,
            "estimate": call.estimate,
            "value_schema": call.tool.signature.result_schema,
        }
        return {**fields, "approvers": call.policy.rules.approvers, "args_schema": self.recorder.pack(call.tool.schema)}

    async def _ask_a_person(
        self, call: ToolCall, request_id: str, intent: IntentRecord, cost: dict[str, float] | None
    ) -> Outcome:
        while True:
            if late := self._late_outcome(call, intent):  # what the tool itself saw outranks a person's belief
                return late
            if closed := self.requests.take_in(request_id):
                break
            await self.waits.park(call, request_id, ("late", call.path), firmly=True)
        fields: OutcomeFields = {"settled_by": ", ".join(closed["by"])}
        if closed["verdict"] == "done":
            return Outcome(decode(closed["value"][0]), returned=True, cost=cost, fields=fields)
        if closed["verdict"] == "retry":
            while self.chain.store.is_locked(self._straggler_lock(call)):  # never beside the first attempt
                why = f"the first attempt at {call.path} is still running"
                await self.waits.park(call, why=why, until=time.time() + 0.2, is_work=True, firmly=True)
            self.chain.refresh()
            return self._late_outcome(call, intent) or Outcome.failure(
                "NotDone", "a person found that it did not happen", again=True, not_done=True, cost={}, fields=fields
            )
        message = closed.get("reason") or f"{fields['settled_by']} gave it up"
        return Outcome.failure("GivenUp", message, cost=cost, fields=fields)
