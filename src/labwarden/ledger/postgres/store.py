"""The store for a team: one PostgreSQL schema, which any number of hosts share."""

from __future__ import annotations

import contextlib
import re
import threading
from collections.abc import Iterator, Sequence

import psycopg

from labwarden.errors import BadInput, Error
from labwarden.ledger import migrations
from labwarden.ledger.location import Address, home
from labwarden.ledger.postgres.link import Link, Lost, Rows, lock_key
from labwarden.ledger.postgres.locks import Locks
from labwarden.ledger.records import LAB, Unchecked
from labwarden.ledger.store import Founder, Lock, Store, Watcher, lock_patience


def schema_version(link: Link) -> int:
    # Not to_regclass, whose cache can miss a table that was made while we waited for the lab's lock.
    sql = "SELECT 1 FROM pg_tables WHERE schemaname = ? AND tablename = 'migrations'"
    return link.run("SELECT MAX(version) FROM migrations")[0][0] if link.run(sql, (link.address.schema,)) else 0


def holds_a_lab(address: Address) -> bool:
    with contextlib.closing(Link(address, lock_patience())) as link:
        return schema_version(link) > 0


class PostgresStore(Store):
    is_shared = True

    def __init__(self, address: Address, create: bool, founder: Founder | None = None) -> None:
        self.address = address
        self.location = address.shown
        self.turn = threading.RLock()
        self.link = Link(address, lock_patience())
        self._locks = Locks(self)
        self._in_transaction = False
        self._begin = f"BEGIN; SELECT pg_advisory_xact_lock({lock_key(address.schema)})"
        self.link.restore = self._locks.restore
        try:
            self._prepare(create, founder)
        except BaseException:
            self.close()
            raise

    def _prepare(self, create: bool, founder: Founder | None) -> None:
        version = schema_version(self.link)
        if not version and not create:
            raise BadInput(f"There is no lab in {self.location}. Start a run or a worker there to make one.")
        if migrations.is_behind(self.location, version):
            with self.transaction():
                self._migrate(schema_version(self.link), founder)  # another process may have been first
        first = self.record(LAB, 0)
        named = first and re.search(r'"key":"(\w+)"', first.body)  # `verify` must open a damaged store too
        self.settle_in(named[1] if named else "")

    def settle_in(self, first_key: str) -> None:
        self.folder = home() / (first_key or "damaged")

    def _migrate(self, version: int, founder: Founder | None) -> None:
        self.execute("SET LOCAL idle_in_transaction_session_timeout = 0")  # a copy can take hours
        if not version:
            # A role may own a schema without the right to make one.
            if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = ?", (self.address.schema,)):
                self.execute(f'CREATE SCHEMA "{self.address.schema}"')
            self.execute("CREATE TABLE migrations (version INTEGER PRIMARY KEY, applied TIMESTAMPTZ DEFAULT now())")
        for number, statements in migrations.after(version, "postgres"):
            self.execute("; ".join(statements))
            self.execute("INSERT INTO migrations VALUES (?)", (number,))
        if not version:
            (founder or Store.found_lab)(self)

    def query(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        with self.turn:
            if self._in_transaction:
                return self.link.run(sql, parameters)
            return self.link.persist(lambda: self.link.run(sql, parameters))

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> None:
        self.query(sql, parameters)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self.turn:
            if self._in_transaction:
                yield
                return
            try:
                self.link.persist(lambda: self.link.run(self._begin))
                self._in_transaction = True
                yield
                # After a failed statement COMMIT would roll back in silence, but this fails aloud.
                self.link.run("SELECT; COMMIT")
            except BaseException:
                with contextlib.suppress(Error):
                    self.link.run("ROLLBACK")
                    self._locks.settle()
                raise
            finally:
                self._in_transaction = False

    def append(self, records: Sequence[Unchecked], blobs: dict[str, str] | None = None) -> None:
        with self.turn:
            try:
                super().append(records, blobs)
            except Error as error:
                if self._in_transaction or not records:
                    raise
                # The connection may have broken between the commit and its answer.
                stored = self.record(records[-1].chain, records[-1].seq)
                if stored is None and isinstance(error, Lost):
                    super().append(records, blobs)
                elif stored is None or stored.body != records[-1].body:
                    raise

    def lock(self, name: str) -> Lock | None:
        return self._locks.take(name)

    def is_locked(self, name: str) -> bool:
        return self._locks.is_locked(name)

    def locked(self, names: list[str]) -> set[str]:
        return self._locks.locked(names) if names else set()

    def may_be_held(self, name: str) -> bool:
        return self._locks.may_be_held(name)

    def forfeit_locks_after(self, silence: float) -> None:
        limit = f"{silence * 1000:.0f}"
        with self.turn:
            self.link.configure({"idle_session_timeout": limit, "idle_in_transaction_session_timeout": limit})

    @property
    def regained(self) -> float:
        return self.link.regained

    @contextlib.contextmanager
    def watch(self) -> Iterator[Watcher]:
        with contextlib.closing(Link(self.address, self.link.patience)) as link:

            def listen() -> None:
                link.run(f'LISTEN "{self.address.schema}"')

            link.restore = listen
            listen()
            yield lambda timeout: _wait_for_news(link, timeout)

    def close(self) -> None:
        with self.turn:
            self.link.close()


def _wait_for_news(link: Link, timeout: float) -> bool:
    try:
        return bool(list(link.connection.notifies(timeout=timeout, stop_after=1)))
    except psycopg.Error:
        link.persist(lambda: link.run("SELECT"))
        return True  # whatever was said meanwhile was missed
