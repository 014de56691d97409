"""One stretch of a run in memory: replay what is recorded, then go on live until it ends or waits."""

from __future__ import annotations

import asyncio
import contextvars
import itertools
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from labwarden.define.agents import Agent
from labwarden.errors import Refused, ToolFailed, Unencodable
from labwarden.execute.outcome import describe_error
from labwarden.ledger.journal import Journal
from labwarden.ledger.records import Fields
from labwarden.runtime.calls.intents import Dispatcher
from labwarden.runtime.effects.clock import Timer
from labwarden.runtime.permissions import Permissions
from labwarden.runtime.recorder import Observer, Recorder
from labwarden.runtime.replay import divergence
from labwarden.runtime.replay.call import Call, Edit, Scope, ToolCall, active_scope
from labwarden.runtime.replay.fork import Fork
from labwarden.runtime.replay.loop import AgentLoop
from labwarden.runtime.replay.mailboxes import EVERYONE, Mailboxes
from labwarden.runtime.replay.without_code import adopt_orphans
from labwarden.runtime.requests import Requests
from labwarden.runtime.status import conclude, consequences, status_now
from labwarden.runtime.steering import Steering
from labwarden.runtime.waits import Abandoned, Waits
from labwarden.runtime.working_folder import in_folder_of
from labwarden.trust import changes
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.contract import Contract
from labwarden.trust.gate import Policy
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.people import acting_agent
from labwarden.trust.secrets import Redactor
from labwarden.values.canonical import Json, digest_and_size
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode
from labwarden.values.packing import LARGE

TERMINATED = "terminated"  # cancel a run's task with this, and `resume --all` takes the run up again
TICK = 0.1  # seconds between looks at the lab chain
_SLOW_TICKS = 20  # between looks for slow calls


@dataclass
class Setup:
    journal: Journal
    chain: LabChain
    contract: Contract | None
    #: None only to close a cancelled run without its code.
    agent: Agent[..., Any] | None
    #: Stay in memory while people decide, instead of returning as `waiting`.
    wait: bool = False
    #: Hears each record once it is durable, and each report of progress. It must not block or raise.
    observer: Observer | None = None
    #: Has the named agent review a request.
    review: Callable[[str, str], Awaitable[None]] | None = None
    #: Whether every earlier owner of the run is known to be dead.
    sole_actor: bool = True


