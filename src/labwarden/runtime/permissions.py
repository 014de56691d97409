"""The gate as it is for one run now: its contract, its narrowings, and whether it is halted."""

from __future__ import annotations

import logging
from collections.abc import Callable
from typing import Unpack

from labwarden.define.tools import Tool
from labwarden.ledger.journal import Actor
from labwarden.ledger.kinds.lab import SubscriptionRecord
from labwarden.ledger.kinds.parts import Cites
from labwarden.ledger.kinds.run import ValueNote
from labwarden.ledger.recorder import Recorder
from labwarden.runtime.lifecycle import Lifecycle
from labwarden.trust import changes
from labwarden.trust.budget import lowest
from labwarden.trust.channels import no_mail_channel
from labwarden.trust.contract import Contract, Narrowing
from labwarden.trust.gate import Gate, Policy
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import Json
from labwarden.values.decoding import decode


def record_contract(recorder: Recorder, contract: Contract | None, **more: Unpack[Cites]) -> None:
    origin = contract.origin if contract else None
    file, digest, text = (origin.path, origin.digest, recorder.pack(origin.text)) if origin else (None, None, None)
    budget = contract.budget if contract else {}
    recorder.add({"kind": "contract", "file": file, "digest": digest, "text": text, "budget": budget, **more})


def limit_of(knob: str) -> tuple[str, str]:
    """The tool and the argument in `limit.TOOL.ARGUMENT`. A tool's name may hold dots too."""
    tool, _, argument = knob.removeprefix("limit.").rpartition(".")
    return tool, argument


class Permissions:
    def __init__(self, recorder: Recorder, chain: LabChain, lifecycle: Lifecycle, contract: Contract | None) -> None:
        self._recorder, self._chain, self._lifecycle = recorder, chain, lifecycle
        journal = self._journal = recorder.journal
        self._narrowings = [Narrowing(**journal.start["narrow"])] if journal.start.get("narrow") else []
        self._knobs: dict[str, Json] = dict(journal.start.get("knobs", {}))
        self.gate = Gate(contract, self._narrowings)
        #: Tools whose version and schema have been checked against the lab's pins.
        self.pinned: set[Tool[object]] = set()
        #: By contract entry, how many calls it had made when a person last looked.
        self.checked_in: dict[str, int] = {}
        #: Called when something that a verdict rested on has changed, so that queued calls meet the gate again.
        self.changed: Callable[[], None] = lambda: None

    def policy(self, tool: Tool[object], actor: Actor) -> Policy:
        return self.gate.policy(tool, actor) if tool.kind == "tool" else Policy(tool.name, "sandboxed")

    @property
    def halted(self) -> str | None:
        """Why no call may start now, if that is so."""
        if stop := self._chain.stop:
            reason = f" ({stop['reason']})" if stop.get("reason") else ""
            return f"{stop['by']} stopped the lab{reason}. To lift that: labwarden stop --lift"
        for pause in self._journal.open_pauses.values():
            return f"Paused at {pause['path']}: {pause['why'][0]}"
        return "The run is stopping" if self._lifecycle.stopping else None

    def adopt(self, contract: Contract | None, **more: Unpack[Cites]) -> None:
        """Record the contract if the run does not have it yet, and judge by it from now on."""
        if more or self._journal.contract.get("digest") != (contract and contract.origin.digest):
            record_contract(self._recorder, contract, **more)
        self.pinned.clear()
        self._renew(contract)
        if (contract and contract.notify) or self._chain.of_kind(SubscriptionRecord):
            self._subscribe(contract)

    def note_contract(self) -> None:
        if (contract := self.gate.contract) is not None:
            changes.note_version(self._chain, "contract", contract.origin.path, contract.origin.digest)

    def narrow(self, narrowing: Narrowing) -> None:
        self._narrowings.append(narrowing)
        self._renew(contract := self.gate.contract)
        for address in narrowing.notify:
            if contract and contract.channel_for(address):
                self._subscribe(contract)
            else:
                logging.getLogger("labwarden").warning("Nothing is sent: %s.", no_mail_channel(address))

    def turn(self, knob: str, value: Json) -> None:
        """`budget.UNIT` is a ceiling, and `limit.TOOL.ARGUMENT` a [lowest, highest]."""
        self._knobs[knob] = value
        self._renew(self.gate.contract)

    def _renew(self, contract: Contract | None) -> None:
        tools: dict[str, dict[str, dict[str, object]]] = {}
        ceilings: dict[str, float] = {}
        for knob, value in self._knobs.items():
            if knob.startswith("limit."):
                tool, argument = limit_of(knob)
                tools.setdefault(tool, {"limits": {}})["limits"][argument] = decode(value)
            elif knob.startswith("budget."):
                ceilings[knob.removeprefix("budget.")] = decode(value)
        self.gate = Gate(contract, [*self._narrowings, Narrowing.model_validate({"tools": tools})])
        self.gate.budget = lowest(self.gate.budget, ceilings)
        self.changed()

    def _recipients(self) -> list[str]:
        """With those that the agent named earlier, and has not come to again in this stretch."""
        noted = (note["result"] for note in self._journal.notes_of(ValueNote) if note["type"] == "narrow")
        narrowings = [*self._narrowings, *(Narrowing(**decode(self._journal.unpack(rules))) for rules in noted)]
        return sorted({address for narrowing in narrowings for address in narrowing.notify})

    def _subscribe(self, contract: Contract | None) -> None:
        from labwarden.trust import courier, outbox

        channels = contract.channels(self._recipients()) if contract else []
        is_errand = not self._journal.start.keys().isdisjoint(("confirms", "reviews"))
        outbox.subscribe(self._chain, self._journal.run, channels, tells_end=not is_errand)
        courier.attend(self._chain, lambda: not self._lifecycle.released)
