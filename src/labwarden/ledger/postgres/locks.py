"""Locks on PostgreSQL, where a lock can end while its holder lives on, frozen or cut off.

An advisory lock says who has a name now. A row in `holders` says who has had it and not let go. Such a
holder counts as dead only on its own host, where the kernel has freed a file that it kept locked.
"""

from __future__ import annotations

import contextlib
import secrets
import socket
from typing import TYPE_CHECKING
from urllib.parse import quote

from labwarden.errors import Error
from labwarden.ledger import filesystem
from labwarden.ledger.postgres.link import lock_key

if TYPE_CHECKING:
    from labwarden.ledger.postgres.store import PostgresStore

_HOST = quote(socket.gethostname(), safe="")


class AdvisoryLock:
    def __init__(self, locks: Locks, name: str, proves_death: bool) -> None:
        self._locks: Locks | None = locks
        self._name = name
        self.proves_death = proves_death

    def release(self) -> None:
        locks, self._locks = self._locks, None
        if locks is not None:
            locks.release(self._name)


class Locks:
    def __init__(self, store: PostgresStore) -> None:
        self._store = store
        self._holder = f"{_HOST}@{secrets.token_hex(8)}"
        self._alive: filesystem.FileLock | None = None
        self._held: set[str] = set()
        #: Names that were let go while the server was away, and whose rows are still there.
        self._owed: set[str] = set()
        #: Names whose rows stay until this process dies.
        self._kept: set[str] = set()

    def _key(self, name: str) -> int:
        return lock_key(self._store.address.schema, "lock", name)

    def _try(self, name: str) -> bool:
        return bool(self._store.query("SELECT pg_try_advisory_lock(?)", (self._key(name),))[0][0])

    def take(self, name: str) -> AdvisoryLock | None:
        with self._store.turn:
            try:
                return self._take(name)
            except Error:
                # The lock may have been meant to cover an action that goes on after its run lets go.
                self._kept |= self._held
                raise

    def _take(self, name: str) -> AdvisoryLock | None:
        store = self._store
        if name in self._held or not self._try(name):
            return None
        self._held.add(name)
        self._owed.discard(name)
        try:
            self._alive = self._alive or filesystem.take_lock(store.folder / "processes" / self._holder)
            store.execute("INSERT INTO holders VALUES (?, ?) ON CONFLICT DO NOTHING", (name, self._holder))
            return AdvisoryLock(self, name, name not in self._kept and not self._others_may_live(name))
        except BaseException:
            self.release(name)
            raise

    def _others_may_live(self, name: str) -> bool:
        sql, about = "SELECT holder FROM holders WHERE name = ? AND holder <> ?", (name, self._holder)
        others = self._store.query(sql, about)
        for (holder,) in others:
            if self._is_dead(holder):
                self._store.execute("DELETE FROM holders WHERE holder = ?", (holder,))
                (self._store.folder / "processes" / holder).unlink(missing_ok=True)
        return bool(others and self._store.query(sql, about))  # another process may have struck them off too

    def _is_dead(self, holder: str) -> bool:
        host, _, token = holder.partition("@")
        path = self._store.folder / "processes" / holder
        return host == _HOST and token.isalnum() and path.exists() and not filesystem.is_locked(path)

    def release(self, name: str) -> None:
        with self._store.turn:
            self._held.discard(name)
            self._owed.add(name)
            with contextlib.suppress(Error):  # the lock ended with the connection, and `restore` does the rest
                self.settle()

    def settle(self) -> None:
        for name in list(self._owed):
            if name not in self._kept:
                self._store.link.run("DELETE FROM holders WHERE name = ? AND holder = ?", (name, self._holder))
            self._store.link.run("SELECT pg_advisory_unlock(?)", (self._key(name),))
            self._owed.discard(name)
        if self._alive is not None and not (self._held or self._kept):
            (self._store.folder / "processes" / self._holder).unlink(missing_ok=True)
            self._alive.release()
            self._alive = None

    def restore(self) -> None:
        """Take our locks again. Where another process was first, its next record fences us out."""
        for name in self._held:
            self._store.link.run("SELECT pg_try_advisory_lock(?)", (self._key(name),))
        self.settle()

    def is_locked(self, name: str) -> bool:
        return name in self._held or bool(self.locked([name]))

    def locked(self, names: list[str]) -> set[str]:
        rows = self._store.query(
            "SELECT (classid::bigint << 32) | objid::bigint FROM pg_locks WHERE locktype = 'advisory' AND granted"
            " AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"
        )
        keys = {key for (key,) in rows}
        return {name for name in names if name in self._held or self._key(name) in keys}

    def may_be_held(self, name: str) -> bool:
        return self.is_locked(name) or self._others_may_live(name)
