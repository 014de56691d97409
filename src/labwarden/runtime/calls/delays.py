"""What may keep a call back, apart from approvals. Each `for_` method waits if it must, and says whether it did."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from labwarden.errors import Refused
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import RequestTerms
from labwarden.runtime.calls.approvals import apply_decision, offer
from labwarden.runtime.permissions import Permissions
from labwarden.runtime.replay.call import ToolCall
from labwarden.runtime.requests import Requests, refusal
from labwarden.runtime.steering import Steering
from labwarden.runtime.waits import Waits
from labwarden.trust import changes
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.gate import Policy
from labwarden.trust.lab_chain import LabChain


@dataclass
class Delays:
    journal: Journal
    chain: LabChain
    waits: Waits
    permissions: Permissions
    requests: Requests
    steering: Steering

    def __post_init__(self) -> None:
        #: By tool, the paths of its canary calls that are under way.
        self._canaries: dict[str, set[str]] = {}
        #: By resource, the calls that block it, and whether each blocks reads too.
        self._blocks: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        for path, begun in self.journal.begun.items():
            if begun.intent and begun.intent.get("effect") in WORLD_CHANGING and begun.handle is None:
                self._blocks[begun.intent["resource"]][path] = False

    async def at_breakpoint(self, call: ToolCall) -> None:
        steering = self.steering
        stops = (steering.paused or steering.breakpoints) and call.kind == "tool" and not call.options
        if closed := await steering.stop_for_person(
            call, offer(call, call.tool, call.policy, call.args) if stops else {}
        ):
            apply_decision(call, closed)

    async def for_drift(self, call: ToolCall) -> bool:
        """Note the tool's version. Under a contract, a changed schema waits until a person accepts it."""
        chain, tool, pinned = self.chain, call.tool, self.permissions.pinned
        if tool.kind != "tool":  # a model's call notes its own versions
            return False
        changes.note_version(chain, tool.kind, tool.name, tool.version)
        pin = changes.make_pin(tool.name, tool.version, tool.schema, tool.signature.result_schema)
        earlier = changes.pins_of(chain, tool.name)
        drifted = earlier and pin["digest"] not in {known["digest"] for known in earlier}
        waits = bool(drifted and earlier[-1]["version"] not in tool.adapters)
        if waits and self.permissions.gate.contract is None:
            pinned.add(tool)  # but not in the lab: this run accepts nothing for those with contracts
            return False
        if waits:
            why = changes.describe_drift(earlier[-1], pin)
            closed = await self.requests.ask(call, "drift", {"why": [why]}, tool.name, pin["digest"], shared=True)
            if closed["outcome"] != "approved":
                raise Refused("drift", f"{call.name} refused: {why}. {refusal(closed, 'The change')}")
            pin["accepted_by"] = closed["by"]
        is_new = not any((known["version"], known["digest"]) == (pin["version"], pin["digest"]) for known in earlier)
        if is_new and tool not in pinned:
            chain.tell({"kind": "pin", **pin})
            chain.refresh()
        pinned.add(tool)
        return waits

    async def for_stand_in(self, call: ToolCall) -> None:
        why = (
            f"{call.path} would change the world, and {call.name} has no `rehearse=` stand-in, so the run stops "
            f"there. To do it for real: labwarden fork {self.journal.run} --live"
        )
        await self.waits.park(call, "halt", why=why)

    async def for_other_calls(self, call: ToolCall, policy: Policy, check_in: str | None) -> bool:
        """For its tool's canaries, the contract entry `check_in` to check in, or its resource."""
        if policy.rules.canary is not None and self._follows_canaries(call, policy.rules.canary):
            await self.waits.park(call, ("canary", call.name))
            return True
        if check_in is not None:
            await self._check_in(call, check_in)
            return True
        if policy.check_ins:
            for key in policy.check_ins:
                self.journal.steps[key].add(call.path)
            call.extra["steps"] = list(policy.check_ins)
        blocks = self._blocks.get(call.extra["resource"]) if "resource" in call.extra else None
        if blocks and any(path != call.path and (reads or call.changes_world) for path, reads in blocks.items()):
            await self.waits.park(call, ("resource", call.extra["resource"]))
            return True
        return False

    def _follows_canaries(self, call: ToolCall, wanted: int) -> bool:
        """False if they have ended, or if it is one of them."""
        if call.name not in self._canaries:
            begun = self.journal.begun.items()
            self._canaries[call.name] = {
                path for path, one in begun if one.header["name"] == call.name and (one.intent or one.attempts)
            }
        ended, sent = len(self.journal.outcomes[call.name]), self._canaries[call.name]
        if ended + len(sent) < wanted:
            sent.add(call.path)
        return ended < wanted and call.path not in sent

    async def _check_in(self, call: ToolCall, key: str) -> None:
        seen = self.permissions.checked_in
        count, last = len(self.journal.steps[key]), seen.get(key, 0)
        fields: RequestTerms = {
            "why": [f"{key} has made {count - last} calls since a person last looked"],
            "entry": key,
        }
        closed = await self.requests.ask(call, "check-in", {**fields, "count": count}, key, last, shared=True)
        if closed["outcome"] != "approved":
            raise refusal(closed, f"{call.name}, after a check-in,")
        seen[key] = max(self.journal.requests[closed["request"]]["count"], seen.get(key, 0))

    def block(self, call: ToolCall, reads: bool, name: str | None = None) -> None:
        """Until the attempt ends, or with a `name` until `unblock`."""
        if call.changes_world:
            self._blocks[call.extra["resource"]][name or call.path] = reads
            self.permissions.changed()

    def unblock(self, resource: str, name: str) -> None:
        if self._blocks.get(resource, {}).pop(name, None) is not None:
            self.waits.wake(("resource", resource))

    def attempt_ended(self, call: ToolCall, is_last: bool) -> None:
        if "resource" in call.extra:
            self.unblock(call.extra["resource"], call.path)
        if is_last and call.path in self._canaries.get(call.name, ()):
            self._canaries[call.name].discard(call.path)
            self.waits.wake(("canary", call.name))
