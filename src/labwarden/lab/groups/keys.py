"""`lab.keys`: the keys that sign the ledger."""

from __future__ import annotations

import os
from typing import Any

from labwarden.lab.base import Group
from labwarden.runs.options import PathLike


class Keys(Group):
    def show(self) -> dict[str, Any]:
        """This host's public key, which a new host gives to `add` on a trusted one."""
        from labwarden.ledger.hosts import own_key

        key = own_key(self._access.store).public
        is_trusted = any(row["key"] == key.key_id and not (row["retired"] or row["revoked"]) for row in self.list())
        return {"key": key.key_id, "public_key": key.text, "host": os.uname().nodename, "trusted": is_trusted}

    def add(self, public_key: PathLike, *, host: str | None = None) -> str:
        """Trust another host's key, given as text or as a PEM file. Returns its id."""
        from labwarden.ledger.hosts import add_key

        return add_key(self._access.store, os.fspath(public_key), host, self._access.person("admin").signature())

    def rotate(self) -> str:
        """Replace this host's key, and return the new one's id. What the old one signed still verifies."""
        from labwarden.ledger.hosts import rotate_key

        return rotate_key(self._access.store, self._access.person("admin").signature())

    def revoke(self, key: str, *, reason: str | None = None) -> dict[str, Any]:
        """Nothing that this key signs from now on counts. What it has signed, other keys included, stays valid."""
        from labwarden.ledger.hosts import revoke_key

        return revoke_key(self._access.store, key, reason, self._access.person("admin").signature())

    def list(self) -> list[dict[str, Any]]:
        """Every key that has signed for the lab, oldest first."""
        from labwarden.ledger.hosts import list_keys

        return list_keys(self._access.store)
