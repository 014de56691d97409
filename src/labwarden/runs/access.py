"""A lab as one person has opened it. Whatever acts on runs is given this, and asks it for the scope that it needs."""

from __future__ import annotations

import threading
from dataclasses import dataclass, field
from typing import Protocol

from labwarden.define.scripts import stop_if_being_loaded
from labwarden.ledger.journal import Journal
from labwarden.ledger.opening import open_store, store_exists
from labwarden.ledger.reading import Listed, listed_runs
from labwarden.ledger.records import Kind
from labwarden.ledger.store import Store
from labwarden.trust.contract_source import ContractSource
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.people import Person, identify
from labwarden.values.imports import imported


class HasId(Protocol):
    @property
    def id(self) -> str: ...


#: A run or a request, or the start of its id.
Named = str | HasId


class Connection:
    """The store, opened when it is first needed. Everyone who acts in a process shares one."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._chain: LabChain | None = None
        self._opening = threading.Lock()

    def open(self, create: bool) -> LabChain:
        with self._opening:
            if self._chain is None:
                self._chain = LabChain(open_store(self.location, create))
            return self._chain

    def close(self) -> None:
        if self._chain is not None:
            if finish := imported("labwarden.trust.courier", "finish"):
                finish(self._chain.store)
            self._chain.store.close()
            self._chain = None


@dataclass(frozen=True)
class Access:
    connection: Connection
    #: With none, the lab's owner acts from their own account.
    token: str | None = field(repr=False)
    #: That new runs get. It is read again for each.
    contract: ContractSource | None

    @property
    def exists(self) -> bool:
        return store_exists(self.connection.location)

    @property
    def store(self) -> Store:
        return self.connection.open(create=False).store

    def chain(self, create: bool = False) -> LabChain:
        return self.connection.open(create).refresh()

    def person(self, scope: str, create: bool = False) -> Person:
        """Looked up each time, so that a revoked token stops working at once."""
        if scope in ("run", "approve", "steer"):
            stop_if_being_loaded()
        return identify(self.chain(create), self.token).require(scope)

    def told(self, kind: type[Kind]) -> list[Kind]:
        """The lab chain's records of a kind, oldest first."""
        return self.chain().of_kind(kind) if self.exists else []

    def runs(self) -> list[Listed]:
        """Oldest first."""
        return listed_runs(self.store) if self.exists else []

    def run_id(self, run: Named) -> str:
        return self.store.resolve("runs", run) if isinstance(run, str) else run.id

    def request_id(self, request: Named) -> str:
        return self.store.resolve("requests", request) if isinstance(request, str) else request.id

    def journal(self, run: Named) -> Journal:
        return Journal.load(self.store, self.run_id(run))

    def environment(self) -> dict[str, str]:
        """The variables with which another process opens this lab as the same person."""
        return {"LABWARDEN_STORE": self.connection.location, "LABWARDEN_TOKEN": self.token or ""}
