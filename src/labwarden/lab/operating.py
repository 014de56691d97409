"""`Lab` methods for a shared store and its workers."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Unpack, cast

from labwarden.errors import BadInput
from labwarden.lab.base import LabBase, PathLike
from labwarden.lab.run import Run
from labwarden.lab.running import RunOptions
from labwarden.ledger.opening import store_location

if TYPE_CHECKING:
    from labwarden.lab.lab import Lab
    from labwarden.runtime.agents import Agent


class Operating(LabBase):
    def detach(
        self, agent: Agent[..., Any] | str, input: Mapping[str, Any] | None = None, **options: Unpack[RunOptions]
    ) -> Run:
        """Check and record a run, and leave it for a worker that has its file."""
        if options.get("wait") or options.get("observer"):
            raise BadInput("A detached run goes on in another process. Follow it with `labwarden status --watch`.")
        launch = cast("Lab", self)._create(agent, input, options)
        launch.release()
        return Run(self.store, launch.run_id)

    def work(
        self,
        *files: PathLike,
        concurrency: int = 32,
        patience: float | str = 15,
        grace: float | str = 20,
        host: str = "127.0.0.1",
        port: int | None = None,
    ) -> dict[str, Any]:
        """Be a worker for these workflow files until SIGTERM or Ctrl-C. It needs a process to itself.

        A worker that is silent for `patience` is replaced. One that drains gives computations `grace` to finish.
        """
        from labwarden.values.units import seconds

        try:
            from labwarden.lab.workers.code import Code
            from labwarden.lab.workers.worker import Settings, Worker
        except ImportError as error:
            raise BadInput(f"A worker needs {error.name}. Install labwarden's `worker` extra.") from None
        try:
            settings = Settings(concurrency, seconds(patience), 0 if grace in (0, "0") else seconds(grace), host, port)
        except ValueError as error:
            raise BadInput(f"{error}.") from None
        if concurrency < 1 or not 1 <= settings.patience <= 86400:
            raise BadInput("A worker needs a concurrency of 1 or more, and a patience between a second and a day.")
        code = Code(os.fspath(file) for file in files)
        self._person("run", create=True)
        return Worker(self._chain(), code, settings, cast("Lab", self).notify).run()

    def backup(self, folder: PathLike, keys: bool = True) -> dict[str, Any]:
        """A verified copy of the lab as it is now, which is itself a store. Runs may be live.

        With `keys` it holds this host's signing key and secrets, without which it can be read but not continued.
        """
        from labwarden.ledger.copying import copy_lab

        if "://" in os.fspath(folder) or not os.fspath(folder):
            raise BadInput("A backup goes to a folder. To move the lab to a server, use `labwarden store copy`.")
        self._person("admin" if keys else "view")
        return vars(copy_lab(self.store, store_location(folder), private=keys, gather=True))

    def copy_store(self, to: PathLike) -> dict[str, Any]:
        """Copy the lab to a new folder or PostgreSQL schema. `unfinished` runs must go on in one of the two only."""
        from labwarden.ledger.copying import copy_lab

        if not os.fspath(to):
            raise BadInput("Name the new store: a folder, or a PostgreSQL URL.")
        self._person("admin")
        sql = "SELECT id FROM runs WHERE status IN ('running', 'waiting', 'paused') OR id IN (SELECT run FROM holds)"
        unfinished = [run for (run,) in self.store.query(sql)]
        if live := sorted(self.store.locked(unfinished)):
            raise BadInput(
                f"Run {live[0]} is live, and the copy would repeat what it does from now on. "
                "Drain the workers or run `labwarden stop` first. To copy a busy lab, use `labwarden backup`."
            )
        copied = copy_lab(self.store, store_location(to), private=True, gather=False)
        return {**vars(copied), "unfinished": len(unfinished)}

    def store_info(self) -> dict[str, Any]:
        from labwarden.ledger.migrations import LATEST

        self._person("view")
        store, places = self.store, self.store.artifact_places()
        default = "the database" if store.is_shared else str(store.folder / "artifacts")
        counts = {table: store.query(f"SELECT COUNT(*) FROM {table}")[0][0] for table in ("runs", "records")}
        about = {"store": store.location, "format": LATEST, "folder": str(store.folder)}
        return {**about, "artifacts": places[0].place if places else default, **counts}

    def set_artifacts(self, place: PathLike) -> str:
        """From now on, every host keeps values over 1 MB in this folder or fsspec URL. Earlier ones stay put."""
        from labwarden.ledger.artifacts import Artifacts, read_place
        from labwarden.values.canonical import text_digest

        artifacts = Artifacts(read_place(os.fspath(place)))
        person, probe = self._person("admin", create=True), "null"
        artifacts.put(text_digest(probe), probe)  # a place that does not work fails here, not in a run
        if artifacts.get(text_digest(probe)) != probe:
            raise BadInput(f"{artifacts.place} does not give back what is written to it. Choose another place.")
        self.store.tell("artifacts", {"place": artifacts.place, **person.signature()})
        return artifacts.place

    def signing_keys(self) -> list[dict[str, Any]]:
        """Every key that has signed for the lab, oldest first."""
        from labwarden.ledger.hosts import list_keys

        return list_keys(self.store)

    def host_key(self) -> dict[str, Any]:
        """This host's public key, which a new host gives to `add_key` on a trusted one."""
        from labwarden.ledger.hosts import own_key

        key = own_key(self.store).public
        is_trusted = any(row["key"] == key.key_id and not row["retired"] for row in self.signing_keys())
        return {"key": key.key_id, "public_key": key.text, "host": os.uname().nodename, "trusted": is_trusted}

    def add_key(self, public_key: PathLike, host: str | None = None) -> str:
        """Trust another host's key, given as text or as a PEM file. Returns its id."""
        from labwarden.ledger.hosts import add_key

        return add_key(self.store, os.fspath(public_key), host, self._person("admin").signature())

    def rotate_key(self) -> str:
        """Replace this host's key, and return the new one's id. What the old one signed still verifies."""
        from labwarden.ledger.hosts import rotate_key

        return rotate_key(self.store, self._person("admin").signature())
