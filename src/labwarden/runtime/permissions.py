"""The gate as it stands for one run now: its contract, its narrowings, and what blocks its calls."""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from labwarden.define.tools import Tool
from labwarden.errors import Refused
from labwarden.ledger.journal import Actor
from labwarden.ledger.kinds.lab import SubscriptionRecord
from labwarden.ledger.records import Fields
from labwarden.runtime.calls.approvals import still_as_approved
from labwarden.runtime.replay.call import Call
from labwarden.trust import changes
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.budget import lowest
from labwarden.trust.channels import no_mail_channel
from labwarden.trust.contract import Contract, Narrowing
from labwarden.trust.facts import Facts
from labwarden.trust.gate import Gate, Policy
from labwarden.trust.verdict import alarms_of, unearned
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode_loosely

if TYPE_CHECKING:
    from labwarden.runtime.replay.call import ToolCall
    from labwarden.runtime.session import Session


class Permissions:
    def __init__(self, session: Session, contract: Contract | None) -> None:
        self._session = session
        journal = self._journal = session.journal
        self._narrowings = [Narrowing(**journal.start["narrow"])] if journal.start.get("narrow") else []
        self.gate = Gate(contract, self._narrowings)
        #: Tools whose version and schema have been checked against the lab's pins.
        self.pinned: set[Tool[Any]] = set()
        self._canaries: dict[str, set[str]] = {}
        self._check_ins: dict[str, int] = {}
        #: By resource, the calls that block it, and whether each blocks reads too.
        self._blocks: defaultdict[str, dict[str, bool]] = defaultdict(dict)
        for path, begun in journal.begun.items():
            if begun.intent and begun.intent.get("effect") in WORLD_CHANGING and begun.handle is None:
                self._blocks[begun.intent["resource"]][path] = False

    def adopt(self, contract: Contract | None, **more: Any) -> None:
        """Record the contract if the run does not have it yet, and judge by it from now on."""
        if more or self._journal.contract.get("digest") != (contract and contract.origin.digest):
            self._session.recorder.add_contract(contract, **more)
        self.gate = Gate(contract, self._narrowings)
        self.pinned.clear()
        self.renew()
        if (contract and contract.notify) or self._session.chain.of_kind(SubscriptionRecord):
            self._subscribe(contract)

    def _recipients(self) -> list[str]:
        """With those that the agent named earlier, and has not come to again in this stretch."""
        noted = (note["result"] for (_, kind), note in self._journal.notes.items() if kind == "narrow")
        narrowings = [*self._narrowings, *(Narrowing(**decode(self._journal.unpack(rules))) for rules in noted)]
        return sorted({address for narrowing in narrowings for address in narrowing.notify})

    def _subscribe(self, contract: Contract | None) -> None:
        from labwarden.trust import courier, outbox

        session, channels = self._session, contract.channels(self._recipients()) if contract else []
        is_errand = not self._journal.start.keys().isdisjoint(("confirms", "reviews"))
        outbox.subscribe(session.chain, self._journal.run, channels, tells_end=not is_errand)
        courier.attend(session.chain, lambda: not session.released)

    def note_contract(self) -> None:
        if (contract := self.gate.contract) is not None:
            changes.note_version(self._session.chain, "contract", contract.origin.path, contract.origin.digest)

    def narrow(self, narrowing: Narrowing) -> None:
        self._narrowings.append(narrowing)
        self.renew()
        contract = self.gate.contract
        for address in narrowing.notify:
            if contract and contract.channel_for(address):
                self._subscribe(contract)
            else:
                logging.getLogger("labwarden").warning("Nothing is sent: %s.", no_mail_channel(address))

    def renew(self) -> None:
        """Calls that are queued go through the new gate."""
        knobs = self._session.steering
        self.gate = Gate(self.gate.contract, [*self._narrowings, knobs.narrowing()])
        self.gate.budget = lowest(self.gate.budget, knobs.budget_ceilings())
        self._session.dispatcher.send_back()

    def policy(self, tool: Tool[Any], actor: Actor) -> Policy:
        return self.gate.policy(tool, actor) if tool.kind == "tool" else Policy(tool.name, "sandboxed")

    def still_clear(self, call: ToolCall, facts: Facts) -> bool:
        """For a call that has waited in line, inside the transaction that would admit it."""
        policy = call.policy
        try:
            for bound in policy.bounds:
                if bound.kind in ("paths", "uris"):  # a link may lead elsewhere by now
                    bound.check(call.name, call.values())
        except Refused:
            return False
        if "approved_by" not in call.extra and unearned(policy, facts):
            return False
        if policy.before is not None and policy.before.follows_run:
            holding = alarms_of(policy.before, call.subject(), call.estimate, facts)
            if any(alarm not in call.alarms for alarm in holding):
                return False
        return still_as_approved(call)

    def note_charges(self, call: ToolCall, charged: Iterable[str]) -> None:
        """Let every run of the lab know of a unit that this tool charges and does not estimate."""
        chain = self._session.chain
        if call.kind == "tool" and (units := set(charged) - call.estimate.keys() - chain.charges[call.name]):
            chain.tell({"kind": "charges", "tool": call.name, "units": sorted(units)})
            chain.refresh()

    def pauses(self) -> list[Fields]:
        return list(self._journal.open_pauses.values())

    @property
    def halted(self) -> str | None:
        """Why no call may start now, if that is so."""
        if stop := self._session.chain.stop:
            reason = f" ({stop['reason']})" if stop.get("reason") else ""
            return f"{stop['by']} stopped the lab{reason}. To lift that: labwarden stop --lift"
        for pause in self._journal.open_pauses.values():
            return f"Paused at {pause['path']}: {pause['why'][0]}"
        return "The run is stopping" if self._session.stopping else None

    def canaries(self, tool: str) -> set[str]:
        """The paths of this tool's canary calls that are under way."""
        if tool not in self._canaries:
            begun = self._journal.begun.items()
            self._canaries[tool] = {
                path for path, call in begun if call.header["name"] == tool and (call.intent or call.attempts)
            }
        return self._canaries[tool]

    def last_check_in(self, key: str) -> int:
        return self._check_ins.get(key, 0)

    def checked_in(self, request: Fields) -> None:
        self._check_ins[request["entry"]] = max(request["count"], self.last_check_in(request["entry"]))

    def block(self, call: ToolCall, reads: bool) -> None:
        if call.changes_world:
            self._blocks[call.extra["resource"]][call.path] = reads
            self._session.dispatcher.send_back()

    def block_until(self, call: ToolCall, running: asyncio.Future[Any]) -> None:
        """The agent is told of the time-out, but the work goes on, and so does the block."""
        session, resource, name = self._session, call.extra["resource"], f"{call.path} (timed out)"
        self._blocks[resource][name] = True
        session.dispatcher.send_back()

        async def see_out() -> None:
            session.acting.add(call)
            late = await running
            session.acting.discard(call)
            note = {"path": call.path, "type": "late", "agent": call.scope.actor.name, "error": late.error}
            session.note({**note, "result": encode_loosely(late.value)})
            self._unblock(resource, name)

        session.spawn(see_out())

    def _unblock(self, resource: str, name: str) -> None:
        if self._blocks.get(resource, {}).pop(name, None) is not None:
            self._session.waits.wake(("resource", resource))

    def is_blocked(self, call: ToolCall) -> bool:
        blocks = self._blocks.get(call.extra["resource"]) if "resource" in call.extra else None
        return bool(blocks) and any(
            path != call.path and (reads or call.changes_world) for path, reads in (blocks or {}).items()
        )

    def attempt_ended(self, call: Call, is_last: bool) -> None:
        if "resource" in call.extra:
            self._unblock(call.extra["resource"], call.path)
        if is_last and call.path in self._canaries.get(call.name, ()):
            self._canaries[call.name].discard(call.path)
            self._session.waits.wake(("canary", call.name))
