"""`Lab` methods for a shared store and its workers."""

from __future__ import annotations

import os
from typing import Any

from labwarden.errors import BadInput, needs_extra
from labwarden.lab.base import PathLike
from labwarden.lab.oversight import Governing
from labwarden.ledger.opening import store_location


class Operating(Governing):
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
            from labwarden.runs.workers.code import Code
            from labwarden.runs.workers.worker import Settings, Worker
        except ImportError as error:
            raise needs_extra("A worker", error.name, "worker") from None
        try:
            settings = Settings(concurrency, seconds(patience), 0 if grace in (0, "0") else seconds(grace), host, port)
        except ValueError as error:
            raise BadInput(f"{error}.") from None
        if concurrency < 1 or not 1 <= settings.patience <= 86400:
            raise BadInput("A worker needs a concurrency of 1 or more, and a patience between a second and a day.")
        code = Code(os.fspath(file) for file in files)
        self._person("run", create=True)
        return Worker(self._chain(), code, settings, self.notify).run()

    def backup(self, folder: PathLike, *, keys: bool = True) -> dict[str, Any]:
        """A verified copy of the lab as it is now, which is itself a store. Runs may be live.

        With `keys` it holds this host's signing key and secrets, without which it can be read but not continued.
        """
        from labwarden.ledger.copying import copy_lab

        if "://" in os.fspath(folder) or not os.fspath(folder):
            raise BadInput("A backup goes to a folder. To move the lab to a server, use `labwarden store copy`.")
        self._person("admin" if keys else "view")
        return vars(copy_lab(self._store, store_location(folder), private=keys, gather=True))
