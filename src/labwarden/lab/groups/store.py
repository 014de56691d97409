"""`lab.store`: where the lab is kept. `lab.keys`: the keys that sign its ledger."""

from __future__ import annotations

import os
from pathlib import Path

from labwarden.errors import BadInput
from labwarden.lab.base import Group
from labwarden.ledger.migrations import LATEST
from labwarden.ledger.opening import store_location
from labwarden.ledger.runs import count_rows, unfinished_runs
from labwarden.runs.options import PathLike
from labwarden.values.canonical import Row, text_digest


class StoreGroup(Group):
    @property
    def location(self) -> str:
        """A folder, or a PostgreSQL URL without its password."""
        return self._access.store.location

    @property
    def folder(self) -> Path:
        """Where this host keeps its key, its secrets and the tools' work folders."""
        return self._access.store.folder

    @property
    def exists(self) -> bool:
        """The first run makes the store."""
        return self._access.exists

    def info(self) -> Row:
        self._access.person("view")
        store, places = self._access.store, self._access.store.artifact_places()
        default = "the database" if store.is_shared else str(store.folder / "artifacts")
        about = {"store": store.location, "layout": LATEST, "folder": str(store.folder)}
        return {**about, "artifacts": places[0].place if places else default, **count_rows(store)}

    def copy(self, to: PathLike) -> Row:
        """Copy the lab to a new folder or PostgreSQL schema. `unfinished` runs must go on in one of the two only."""
        from labwarden.ledger.copying import copy_lab

        if not os.fspath(to):
            raise BadInput("Name the new store: a folder, or a PostgreSQL URL.")
        self._access.person("admin")
        unfinished = unfinished_runs(self._access.store)
        if live := sorted(self._access.store.locked(unfinished)):
            raise BadInput(
                f"Run {live[0]} is live, and the copy would repeat what it does from now on. "
                "Drain the workers or run `labwarden stop` first. To copy a busy lab, use `labwarden backup`."
            )
        copied = copy_lab(self._access.store, store_location(to), private=True, gather=False)
        return {**vars(copied), "unfinished": len(unfinished)}

    def artifacts(self, place: PathLike) -> str:
        """From now on, every host keeps values over 1 MB in this folder or fsspec URL. Earlier ones stay put."""
        from labwarden.ledger.artifacts import Artifacts, read_place

        artifacts = Artifacts(read_place(os.fspath(place)))
        person, probe = self._access.person("admin", create=True), "null"
        artifacts.put(text_digest(probe), probe)  # a place that does not work fails here, not in a run
        if artifacts.get(text_digest(probe)) != probe:
            raise BadInput(f"{artifacts.place} does not give back what is written to it. Choose another place.")
        self._access.store.tell({"kind": "artifacts", "place": artifacts.place, **person.signature()})
        return artifacts.place


class Keys(Group):
    def show(self) -> Row:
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

    def revoke(self, key: str, *, reason: str | None = None) -> Row:
        """Nothing that this key signs from now on counts. What it has signed, other keys included, stays valid."""
        from labwarden.ledger.hosts import revoke_key

        return revoke_key(self._access.store, key, reason, self._access.person("admin").signature())

    def list(self) -> list[Row]:
        """Every key that has signed for the lab, oldest first."""
        from labwarden.ledger.hosts import list_keys

        return list_keys(self._access.store)