class Session:
    """Gateways, rehearsals and trials subclass this. They override only members with no leading underscore."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.journal, self.chain, self.store = setup.journal, setup.chain, setup.journal.store
        self.sole_actor = setup.sole_actor
        self.redact = Redactor(self.store.folder)
        self.recorder = Recorder(self.journal, setup.observer)
        self.loop = AgentLoop(self._set_timer, self.journal.start.get("at", time.time()))
        self.loop.on_timer_cancelled = self._cancel_timer
        self.waits = Waits(self.nudge)
        self.requests = Requests(self)
        self.dispatcher = Dispatcher(self)
        self.steering = Steering(self)
        self.warden = Permissions(self, setup.contract)
        self.post = Mailboxes(self)
        self.fork: Fork | None = None
        #: Calls that agents have made and that have no result delivered yet.
        self.pending: dict[str, Call] = {}
        #: Results that are recorded, and are delivered once they are committed.
        self.ready: deque[Fields] = deque()
        #: World-changing calls that are executing.
        self.acting: set[Call] = set()
        self.tasks: set[asyncio.Task[None]] = set()
        self.last_delivered: str | None = None
        self.last_progress = time.time()
        self.root: asyncio.Task[Any] | None = None
        self.diverged: Fields | None = None
        #: Set by `leave`: the status to record once world-changing calls have ended.
        self.leaving: Fields | None = None
        self.leave_by = 0.0
        self.released = False
        self._fresh: list[Call] = []
        self._timers: dict[int, Timer] = {}
        self._agents_seen: set[tuple[str, str]] = set()
        self._stirred = asyncio.Event()
        self._context = contextvars.copy_context()
        self.crash: BaseException | None = None

    @property
    def root_name(self) -> str:
        return str(self.journal.start["agent"])

    @property
    def stopping(self) -> bool:
        return self.leaving is not None or self.journal.ending is not None

    # What agents' code reaches, on the private loop.

    def submit(self, call: Call) -> None:
        recorded = self.journal.recorded(call.path)
        if recorded is not None and not call.matches(recorded):
            now = divergence.show_call(call.name, call.args)
            self.diverged = self.diverged or divergence.divergence(self.journal, recorded, now)
        self.pending[call.path] = call
        if call.path not in self.journal.results:
            self._fresh.append(call)

    def abandon(self, call: Call) -> None:
        if not call.abandoned:
            call.abandoned = True
            if call.interrupt is not None:
                call.interrupt()

    def note(self, fields: Fields, size: int = LARGE + 1) -> None:
        """Record something that no agent waits for. It is committed with whatever comes next."""
        if fields["type"] == "agent":
            self._meet(fields["agent"], fields["version"])
        if (earlier := self.journal.notes.get((fields["path"], fields["type"]))) is not None:
            if earlier.get("inputs_hash") != fields.get("inputs_hash"):
                now = divergence.show_call(fields["agent"], fields["args"])
                self.diverged = self.diverged or divergence.divergence(self.journal, earlier, now)
        elif not (self.diverged or self.released):
            fields = self.redact(fields)
            fields |= {name: self.recorder.pack(fields[name], size) for name in ("args", "result") if name in fields}
            if self.fork is not None and (position := self.fork.same_note(fields)) is not None:
                self.recorder.reuse(position, fields["path"])
            else:
                self.recorder.add({"kind": "note", **fields})

    def _meet(self, agent: str, version: str) -> None:
        if (agent, version) not in self._agents_seen:
            self._agents_seen.add((agent, version))
            self.post.join(EVERYONE, agent)
            changes.note_version(self.chain, "agent", agent, version)

    def outcome_of(self, call: Call, entry: Fields) -> Any:
        """The agent gets the decoded record on the first run too, so that replay cannot differ."""
        if edit := entry.get("edit"):
            call.scope.edits.append(Edit(call.path, entry["name"], **edit))
        if (error := entry.get("error")) is None:
            return decode(self.journal.unpack(entry.get("result")), may_import=True)
        if entry["status"] == "refused":
            raise Refused(error["code"], error["message"])
        raise ToolFailed(error["kind"], error["message"], entry["name"])

    def _set_timer(self, handle: asyncio.TimerHandle, delay: float, is_sleep: bool) -> None:
        timer = self._timers[id(handle)] = Timer(active_scope.get() or self.root_scope, handle, delay, is_sleep)
        self.submit(timer)

    def _cancel_timer(self, handle: asyncio.TimerHandle) -> None:
        if timer := self._timers.pop(id(handle), None):
            self.abandon(timer)

    # What a call's live path reaches, on the host's loop.

    def nudge(self) -> None:
        self._stirred.set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """The run stays in memory while this goes on, unless it parks."""
        self.tasks.add(asyncio.ensure_future(self._guard(work)))

    async def _guard(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.current_task()
        try:
            await work
            self.tasks.discard(task)
            # The last call to finish takes the turn itself, which spares a round of the host's loop.
            if self.busy == 0 and not self.released and self.crash is None:
                self._context.run(self._turn)
        except Exception as error:
            self.crash = self.crash or error
        finally:
            self.tasks.discard(task)
            if self.ready or self.busy == 0 or self.crash is not None or self.diverged:
                self._stirred.set()

    @property
    def busy(self) -> int:
        """How many calls can go on without a person, a deadline or another call."""
        return len(self.tasks) - len(self.waits.parked)

    async def perform(self, call: Call) -> Fields | None:
        """Do a call that has no record to be taken from. Dry runs override this."""
        return await call.perform(call)

    def start(self, call: Call) -> None:
        self.spawn(self._see_to(call))

    async def _see_to(self, call: Call) -> None:
        try:
            begun = self.journal.begun.get(call.path)
            if call.abandoned and not (begun and begun.intent):
                raise Abandoned
            fields = await self.perform(call)
        except Refused as refused:
            error = {"kind": "Refused", "code": refused.code, "message": self.redact(str(refused))}
            fields = {"status": "refused", "error": error}
        except Abandoned:
            fields = {
                "status": "cancelled",
                "error": {"kind": "Cancelled", "message": "it was never started"},
            }
        if fields is None or (isinstance(call, Timer) and call.abandoned):
            del self.pending[call.path]
        elif not self.released:
            self.requests.withdraw(call.path)
            self.ready.append(self.record_outcome(call, "result", fields))

    def success(self, encoded: Json) -> Fields:
        encoded = self.redact(encoded)
        outputs_digest, size = digest_and_size(encoded)
        return {"status": "ok", "result": self.recorder.pack(encoded, size), "outputs_digest": outputs_digest}

    def record_outcome(self, call: Call, kind: str, fields: Fields) -> Fields:
        begun = self.journal.begun.get(call.path)
        about = {"path": call.path, "intent": begun.intent["seq"]} if begun and begun.intent else call.header()
        if "cost" in fields:
            about["campaign"] = self.journal.campaign
        if isinstance(call, ToolCall):
            about |= consequences(call, fields) if kind == "result" else {}
            self.warden.attempt_ended(call, is_last=kind == "result")
            self.dispatcher.attempt_ended(call.path)
        return self.recorder.add({"kind": kind, **about, **fields})

    def make_fork(self, parent: Journal) -> Fork:
        return Fork(self, parent)

    def rehearses(self, call: ToolCall, policy: Policy) -> bool:
        if policy.rules.mode == "dry-run":
            return True
        if self.journal.start.get("mode") != "rehearse" or policy.effect == "sandboxed":
            return False
        if policy.effect in WORLD_CHANGING:
            return True
        # The real world cannot show a change that was only rehearsed, so a read takes its stand-in then.
        rehearsed = (entry for entry in self.journal.results.values() if entry.get("rehearsed"))
        return self.has_stand_in(call) and any(entry.get("resource") == call.extra["resource"] for entry in rehearsed)

    def has_stand_in(self, call: ToolCall) -> bool:
        return call.tool.rehearse is not None

    def stand_in(self, call: ToolCall) -> Callable[..., Any]:
        return getattr(call.tool.rehearse, "function", call.tool.rehearse)  # type: ignore[return-value]

    async def seek_review(self, request_id: str, reviewer: str) -> None:
        if self.setup.review is not None:
            self.recorder.commit()
            await self.setup.review(request_id, reviewer)
            self.steering.listen()

    def end(self, status: str, message: str, **more: Any) -> None:
        """Stop the run for good. No agent hears of it, and no further call starts."""
        if self.journal.ending is None:
            self.recorder.add({"kind": "ending", "status": status, "message": message, **more})
            self.nudge()

    def leave(self, status: str = "running", message: str | None = None, patience: float = 0) -> None:
        """Start nothing more, and leave the run for a later resume.

        World-changing calls are seen to their end; other calls get `patience` seconds to finish.
        """
        self.leave_by = time.time() + patience
        self.leaving = {"status": status, **({"why": [message], "interrupted": True} if message else {})}
        self.nudge()

    # The driver.

    async def drive(self) -> None:
        ticker = asyncio.ensure_future(self._tick())
        try:
            with in_folder_of(self.journal):
                self._begin()
                self.catch_up()
                status = {"status": "diverged", "error": self.diverged} if self.diverged else await self.live()
                conclude(self, status)
        finally:
            ticker.cancel()
            await self._release()

    def _begin(self) -> None:
        if self.journal.head is not None and self.journal.head.seq > 1:
            self.recorder.add({"kind": "status", "status": "running", "heard": -1})  # this fences out an earlier owner
        self.warden.adopt(self.setup.contract)
        self.recorder.commit()
        self.warden.note_contract()
        if self.journal.parent is not None:
            self.fork = self.make_fork(self.journal.parent)
        if (agent := self.setup.agent) is not None:
            self.root_scope = Scope(self, self.root_name, agent.actor())
            self._meet(agent.name, agent.version)
            context = contextvars.copy_context()
            context.run(active_scope.set, self.root_scope)
            context.run(acting_agent.set, agent.name)
            self.root = self.loop.create_task(self._run_root(agent), context=context)

    async def _run_root(self, agent: Agent[..., Any]) -> Fields:
        try:
            given = decode(self.journal.unpack(self.journal.start["input"]), may_import=True)
            result = await agent.function(**agent.signature.convert_units(given) | given)
        except (Exception, SystemExit, asyncio.CancelledError, BaseExceptionGroup) as error:
            return {"status": "failed", "error": self.redact(describe_error(error))}
        try:
            return {**self.success(encode(result)), "status": "completed"}
        except Unencodable as error:
            return {"status": "failed", "error": describe_error(error)}

    def catch_up(self) -> None:
        """Bring the agents to where the record ends."""
        if self.root is None:
            for orphan in adopt_orphans(self):
                self.submit(orphan)
        else:
            divergence.feed(self)

    def spin(self) -> None:
        """A long stretch of bare yields, with no call to wait for, is simply run through."""
        while self.loop.spinning and not self.root_done and all(call.abandoned for call in self.pending.values()):
            self.loop.step()

    @property
    def root_done(self) -> bool:
        return self.root is None or self.root.done()

    def deliver(self, entry: Fields) -> None:
        call = self.pending.pop(entry["path"], None)
        if self.root_done:
            return
        self.last_delivered = entry["path"]
        self.loop.now = max(self.loop.now, entry["at"])
        if call is not None:
            call.deliver(entry)
        else:
            self.post.deliver(entry)
        self.loop.step()

    def _turn(self) -> None:
        """Commit, deliver what was committed, and start the calls that the agents then make."""
        self.dispatcher.commit()
        self.requests.offer_to_grants()
        for _ in range(len(self.ready)):
            entry = self.ready.popleft()
            if entry["type"] != "timer":
                self.last_progress = time.time()
            if self.journal.ending is None:
                self.deliver(entry)
        self.spin()
        self.steering.listen()
        if not self.diverged:
            self._start_calls()
        if not self.ready:
            self.waits.let_next_through()

    async def live(self) -> Fields:
        while True:
            if self.crash is not None:
                raise self.crash
            self._stirred.clear()
            self._turn()
            if self.diverged:
                return {"status": "diverged", "error": self.diverged}
            if not self.ready and (status := self.status_now()) is not None:
                return status
            await self._pause()

    def status_now(self) -> Fields | None:
        """The status to leave memory with, or None to stay."""
        return status_now(self)

    async def _pause(self) -> None:
        try:
            await (asyncio.sleep(0) if self.ready else self._stirred.wait())
        except asyncio.CancelledError as cause:
            if self.leaving is None:
                self.leave(*(() if TERMINATED in cause.args else ("paused", "It was interrupted.")))
                if self.acting:
                    print(
                        f"Waiting for {len(self.acting)} world-changing call(s). Ctrl-C again to leave.",
                        file=sys.stderr,
                    )
                conclude(self, await self.live())
            raise

    def _start_calls(self) -> None:
        starting: list[Call] = []
        while self.fork is not None and self.journal.ending is None:
            fresh, self._fresh = self._fresh, []
            starting += self.fork.offer(fresh)
            if self.root_done or (taken := self.fork.next()) is None:
                starting += self.fork.unclaim()
                break
            if taken[1] is not None:
                self.deliver(taken[1])
            elif taken[0] is not None:
                starting.append(taken[0])
        starting, self._fresh = starting + self._fresh, []
        if self.root_done or self.journal.ending is not None:
            self._wind_down()
        for call in starting:
            self.start(call)

    def _wind_down(self) -> None:
        """Nothing more starts. After a failure, started work may finish, so that a fork need not repeat it."""
        failed = self.journal.ending is None and self.root is not None and "error" in self.root.result()
        for call in list(self.pending.values()):
            begun = self.journal.begun.get(call.path)
            if not (failed and (call.executing or (begun and begun.handle))):
                self.abandon(call)

    async def _tick(self) -> None:
        executing: set[Call] = set()
        for tick in itertools.count(1):
            await asyncio.sleep(TICK)
            if tick % _SLOW_TICKS == 0:
                executing = self._show_slow_calls(executing)
            self.dispatcher.stirred = True
            self._stirred.set()

    def _show_slow_calls(self, earlier: set[Call]) -> set[Call]:
        """A call with no intent has no record until it ends, so people would not see that it runs."""
        executing = {call for call in self.pending.values() if call.executing}
        for call in sorted(executing & earlier, key=lambda call: call.path):
            begun = self.journal.begun.get(call.path)
            if not (begun and begun.intent) and call.path not in self.journal.running:
                self.recorder.add({"kind": "running", **call.header()})
        return executing

    async def _release(self) -> None:
        self.released = True
        self.loop.unload()
        for task in (tasks := list(self.tasks)):
            task.cancel()
        if tasks:
            await asyncio.wait(tasks, timeout=5)
