"""`Lab` methods for the lab as a whole: who may do what, the stop switch, and notifications."""

from __future__ import annotations

from labwarden.errors import BadInput
from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.ledger.kinds.lab import SubscriptionRecord
from labwarden.ledger.records import timestamp
from labwarden.trust.people import Person, identify
from labwarden.values.canonical import Row


class Oversight(LabBase):
    def whoami(self) -> Person:
        return identify(self._access.chain(), self._token)

    def stop(self, reason: str | None = None) -> None:
        """Halt every run: no call starts anywhere in the lab until a person lifts the stop."""
        person = self._access.person("steer")
        with self._store.transaction():
            self._store.tell({"kind": "stop", "on": True, "reason": reason, **person.signature()})
            text = f"{person.name} stopped the lab" + (f": {reason}" if reason else ".")
            self._store.tell({"kind": "notice", "topic": "alarm", "text": text})
        if (chain := self._access.chain()).of_kind(SubscriptionRecord):
            from labwarden.trust import courier

            courier.attend(chain)

    def lift_stop(self, reason: str | None = None) -> None:
        person = self._access.person("steer")
        if self.stopped is None:
            raise BadInput("The lab is not stopped.")
        self._store.tell({"kind": "stop", "on": False, "reason": reason, **person.signature()})

    @property
    def stopped(self) -> Row | None:
        """Who stopped the lab, when and why, or None."""
        if (stop := self._access.chain().stop if self._access.exists else None) is None:
            return None
        return {"by": stop["by"], "reason": stop["reason"], "timestamp": timestamp(stop["at"])}

    def authority(self, run: str | Run) -> Row:
        """What each agent of a run may do under its recorded contract, and the autonomy that it has earned."""
        from labwarden.runs.authority import authority_in

        return authority_in(self._access, run)

    def notify(self, *, retry_now: bool = False) -> list[Row]:
        """Send the notifications that are due. Returns what still waits, by channel."""
        if not self._access.told(SubscriptionRecord):
            return []
        from labwarden.trust import courier

        return courier.deliver(self._access.chain(), retry_now)
