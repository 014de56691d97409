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
from functools import partial

from labwarden.define.agents import Agent
from labwarden.define.caller import active_scope
from labwarden.errors import Refused, Unencodable
from labwarden.execute.outcome import describe_error
from labwarden.ledger.index import ENDED
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import ErrorFields
from labwarden.ledger.kinds.run import Ending, Note, OutcomeFields, ResultRecord, StatusFields
from labwarden.ledger.recorder import Observer, Recorder
from labwarden.runtime.calls.alarms import Alarms
from labwarden.runtime.calls.approvals import Approvals, Review
from labwarden.runtime.calls.delays import Delays
from labwarden.runtime.calls.doubt import Doubt
from labwarden.runtime.calls.intents import Intents
from labwarden.runtime.calls.pipeline import Pipeline
from labwarden.runtime.calls.stand_ins import OwnStandIns
from labwarden.runtime.effects.clock import Timer, Timers
from labwarden.runtime.lifecycle import Lifecycle
from labwarden.runtime.permissions import Permissions
from labwarden.runtime.replay.call import Call, Scope, ToolCall
from labwarden.runtime.replay.divergence import divergence, missing_call, show_call
from labwarden.runtime.replay.fork import Fork
from labwarden.runtime.replay.loop import AgentLoop
from labwarden.runtime.replay.mailboxes import EVERYONE, Mailboxes
from labwarden.runtime.replay.reuse_rules import ReuseRules
from labwarden.runtime.replay.without_code import calls_to_settle
from labwarden.runtime.requests import Requests, refused
from labwarden.runtime.status import Status
from labwarden.runtime.steering import Steering
from labwarden.runtime.undo import owes_undo
from labwarden.runtime.variant import LIVE, Perform, Variant
from labwarden.runtime.waits import Abandoned, Waits
from labwarden.runtime.working_folder import in_folder_of
from labwarden.trust import changes
from labwarden.trust.contract import Contract
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.people import acting_agent
from labwarden.trust.secrets import Redactor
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
    agent: Agent[..., object] | None
    #: Stay in memory while people decide, instead of returning as `waiting`.
    wait: bool = False
    #: Hears each record once it is durable, and each report of progress. It must not block or raise.
    observer: Observer | None = None
    review: Review | None = None
    #: Whether every earlier owner of the run is known to be dead.
    sole_actor: bool = True


