"""Which calls are only rehearsed, and what runs in their place."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from labwarden.define.tools import bare
from labwarden.ledger.journal import Journal
from labwarden.runtime.replay.call import ToolCall
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.gate import Policy


class StandIns(Protocol):
    def rehearses(self, call: ToolCall, policy: Policy) -> bool: ...

    def has_one(self, call: ToolCall) -> bool: ...

    def function_for(self, call: ToolCall) -> Callable[..., object]: ...


class OwnStandIns:
    """Each tool's `rehearse=`, in a rehearsed fork or where the contract says `dry-run`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def rehearses(self, call: ToolCall, policy: Policy) -> bool:
        if policy.rules.mode == "dry-run":
            return True
        if self._journal.start.get("mode") != "rehearse" or policy.effect == "sandboxed":
            return False
        if policy.effect in WORLD_CHANGING:
            return True
        # The real world cannot show a change that was only rehearsed, so a read takes its stand-in then.
        rehearsed = (entry for entry in self._journal.results.values() if entry.get("rehearsed"))
        return self.has_one(call) and any(entry.get("resource") == call.extra["resource"] for entry in rehearsed)

    def has_one(self, call: ToolCall) -> bool:
        return call.tool.rehearse is not None

    def function_for(self, call: ToolCall) -> Callable[..., object]:
        assert call.tool.rehearse is not None
        return bare(call.tool.rehearse)
