"""Plays a fork on a scratch store, executing no tool and asking nobody, to see which calls it would make."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from labwarden.debug.scratch import ScratchSession
from labwarden.errors import Refused
from labwarden.ledger.records import Fields
from labwarden.runtime.approvals import estimate
from labwarden.runtime.scope import Call
from labwarden.runtime.session import Setup
from labwarden.runtime.tool_call import ToolCall
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.values.decoding import plain

#: Kinds of call that cost something or need a person. The others are simply done.
OUTSIDE = ("tool", "model", "question", "plan")


@dataclass
class NewCall:
    """A call that the parent's record does not answer."""

    path: str
    kind: str
    tool: str
    args: Any
    why: str
    cost: dict[str, float] = field(default_factory=dict)
    #: Its stand-in would run, at no cost.
    rehearsed: bool = False
    #: The fork would stop here or wait for a person, and this says why.
    waits: str | None = None
    #: The gate would refuse it, and this says why.
    refused: str | None = None


class DryFork(ScratchSession):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.new_calls: dict[str, NewCall] = {}

    async def perform(self, call: Call) -> Fields | None:
        self.count_call()
        if call.kind not in OUTSIDE:
            return await super().perform(call)
        assert self.fork is not None
        why = self.fork.misses.get(call.path, "the parent made no such call")
        new = self.new_calls[call.path] = NewCall(call.path, call.kind, call.name, None, why)
        try:
            if isinstance(call, ToolCall) and not call.options:
                self._screen(call, new)
            else:
                new.waits = "it asks a person"
        except Refused as refusal:
            new.refused = str(refusal)
            raise
        finally:
            new.args = None if call.kind == "model" else plain(call.args)
        if (outcome := self.suppose_outcome(call, new)) is None:
            await self.leave_open(call)
        return outcome

    def suppose_outcome(self, call: Call, new: NewCall) -> Fields | None:
        """What to tell the agent of a new call. None leaves it unanswered."""
        return None

    def _screen(self, call: ToolCall, new: NewCall) -> None:
        """The part of the gate that needs no person and no reservation."""
        assert self.fork is not None
        if call.invalid is not None:
            raise call.invalid
        self.fork.override(call)
        policy, values = call.policy, call.values()
        policy.check(values, call.typed)
        call.extra["effect"] = policy.effect
        if policy.effect != "sandboxed":
            call.extra["resource"] = call.tool.resource_for(values)
        new.rehearsed = self.rehearses(call, policy)
        if new.rehearsed:
            new.waits = None if self.has_stand_in(call) else "it has no stand-in, so the fork stops there"
            return
        new.cost = estimate(call, call.tool, values) or self._last_cost(call.name)
        if policy.effect in WORLD_CHANGING and (earlier := self.fork.repeats(call)):
            new.waits = f"it needs approval: run {earlier} has already made this call"
        elif policy.effect in WORLD_CHANGING and self.journal.start.get("ask_each"):
            new.waits = "it needs approval: this fork asks before each call that changes the world"
        elif policy.need.approvals:
            new.waits = f"it needs approval: {'; '.join(policy.need.why)}"

    def _last_cost(self, name: str) -> dict[str, float]:
        parent = self.journal.parent
        while parent is not None and name not in parent.last_cost:
            parent = parent.parent
        return parent.last_cost[name] if parent else {}
