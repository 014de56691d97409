"""`lab.people`: who may see, run, approve and steer."""

from __future__ import annotations

from collections.abc import Iterable

from labwarden.errors import BadInput
from labwarden.lab.base import Group
from labwarden.trust.people import Person, add_person, people, revoke_person
from labwarden.values.units import seconds


class People(Group):
    def add(self, name: str, scopes: Iterable[str] = ("view", "approve"), lasts: str | float | None = None) -> str:
        """Returns their token, which is shown only now. An earlier token of theirs stops working."""
        try:
            lifetime = None if lasts is None else seconds(lasts)
        except ValueError as error:
            raise BadInput(f"{error}.") from None
        wanted = scopes.replace(",", " ").split() if isinstance(scopes, str) else scopes
        admin = self._access.person("admin", create=True)
        return add_person(self._access.chain(), admin, name, wanted, lifetime)

    def revoke(self, name: str) -> None:
        """Their token, their standing grants and their votes on open requests stop counting."""
        revoke_person(self._access.chain(), self._access.person("admin"), name)

    def list(self) -> list[Person]:
        return [*people(self._access.chain()).values()]
