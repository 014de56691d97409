"""`lab.people`: who may see, run, approve and steer."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from labwarden.errors import BadInput
from labwarden.lab.base import Group

if TYPE_CHECKING:
    from labwarden.trust.people import Person


class People(Group):
    def add(self, name: str, scopes: Iterable[str] = ("view", "approve"), lasts: str | float | None = None) -> str:
        """Returns their token, which is shown only now. An earlier token of theirs stops working."""
        from labwarden.trust.people import add_person
        from labwarden.values.units import seconds

        try:
            lifetime = None if lasts is None else seconds(lasts)
        except ValueError as error:
            raise BadInput(f"{error}.") from None
        wanted = scopes.replace(",", " ").split() if isinstance(scopes, str) else scopes
        admin = self._person("admin", create=True)
        return add_person(self._chain(), admin, name, wanted, lifetime)

    def revoke(self, name: str) -> None:
        """Their token, their standing grants and their votes on open requests stop counting."""
        from labwarden.trust.people import revoke_person

        revoke_person(self._chain(), self._person("admin"), name)

    def list(self) -> list[Person]:
        from labwarden.trust.people import people

        return [*people(self._chain()).values()]
