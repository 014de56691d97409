"""`lab.people`: who may see, run, approve and steer. `lab.secrets`: what tools may read and the ledger never holds."""

from __future__ import annotations

from collections.abc import Iterable

from labwarden.lab.base import Group
from labwarden.runs.options import read_duration
from labwarden.trust.people import Person, add_person, people, revoke_person


class People(Group):
    def add(self, name: str, scopes: Iterable[str] = ("view", "approve"), lasts: str | float | None = None) -> str:
        """Returns their token, which is shown only now. An earlier token of theirs stops working."""
        lifetime = None if lasts is None else read_duration(lasts)
        wanted = scopes.replace(",", " ").split() if isinstance(scopes, str) else scopes
        admin = self._access.person("admin", create=True)
        return add_person(self._access.chain(), admin, name, wanted, lifetime)

    def revoke(self, name: str) -> None:
        """Their token, their standing grants and their votes on open requests stop counting."""
        revoke_person(self._access.chain(), self._access.person("admin"), name)

    def list(self) -> list[Person]:
        return [*people(self._access.chain()).values()]


class Secrets(Group):
    def set(self, name: str, value: str) -> None:
        """The ledger records that it was set, and never the value."""
        from labwarden.trust.secrets import set_secret

        person = self._access.person("admin", create=True)
        set_secret(self._access.store.folder, name, value)
        self._access.store.tell({"kind": "secret", "name": name, **person.signature()})

    def list(self) -> list[str]:
        """Their names."""
        from labwarden.trust.secrets import secret_names

        return secret_names(self._access.store.folder)
