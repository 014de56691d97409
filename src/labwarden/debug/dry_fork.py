"""Plays a fork on a scratch store, executing no tool and asking nobody, to see which calls it would make."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from labwarden.debug.scratch import ScratchStore, SimulatedTime, scratch_session
from labwarden.errors import Refused
from labwarden.ledger.kinds.run import OutcomeFields
from labwarden.runtime.replay.ancestry import lineage
from labwarden.runtime.replay.call import Call, ToolCall
from labwarden.runtime.replay.fork_changes import apply_changes
from labwarden.runtime.replay.reuse_rules import Reuse
from labwarden.runtime.requests import refused
from labwarden.runtime.session import Setup
from labwarden.runtime.variant import Perform, Variant
from labwarden.trust.budget import Purse
from labwarden.trust.facts import Facts, earns_trust
from labwarden.trust.verdict import Subject, Verdict, in_words, judge
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain

#: Kinds of call that cost something or need a person. The others are simply done.
OUTSIDE = ("tool", "model", "question", "plan")
_WAITS = {
    "asks": "it needs approval: ",
    "proposal": "it needs approval: ",
    "pauses": "it pauses the run: ",
    "waits": "",
}


@dataclass
class NewCall:
    """A call that the parent's record does not answer."""

    path: str
    kind: str
    tool: str
    args: Json
    why: str
    cost: dict[str, float] = field(default_factory=dict)
    #: Its stand-in would run, at no cost.
    rehearsed: bool = False
    #: The fork would stop here or wait for a person, and this says why.
    waits: str | None = None
    #: The gate would refuse it, and this says why.
    refused: str | None = None
    #: The gate's verdict, in the words of `contract test`.
    verdict: str = "asks"


class DryFork:
    """The performer of its session."""

    def __init__(self, setup: Setup, reuse: Reuse | None = None) -> None:
        self.journal, self._clock, store = setup.journal, SimulatedTime(), setup.journal.store
        self.session = scratch_session(setup, self._clock, Variant([self], reuse=reuse))
        self.new_calls: dict[str, NewCall] = {}
        #: The real lab's, with this fork's calls on top.
        self.facts = Facts(store.real if isinstance(store, ScratchStore) else None)

    async def perform(self, call: Call, proceed: Perform) -> OutcomeFields | None:
        if call.kind not in OUTSIDE:
            return await proceed(call)
        assert self.session.fork is not None
        why = self.session.fork.misses.get(call.path, "the parent made no such call")
        new = self.new_calls[call.path] = NewCall(call.path, call.kind, call.name, None, why)
        try:
            if isinstance(call, ToolCall) and not call.options:
                self._screen(call, new)
            else:
                new.waits = "it asks a person"
        except Refused as refusal:
            new.refused = str(refusal)
            self._settle(call, new, refused(refusal))
            raise
        finally:
            new.args = None if call.kind == "model" else plain(call.args)
        if (outcome := self.suppose_outcome(call, new)) is None:
            await self._clock.leave_open(call)
        else:
            self._settle(call, new, outcome)
        return outcome

    def suppose_outcome(self, call: Call, new: NewCall) -> OutcomeFields | None:
        """What to tell the agent of a new call. None leaves it unanswered."""
        return None

    def verdict_on(self, call: ToolCall, now: float) -> tuple[Subject, Verdict]:
        subject = self.session.pipeline.present(call)
        priced = subject.price
        subject.price = lambda: priced() or self._last_cost(call.name)
        return subject, judge(subject, self.facts, now)

    def _screen(self, call: ToolCall, new: NewCall) -> None:
        if call.invalid is not None:
            raise call.invalid
        apply_changes(call)
        subject, verdict = self.verdict_on(call, time.time())
        grounds = verdict.grounds(subject)
        new.rehearsed, new.cost = call.rehearsed, {} if call.rehearsed else dict(verdict.estimate)
        new.verdict = in_words(grounds)
        if verdict.check_in is not None and not verdict.late_refusal:
            self.session.permissions.checked_in[verdict.check_in] = len(self.journal.steps[verdict.check_in])
        if refusal := verdict.refusal or verdict.late_refusal:
            if refusal.code == "aborted":  # with no undo, which would really run
                self.session.lifecycle.end("failed", f"Aborted at {call.path}: {grounds[0].why}.")
            raise refusal
        whys = [_WAITS[ground.kind] + ground.why for ground in grounds if ground.kind in _WAITS]
        if call.rehearsed and not self.session.pipeline.stand_ins.has_one(call):
            whys.append("it has no stand-in, so the fork stops there")
        new.waits = "; ".join(whys) or None
        if not call.rehearsed:
            for key in call.policy.check_ins:
                self.journal.steps[key].add(call.path)
            self.facts.suppose_start(subject.run, call.policy.tool, time.time(), end=0)
            self.facts.suppose_cost(self.purses, spent={}, reserved=new.cost)

    @property
    def purses(self) -> list[Purse]:
        return self.session.permissions.gate.purses(self.facts, self.journal.run, self.journal.campaign)

    def _settle(self, call: Call, new: NewCall, ending: OutcomeFields) -> None:
        """A call that is supposed to have ended has spent its estimate, and counts for its agent's streak."""
        if isinstance(call, ToolCall) and not call.rehearsed:
            cost = new.cost if ending.get("executed") else {}
            self.facts.suppose_cost(self.purses, spent=cost, reserved={unit: -n for unit, n in cost.items()})
            self.facts.suppose_ending(call.policy.earners, earns_trust(ending, edited=False))

    def _last_cost(self, name: str) -> dict[str, float]:
        return next((run.last_cost[name] for run in lineage(self.journal.parent) if name in run.last_cost), {})
