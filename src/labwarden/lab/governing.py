"""`Lab` methods for the lab as a whole: its people, secrets and stop switch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from labwarden.errors import BadInput
from labwarden.lab.base import LabBase
from labwarden.ledger.records import timestamp

if TYPE_CHECKING:
    from labwarden.trust.people import Person


class Governing(LabBase):
    def whoami(self) -> Person:
        from labwarden.trust.people import identify

        return identify(self._chain(), self._token)

    def people(self) -> list[Person]:
        from labwarden.trust.people import people

        return list(people(self._chain()).values())

    def add_person(
        self, name: str, scopes: Iterable[str] = ("view", "approve"), lasts: str | float | None = None
    ) -> str:
        """Returns their token, which is shown only now. An earlier token of theirs stops working."""
        from labwarden.trust.people import add_person
        from labwarden.values.units import seconds

        try:
            lifetime = None if lasts is None else seconds(lasts)
        except ValueError as error:
            raise BadInput(f"{error}.") from None
        admin = self._person("admin", create=True)
        return add_person(self._chain(), admin, name, [scopes] if isinstance(scopes, str) else scopes, lifetime)

    def revoke_person(self, name: str) -> None:
        """Their token, their standing grants and their votes on open requests stop counting."""
        from labwarden.trust.people import revoke_person

        revoke_person(self._chain(), self._person("admin"), name)

    def set_secret(self, name: str, value: str) -> None:
        """The ledger records that it was set, and never the value."""
        from labwarden.trust.secrets import set_secret

        person = self._person("admin", create=True)
        set_secret(self.store.folder, name, value)
        self.store.tell("secret", {"name": name, **person.signature()})

    def secrets(self) -> list[str]:
        """Their names."""
        from labwarden.trust.secrets import secret_names

        return secret_names(self.store.folder)

    def stop(self, reason: str | None = None) -> None:
        """Halt every run: no call starts anywhere in the lab until a person lifts the stop."""
        person = self._person("steer")
        with self.store.transaction():
            self.store.tell("stop", {"on": True, "reason": reason, **person.signature()})
            text = f"{person.name} stopped the lab" + (f": {reason}" if reason else ".")
            self.store.tell("notice", {"topic": "alarm", "text": text})
        if (chain := self._chain()).of_kind("subscription"):
            from labwarden.trust import courier

            courier.attend(chain)

    def lift_stop(self, reason: str | None = None) -> None:
        person = self._person("steer")
        if self.stopped is None:
            raise BadInput("The lab is not stopped.")
        self.store.tell("stop", {"on": False, "reason": reason, **person.signature()})

    @property
    def stopped(self) -> dict[str, Any] | None:
        """Who stopped the lab, when and why, or None."""
        stop = self._chain().stop if self.exists else None
        if stop is None:
            return None
        return {
            "by": stop.data["by"],
            "reason": stop.data["reason"],
            "timestamp": timestamp(stop.data["at"]),
        }
