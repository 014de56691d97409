"""What every group of `Lab` methods stands on: the store, the lab chain, and who is acting."""

from __future__ import annotations

import copy
import os
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from labwarden.define.scripts import stop_if_being_loaded
from labwarden.ledger.opening import open_store, store_exists, store_location
from labwarden.ledger.store import Store
from labwarden.trust.lab_chain import LabChain

if TYPE_CHECKING:
    from labwarden.lab.lab import Lab
    from labwarden.lab.run import Run
    from labwarden.ledger.journal import Journal
    from labwarden.trust.contract import Contract
    from labwarden.trust.people import Person

PathLike = str | os.PathLike[str]
ContractSource = PathLike | Mapping[str, Any]
Row = dict[str, Any]


def read_contract(source: ContractSource | None) -> Contract | None:
    if source is None:
        return None
    from labwarden.trust.contract_file import load_contract, parse_contract

    if isinstance(source, Mapping):
        import json

        return parse_contract(json.dumps(source, indent=1, ensure_ascii=False, default=os.fspath))
    return load_contract(os.fspath(source))


class _Connection:
    """Shared by the views that `Lab.acting_as` makes."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.chain: LabChain | None = None
        self._opening = threading.Lock()

    def open(self, create: bool) -> LabChain:
        with self._opening:
            if self.chain is None:
                self.chain = LabChain(open_store(self.location, create))
            return self.chain


class _Part:
    """Members with a leading underscore are for labwarden's own code, fronts included, and may change."""

    _connection: _Connection
    _token: str | None

    @property
    def _exists(self) -> bool:
        return store_exists(self._connection.location)

    @property
    def _store(self) -> Store:
        return self._connection.open(create=False).store

    def _chain(self, create: bool = False) -> LabChain:
        return self._connection.open(create).refresh()

    def _person(self, scope: str, create: bool = False) -> Person:
        from labwarden.trust.people import identify

        if scope in ("run", "approve", "steer"):
            stop_if_being_loaded()
        return identify(self._chain(create), self._token).require(scope)

    def _run_id(self, run: str | Run) -> str:
        return self._store.resolve("runs", run) if isinstance(run, str) else run.id

    def _journal(self, run: str | Run) -> Journal:
        from labwarden.ledger.journal import Journal

        return Journal.load(self._store, self._run_id(run))


class Group(_Part):
    """The methods of one group of commands, such as `lab.people.list`."""

    def __init__(self, lab: Lab) -> None:
        self._lab, self._connection, self._token = lab, lab._connection, lab._token


class LabBase(_Part):
    def __init__(
        self,
        contract: ContractSource | None = None,
        store: PathLike | None = None,
        *,
        token: str | None = None,
    ) -> None:
        """`store` is a folder or a PostgreSQL URL; the first run makes it. `token` says who is acting."""
        read_contract(contract)  # a mistake shows here, and the file is read again for each run
        self.contract = contract if contract is None or isinstance(contract, Mapping) else os.path.abspath(contract)
        self._connection = _Connection(store_location(store))
        self._token = token if token is not None else os.environ.get("LABWARDEN_TOKEN") or None

    def acting_as(self, token: str) -> Self:
        """The same lab, with every action checked and recorded as this token's holder."""
        other = copy.copy(self)
        other._token = token
        return other

    def _environment(self) -> dict[str, str]:
        """The variables with which another process opens this lab as the same person."""
        return {"LABWARDEN_STORE": self._connection.location, "LABWARDEN_TOKEN": self._token or ""}

    def close(self) -> None:
        if self._connection.chain is not None:
            self._connection.chain.store.close()
            self._connection.chain = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
