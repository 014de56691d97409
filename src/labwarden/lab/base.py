"""What the methods of `Lab` stand on: who is acting in which lab, and how a run or a request is found."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping
from typing import Self

from labwarden.account.forks import with_outdated
from labwarden.lab.run import Run
from labwarden.ledger.opening import store_location
from labwarden.ledger.reading import find_request
from labwarden.ledger.store import Store
from labwarden.runs.access import Access, Connection
from labwarden.runs.options import PathLike
from labwarden.trust.contract_source import ContractSource, read_contract
from labwarden.trust.requests import Request, view_now


class LabBase:
    """Members with a leading underscore are for labwarden's own code, fronts included, and may change."""

    def __init__(
        self, contract: ContractSource | None = None, store: PathLike | None = None, *, token: str | None = None
    ) -> None:
        """`store` is a folder or a PostgreSQL URL; the first run makes it. `token` says who is acting."""
        read_contract(contract)  # a mistake shows here, and the file is read again for each run
        self.contract: ContractSource | None = (
            contract if contract is None or isinstance(contract, Mapping) else os.path.abspath(contract)
        )
        self._connection = Connection(store_location(store))
        self._token = token if token is not None else os.environ.get("LABWARDEN_TOKEN") or None

    def acting_as(self, token: str) -> Self:
        """The same lab, with every action checked and recorded as this token's holder."""
        other = copy.copy(self)
        other._token = token
        return other

    @property
    def _access(self) -> Access:
        return Access(self._connection, self._token, self.contract)

    @property
    def _store(self) -> Store:
        return self._access.store

    def get(self, run: str | Run) -> Run:
        """A run, by its id or a unique prefix of it."""
        return Run(self._store, self._access.run_id(run))

    def request(self, request: str | Request) -> Request:
        found = view_now(self._access.chain(), *find_request(self._store, self._access.request_id(request)))
        return with_outdated(self._store, [found])[0]

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


class Group:
    """The methods of one group of commands, such as `lab.people.list`."""

    def __init__(self, lab: LabBase) -> None:
        self._lab = lab

    @property
    def _access(self) -> Access:
        return self._lab._access
