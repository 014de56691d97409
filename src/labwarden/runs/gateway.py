"""An open-ended run whose calls come from outside: from an MCP client, or from another framework's agent.

There is no code to replay. Each call still takes the one path through the gate and the ledger. A caller that cannot
wait for a person leaves its call parked, and asking the same again joins it, even after a restart.
"""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Literal

from labwarden.define.agents import Agent
from labwarden.define.tools import Tool
from labwarden.errors import BadInput, Refused
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import CallRecord, Ending, ResultRecord, StartOptions, StatusFields
from labwarden.ledger.runs import runs_under_way
from labwarden.runs.launch import Draft, Launch
from labwarden.runtime.replay.call import ToolCall
from labwarden.runtime.replay.matching import asked_in
from labwarden.runtime.session import TICK, Session, Setup
from labwarden.runtime.variant import Variant
from labwarden.trust.contract import Contract
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.people import Person
from labwarden.values.canonical import Json, digest
from labwarden.values.decoding import decode

_PATIENCE = 2  # seconds that a closing gateway gives stopped calls to be recorded


async def _stay_open() -> None:
    await asyncio.get_running_loop().create_future()


def outside_agent(name: str) -> Agent[..., object]:
    """Stands for the outside caller in the contract and the ledger."""
    return Agent(_stay_open, None, name, "outside")


class OutsideCall(ToolCall):
    #: Set once the call's result is durable, or the run has stopped.
    finished: asyncio.Future[None]

    def deliver(self, entry: ResultRecord | None) -> None:
        if not self.finished.done():
            self.finished.set_result(None)


class Gateway:
    def __init__(self, setup: Setup, find_tool: Callable[[str], Tool[object] | None]) -> None:
        self.session = Session(setup, Variant(stay=self, catch_up=self._catch_up))
        self.journal, self._lifecycle, self._scope = setup.journal, self.session.lifecycle, self.session.root_scope
        self._find_tool = find_tool
        #: By tool and arguments, the calls whose caller left before the result.
        self._parked: dict[tuple[str, str], list[OutsideCall]] = {}
        self._unfinished: dict[str, OutsideCall] = {}
        self.opened = asyncio.Event()

    def call(self, tool: Tool[object], args: Mapping[str, object], carried: object = None) -> OutsideCall:
        """Start a call, or join the parked one that has these arguments."""
        if not self._lifecycle.released:
            self.session.steering.listen()  # a stop that came before this call counts
        if self._lifecycle.crash is not None or self._lifecycle.released or self._lifecycle.stopping:
            raise self._stopped(tool.name)
        call = OutsideCall(self._scope, tool, (), args)
        call.carried = carried
        if parked := self._parked.get((call.name, call.asked)):
            joined = parked.pop(0)
            joined.carried = carried
            return joined
        while self.journal.recorded(call.path) is not None:
            call.path = self._scope.next_path(call.name)
        self._start(call)
        return call

    def _start(self, call: OutsideCall) -> None:
        call.finished = asyncio.get_running_loop().create_future()
        if call.path in self.journal.results:
            return call.finished.set_result(None)
        self._unfinished[call.path] = call
        call.finished.add_done_callback(lambda _: self._unfinished.pop(call.path, None))
        self.session.pending[call.path] = call
        return self.session.start(call)

    async def wait(self, call: OutsideCall, hold: float | None, *others: asyncio.Future[Any]) -> None:
        """Until the call or one of `others` ends, or `hold` seconds have passed and the call is being held up."""
        watched = [call.finished, *others]
        done, _ = await asyncio.wait(watched, timeout=hold, return_when=asyncio.FIRST_COMPLETED)
        while not done:
            done, _ = await asyncio.wait(watched, timeout=TICK, return_when=asyncio.FIRST_COMPLETED)
            if call in self.session.waits.parked:
                return

    def collect(self, call: OutsideCall) -> ResultRecord:
        """The record of a call that has ended. Raises `Refused` with the code `pending` if it has not."""
        if not call.finished.done():
            self.park(call)
            raise Refused("pending", self._why_pending(call))
        if self._lifecycle.crash is not None or (entry := self.journal.results.get(call.path)) is None:
            raise self._stopped(call.name)
        if (call.path, "parked") in self.journal.notes and not self._lifecycle.released:
            self._mark(call, "collected")
        return entry

    def park(self, call: OutsideCall) -> None:
        self._parked.setdefault((call.name, call.asked), []).append(call)
        if not self._lifecycle.released:
            self._mark(call, "parked")

    def walk_away(self, call: OutsideCall) -> None:
        """The caller cancelled, or timed out. What a person or the world has a part in stays for its retry."""
        begun = self.journal.begun.get(call.path)
        if call.changes_world or (begun and begun.requests) or (call.path, "parked") in self.journal.notes:
            self.park(call)
        else:
            call.abandon()

    def _mark(self, call: OutsideCall, kind: Literal["parked", "collected"]) -> None:
        call.note({"kind": "note", "type": kind})
        self.session.recorder.commit()

    def _why_pending(self, call: OutsideCall) -> str:
        asked = [request for request in self.journal.open_requests.values() if request["path"] == call.path]
        held = self.session.waits.parked.get(call)
        if asked:
            why = f"request {asked[0]['id']} waits for a person, since {'; '.join(asked[0]['why'])}"
        elif queued := self.session.intents.queued.get(call.name):
            why = queued.why
        elif held and held.why:
            why = "the lab or this run is paused"
        else:
            why = "it waits for an earlier call or decision"
        return (
            f"{call.name} is pending: {why}. Call it again later with the same arguments. "
            "That joins this call, and does not repeat it."
        )

    def _stopped(self, name: str) -> Refused:
        why = self._lifecycle.crash or (self.journal.ending and self.journal.ending["message"]) or "It has closed."
        return Refused("stopped", f"{name} refused: run {self.journal.run} takes no more calls. {why}")

    def close(self) -> None:
        """Parked calls stay for the next start. All others are withdrawn, or seen to their end."""
        for call in list(self.session.pending.values()):
            if (call.path, "parked") not in self.journal.notes:
                call.abandon()
        self.session.leave(patience=_PATIENCE)

    def _catch_up(self) -> None:
        """Take up the calls that an earlier process left unfinished or uncollected."""
        self.session.loop.step()
        self.session.steering.listen()
        notes, journal = self.journal.notes, self.journal
        left = [path for path, kind in notes if kind == "parked" and (path, "collected") not in notes]
        for path in dict.fromkeys([*left, *journal.begun]):
            recorded = journal.recorded(path)
            if recorded is not None and (tool := self._find_tool(recorded["name"])) is not None:
                call = OutsideCall(self._scope, tool, (), self._first_arguments(path, recorded))
                call.path, call.asked = path, asked_in(recorded)
                self._start(call)
                self.park(call)
        self.opened.set()

    def _first_arguments(self, path: str, recorded: CallRecord) -> Json:
        """As the caller gave them: an approver's edit is applied to these again."""
        first = next((request for request in self.journal.requests.values() if request["path"] == path), recorded)
        return decode(self.journal.unpack(first["args"]), may_import=True)

    def leave_with(self, usual: StatusFields) -> StatusFields | None:
        if self._lifecycle.leaving is None:
            return usual if self._lifecycle.stopping else None
        notes, journal = self.journal.notes, self.journal
        owed = any(
            kind == "parked" and (path, "collected") not in notes and journal.recorded(path) for path, kind in notes
        )
        if owed or journal.begun or journal.open_pauses:
            return {"status": "waiting", "why": [f"It goes on when {journal.start['outside']} starts again."]}
        done: Ending = self.session.success(None)
        return {**done, "status": "completed"}

    async def serve(self, launch: Launch) -> None:
        try:
            await launch.drive(wait=True, make=lambda setup: self.session)
        except Exception as error:
            # A rule's undo finds no code to load. The run has ended by then, and its results stand.
            if not (self.journal.ended and isinstance(error, BadInput)):
                self._lifecycle.crash = error
            raise
        finally:
            self.opened.set()
            for call in list(self._unfinished.values()):
                call.deliver(None)