class Session:
    """Joins the parts of a run and drives them. It has no subclasses: what differs is given as a `Variant`."""

    def __init__(self, setup: Setup, variant: Variant = LIVE) -> None:
        self.setup, self.variant = setup, variant
        journal, chain = self.journal, self.chain = setup.journal, setup.chain
        self.store = journal.store
        self.root_scope = Scope(
            self, journal.start["agent"], setup.agent.actor() if setup.agent else journal.actors("")[0]
        )
        self.loop = AgentLoop(Timers(self.root_scope), journal.start.get("at", time.time()))
        self.mailboxes = Mailboxes(journal)
        self.fork: Fork | None = None
        #: Calls that agents have made and that have no result delivered yet.
        self.pending: dict[str, Call] = {}
        self.last_delivered: str | None = None
        self.diverged: ErrorFields | None = None
        self._root: asyncio.Task[StatusFields] | None = None
        self._fresh: list[Call] = []
        #: Results that are recorded, and are delivered once they are committed.
        self._ready: deque[ResultRecord] = deque()
        self._agents_seen: set[tuple[str, str]] = set()
        self._context = contextvars.copy_context()

        self.redact = variant.redact or Redactor(self.store.folder)
        recorder = self.recorder = Recorder(journal, setup.observer, self.redact)
        waits = self.waits = variant.waits or Waits()
        lifecycle = self.lifecycle = Lifecycle(recorder, waits.nudge)
        permissions = self.permissions = self.warden = Permissions(recorder, chain, lifecycle, setup.contract)
        requests = self.requests = Requests(recorder, chain, waits, permissions, variant.answerer)
        steering = self.steering = Steering(
            recorder, chain, waits, lifecycle, permissions, requests, self._ready.append
        )
        intents = self.intents = Intents(recorder, waits, permissions, requests, steering.listen)
        delays = Delays(journal, chain, waits, permissions, requests, steering)
        doubt = Doubt(recorder, chain, waits, lifecycle, requests, delays, setup.sole_actor)
        approvals = Approvals(journal, chain, self.redact, requests, permissions, self._review)
        alarms, stand_ins = Alarms(recorder, lifecycle, requests), variant.stand_ins or OwnStandIns(journal)
        self.pipeline = Pipeline(
            recorder, waits, lifecycle, permissions, approvals, delays, alarms, intents, doubt, stand_ins, self._spawn
        )
        self._status = Status(journal, waits, lifecycle, permissions, intents, self.mailboxes)

        self.nudge, self.leave = waits.nudge, lifecycle.leave
        self.success = recorder.success
        self.perform_tool: Callable[[ToolCall], Awaitable[OutcomeFields]] = self.pipeline.perform
        self._perform: Perform = lambda call: call.perform(call)
        for performer in reversed(variant.performers):
            self._perform = partial(performer.perform, proceed=self._perform)

    # What agents' code reaches, on the private loop.

    def submit(self, call: Call) -> None:
        if self.variant.on_call is not None:
            self.variant.on_call(call)
        recorded = self.journal.recorded(call.path)
        if recorded is not None and not call.matches(recorded):
            self.diverged = self.diverged or divergence(self.journal, recorded, show_call(call.name, call.args))
        self.pending[call.path] = call
        if recorded is None or recorded["kind"] != "result":
            self._fresh.append(call)

    def note(self, fields: Note, size: int = LARGE + 1) -> None:
        """Record something that no agent waits for. It is committed with whatever comes next."""
        if fields["type"] == "agent":
            self._meet(fields["agent"], fields["version"])
        if (earlier := self.journal.notes.get((fields["path"], fields["type"]))) is not None:
            if (
                earlier["type"] == "agent"
                and fields["type"] == "agent"
                and earlier["inputs_hash"] != fields["inputs_hash"]
            ):
                now = show_call(fields["agent"], fields["args"])
                self.diverged = self.diverged or divergence(self.journal, earlier, now)
        elif not (self.diverged or self.lifecycle.released):
            kept = self.redact(fields)
            kept |= {name: self.recorder.pack(kept[name], size) for name in ("args", "result") if name in kept}
            if self.fork is not None and (position := self.fork.same_note(kept)) is not None:
                self.recorder.reuse(position, fields["path"])
            else:
                self.recorder.add(kept)
        if self.variant.on_note is not None:
            self.variant.on_note(fields)

    def _meet(self, agent: str, version: str) -> None:
        if (agent, version) not in self._agents_seen:
            self._agents_seen.add((agent, version))
            self.mailboxes.join(EVERYONE, agent)
            changes.note_version(self.chain, "agent", agent, version)

    async def _run_root(self, agent: Agent[..., object]) -> StatusFields:
        active_scope.set(self.root_scope)
        acting_agent.set(agent.name)
        try:
            given = decode(self.journal.unpack(self.journal.start["input"]), may_import=True)
            result = await agent.function(**agent.signature.convert_units(given) | given)
        except (Exception, SystemExit, asyncio.CancelledError, BaseExceptionGroup) as error:
            return {"status": "failed", "error": self.redact(describe_error(error))}
        try:
            done: Ending = self.success(encode(result))
            return {**done, "status": "completed"}
        except Unencodable as error:
            return {"status": "failed", "error": describe_error(error)}

    @property
    def _root_done(self) -> bool:
        return self._root is None or self._root.done()

    @property
    def _ended(self) -> StatusFields | None:
        """The status that the root agent has ended with."""
        return self._root.result() if self._root is not None and self._root.done() else None

    # A live call, on the host's loop.

    def start(self, call: Call) -> None:
        self._spawn(self._see_to(call))

    async def _see_to(self, call: Call) -> None:
        try:
            if call.abandoned and not call.intent:
                raise Abandoned
            fields = await self._perform(call)
        except Refused as why:
            fields = refused(Refused(why.code, self.redact(str(why))))
        except Abandoned:
            fields = {"status": "cancelled", "error": {"kind": "Cancelled", "message": "it was never started"}}
        if fields is None or (call.abandoned and isinstance(call, Timer)):
            del self.pending[call.path]
        elif not self.lifecycle.released:
            self.requests.withdraw(call.path)
            self._ready.append(self.recorder.add({"kind": "result", **self.pipeline.ended(call, fields)}))

    def _spawn(self, work: Coroutine[object, None, None]) -> None:
        """The run stays in memory while this goes on, unless it parks."""
        self.waits.tasks.add(asyncio.get_running_loop().create_task(self._guard(work)))

    async def _guard(self, work: Coroutine[object, None, None]) -> None:
        task, waits, lifecycle = asyncio.current_task(), self.waits, self.lifecycle
        try:
            await work
            waits.tasks.discard(task)
            # The last call to finish takes the turn itself, which spares a round of the host's loop.
            if waits.busy == 0 and not lifecycle.released and lifecycle.crash is None:
                self._context.run(self._turn)
        except Exception as error:
            lifecycle.crash = lifecycle.crash or error
        finally:
            waits.tasks.discard(task)
            if self._ready or waits.busy == 0 or lifecycle.crash is not None or self.diverged:
                waits.nudge()

    async def _review(self, request_id: str, reviewer: str) -> None:
        if self.setup.review is not None:
            self.recorder.commit()
            await self.setup.review(request_id, reviewer)
            self.steering.listen()

    # The driver.

    async def drive(self) -> None:
        ticker = asyncio.ensure_future(self._tick())
        try:
            with in_folder_of(self.journal):
                self._begin()
                (self.variant.catch_up or self._replay)()
                self._conclude({"status": "diverged", "error": self.diverged} if self.diverged else await self._live())
        finally:
            ticker.cancel()
            self.lifecycle.released = True
            self.loop.unload()
            for task in (tasks := list(self.waits.tasks)):
                task.cancel()
            if tasks:
                await asyncio.wait(tasks, timeout=5)

    def _begin(self) -> None:
        journal = self.journal
        if journal.head is not None and journal.head.seq > 1:
            self.recorder.add({"kind": "status", "status": "running", "heard": -1})  # this fences out an earlier owner
        self.permissions.adopt(self.setup.contract)
        self.recorder.commit()
        self.permissions.note_contract()
        if journal.parent is not None:
            rules = ReuseRules(journal, journal.parent, self.permissions, self.steering.knobs)
            self.fork = Fork(self.recorder, journal.parent, rules, self.variant.reuse)
        if (agent := self.setup.agent) is not None:
            self._meet(agent.name, agent.version)
            self._root = self.loop.create_task(self._run_root(agent))

    def _replay(self) -> None:
        """Deliver each recorded result in turn, then check that the calls left unfinished are made again."""
        journal = self.journal
        if self._root is None:
            for call in calls_to_settle(self):
                self.submit(call)
            return
        results = [item for item in journal.items if item["kind"] == "result"]
        with self.loop.entered:
            self.loop.run_ready()
            for entry in (*results, *(begun.header for begun in journal.begun.values())):
                self._spin()
                if not (self.diverged or entry["path"] in self.pending or entry.get("injected")):
                    self.diverged = missing_call(journal, entry, self.pending.values(), self._ended)
                if self.diverged:
                    return
                if entry["kind"] == "result":
                    self._deliver(entry)

    def _spin(self) -> None:
        """A long stretch of bare yields, with no call to wait for, is simply run through."""
        while self.loop.spinning and not self._root_done and all(call.abandoned for call in self.pending.values()):
            self.loop.run_ready()

    def _deliver(self, entry: ResultRecord) -> None:
        """Like `_spin`, it needs the agents' loop entered."""
        call = self.pending.pop(entry["path"], None)
        if self._root_done:
            return
        self.last_delivered = entry["path"]
        self.loop.now = max(self.loop.now, entry["at"])
        (self.mailboxes if call is None else call).deliver(entry)
        self.loop.run_ready()

    async def _live(self) -> StatusFields:
        """Take turns until the run may leave memory, and give the status to leave with."""
        while True:
            if self.lifecycle.crash is not None:
                raise self.lifecycle.crash
            self.waits.stirred.clear()
            self._turn()
            if self.diverged:
                return {"status": "diverged", "error": self.diverged}
            status = None if self._ready else self._status.now(self._ended, self.setup.wait)
            if status and self.variant.stay:
                status = self.variant.stay.leave_with(status)
            if status:
                return status
            try:
                await (asyncio.sleep(0) if self._ready else self.waits.stirred.wait())
            except asyncio.CancelledError as cause:
                if self.lifecycle.leaving is None:
                    await self._leave_interrupted(is_terminated=TERMINATED in cause.args)
                raise

    def _turn(self) -> None:
        """Commit, deliver what was committed, and start the calls that the agents then make."""
        self.intents.commit()
        self.requests.offer_to_grants()
        with self.loop.entered:
            for _ in range(len(self._ready)):
                entry = self._ready.popleft()
                if entry["type"] != "timer":
                    self._status.last_progress = time.time()
                if self.journal.ending is None:
                    self._deliver(entry)
            self._spin()
        self.steering.listen()
        if not self.diverged:
            self._start_calls()
        if not self._ready:
            self.waits.let_next_through()

    def _start_calls(self) -> None:
        starting: list[Call] = []
        while self.fork is not None and self.journal.ending is None:
            fresh, self._fresh = self._fresh, []
            starting += self.fork.offer(fresh)
            if self._root_done or (taken := self.fork.next()) is None:
                starting += self.fork.unclaim()
                break
            if taken[1] is not None:
                with self.loop.entered:
                    self._deliver(taken[1])
            elif taken[0] is not None:
                starting.append(taken[0])
        starting, self._fresh = starting + self._fresh, []
        if self._root_done or self.journal.ending is not None:
            self._wind_down()
        for call in starting:
            self.start(call)

    def _wind_down(self) -> None:
        """Nothing more starts. After a failure, started work may finish, so that a fork need not repeat it."""
        failed = self.journal.ending is None and "error" in (self._ended or ())
        for call in list(self.pending.values()):
            begun = self.journal.begun.get(call.path)
            if not (failed and (call.executing or (begun and begun.handle))):
                call.abandon()

    async def _leave_interrupted(self, is_terminated: bool) -> None:
        self.leave(*(() if is_terminated else ("paused", "It was interrupted.")))
        if acting := self.lifecycle.acting:
            print(f"Waiting for {len(acting)} world-changing call(s). Ctrl-C again to leave.", file=sys.stderr)
        self._conclude(await self._live())

    def _conclude(self, status: StatusFields) -> None:
        journal = self.journal
        if status["status"] in ENDED:
            for request_id, request in list(journal.open_requests.items()):
                if request["type"] != "in-doubt":  # what happened to the world still has to be found out
                    self.requests.close(request_id, "withdrawn")
            if owes_undo(journal):
                status = {**status, "wake_at": time.time()}  # it is due until its undo has started
        self.recorder.add({"kind": "status", **status, **journal.counts(), "heard": self.steering.position})
        self.recorder.commit()

    async def _tick(self) -> None:
        """It also shows slow calls with no intent, which would have no record until they end."""
        executing: set[Call] = set()
        for tick in itertools.count(1):
            await asyncio.sleep(TICK)
            if tick % _SLOW_TICKS == 0:
                earlier, executing = executing, {call for call in self.pending.values() if call.executing}
                for call in sorted(executing & earlier, key=lambda call: call.path):
                    if not call.intent and call.path not in self.journal.running:
                        self.recorder.add({"kind": "running", **call.header()})
            self.intents.stirred = True
            self.waits.nudge()
