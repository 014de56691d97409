"""`lab.secrets`: values that tools may read and the ledger never holds."""

from __future__ import annotations

from labwarden.lab.base import Group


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
