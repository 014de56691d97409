"""`Lab` methods for the lab as a whole: who may do what, the stop switch, and notifications."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from labwarden.errors import BadInput
from labwarden.lab.base import LabBase
from labwarden.ledger.kinds.lab import SubscriptionRecord
from labwarden.ledger.records import timestamp
from labwarden.values.imports import imported

if TYPE_CHECKING:
    from labwarden.lab.run import Run
    from labwarden.trust.people import Person


class Governing(LabBase):
    def whoami(self) -> Person:
        from labwarden.trust.people import identify

        return identify(self._chain(), self._token)

    def stop(self, reason: str | None = None) -> None:
        """Halt every run: no call starts anywhere in the lab until a person lifts the stop."""
        person = self._person("steer")
        with self._store.transaction():
            self._store.tell({"kind": "stop", "on": True, "reason": reason, **person.signature()})
            text = f"{person.name} stopped the lab" + (f": {reason}" if reason else ".")
            self._store.tell({"kind": "notice", "topic": "alarm", "text": text})
        if (chain := self._chain()).of_kind(SubscriptionRecord):
            from labwarden.trust import courier

            courier.attend(chain)

    def lift_stop(self, reason: str | None = None) -> None:
        person = self._person("steer")
        if self.stopped is None:
            raise BadInput("The lab is not stopped.")
        self._store.tell({"kind": "stop", "on": False, "reason": reason, **person.signature()})

    @property
    def stopped(self) -> dict[str, Any] | None:
        """Who stopped the lab, when and why, or None."""
        stop = self._chain().stop if self._exists else None
        if stop is None:
            return None
        return {
            "by": stop["by"],
            "reason": stop["reason"],
            "timestamp": timestamp(stop["at"]),
        }

    def authority(self, run: str | Run) -> dict[str, Any]:
        """What each agent of a run may do under its recorded contract, and the autonomy that it has earned."""
        from labwarden.ledger.accounts import streak_of
        from labwarden.ledger.journal import Actor
        from labwarden.runs.experiments.contracts import remembered_tools
        from labwarden.runs.launch import recorded_contract
        from labwarden.trust.describing import describe_agent, describe_lab
        from labwarden.trust.gate import Gate

        journal = self._journal(run)
        contract, tools = recorded_contract(journal), remembered_tools(self._chain(), journal)
        called = [journal.start, *(note for note in journal.notes.values() if note["type"] == "agent")]
        gate, agents = Gate(contract), []
        for actor in {one["agent"]: Actor(one["agent"], one["role"], None, one["version"]) for one in called}.values():
            rules = entry[1] if (entry := contract and contract.rules_for(actor.name, actor.role)) else None
            earned = None
            if rules and rules.earn_after:
                earned = {"streak": streak_of(self._store, actor.name, actor.version), "needed": rules.earn_after}
            about = {"agent": actor.name, "role": actor.role, "version": actor.version, "earned": earned}
            agents.append({**about, "autonomy": rules and rules.autonomy, "may": describe_agent(gate, actor, tools)})
        return {
            "file": journal.contract.get("file"),
            "agents": agents,
            "lab": describe_lab(contract) if contract else [],
        }

    def notify(self, *, retry_now: bool = False) -> list[dict[str, Any]]:
        """Send the notifications that are due. Returns what still waits, by channel."""
        if not (self._exists and self._chain().of_kind(SubscriptionRecord)):
            return []
        from labwarden.trust import courier

        return courier.deliver(self._chain(), retry_now)

    def close(self) -> None:
        if (chain := self._connection.chain) and (finish := imported("labwarden.trust.courier", "finish")):
            finish(chain.store)
        super().close()