def _launch(chain: LabChain, draft: Draft, person: Person) -> Launch:
    """The run that this same caller left unfinished, or else a new one."""
    store = chain.store
    for run_id in runs_under_way(store, draft.agent.name):
        if (lock := store.lock(run_id)) is None:
            continue
        with contextlib.ExitStack() as unless_taken:
            unless_taken.callback(lock.release)
            journal = Journal.load(store, run_id)
            is_cancelled = journal.ending or any(record.kind == "cancel" for record in chain.about(run_id))
            if journal.start.get("caller") == draft.more["caller"] and not (journal.ended or is_cancelled):
                unless_taken.pop_all()
                return Launch(Setup(journal, chain, draft.contract, draft.agent), lock)
    return Launch.create(chain, draft, person.signature())


@contextlib.asynccontextmanager
async def open_gateway(
    chain: LabChain,
    person: Person,
    contract: Contract | None,
    agent: Agent[..., object],
    find_tool: Callable[[str], Tool[object] | None],
    *,
    outside: str,
    identity: object,
    campaign: str | None = None,
) -> AsyncIterator[Gateway]:
    """`outside` names the caller for people. Two starts with the same `identity` are the same caller."""
    # A caller that holds a token cannot decide with it. The owner's account is also how the owner approves.
    requester = person.name if person.via == "token" else None
    more: StartOptions = {
        "outside": outside,
        "requester": requester,
        "caller": digest([identity, campaign, person.name]),
    }
    launch = _launch(chain, Draft(agent, {"file": None, "name": agent.name}, {}, contract, campaign, more=more), person)
    gateway = Gateway(launch.setup, find_tool)
    driving = asyncio.ensure_future(gateway.serve(launch))
    try:
        await gateway.opened.wait()
        if driving.done():
            driving.result()
        yield gateway
    finally:
        if not driving.done():
            gateway.close()
        await driving
