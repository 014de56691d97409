"""One connection to PostgreSQL, which comes back after a restart and explains its failures."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import itertools
import os
import re
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import psycopg
from psycopg import errors
from psycopg.conninfo import conninfo_to_dict
from psycopg.types.numeric import FloatLoader

from labwarden.errors import BadInput, Error, NotOwner, StoreError
from labwarden.ledger.location import Address
from labwarden.ledger.migrations import REVOKED

Rows = list[tuple[Any, ...]]

# Either end notices within half a minute that the other's host is gone.
_CLIENT = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    "fallback_application_name": "labwarden",
}
_SERVER = {
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "3",
    "tcp_user_timeout": "25s",
    # A process that is suspended in a transaction must not hold up the whole lab.
    "idle_in_transaction_session_timeout": "15s",
    "idle_session_timeout": "0",
    # Exclusion comes from the lab's lock, after which each statement must see all that was committed.
    "default_transaction_isolation": "read committed",
}
_OLDEST_SERVER = 140000

_links: weakref.WeakSet[Link] = weakref.WeakSet()


class Lost(StoreError):
    """The connection broke. A commit that was under way may or may not have happened."""


def lock_key(*names: str) -> int:
    """Advisory locks are numbers, and all schemas of a database share them."""
    return int.from_bytes(hashlib.sha256("/".join(("labwarden", *names)).encode()).digest()[:8], signed=True)


@functools.lru_cache(maxsize=512)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"'[^']*'|\?", lambda found: f"${next(numbers)}" if found[0] == "?" else found[0], sql)


def connect(address: Address) -> psycopg.Connection[Any]:
    try:
        options: dict[str, Any] = {**_CLIENT, **conninfo_to_dict(address.url), "client_encoding": "UTF8"}
    except (psycopg.Error, UnicodeError):  # libpq's own words would quote the password
        raise BadInput(
            f"{address.shown} is not a PostgreSQL URL. Check its options, as in "
            "postgresql://user@host:5432/database?sslmode=verify-full."
        ) from None
    return psycopg.connect(**options)


class Link:
    """Not safe to share between threads: the store takes turns on it."""

    def __init__(self, address: Address, patience: float) -> None:
        self.address = address
        self.patience = patience
        self.settings = {**_SERVER, "search_path": f'"{address.schema}"', "lock_timeout": f"{patience * 1000:.0f}"}
        #: Called on each later connection, to restore what ended with the last one.
        self.restore: Callable[[], None] = lambda: None
        #: When the connection last came back, by `time.monotonic`.
        self.regained = float("-inf")
        self._reachable = True
        self._closed = False
        self._open()
        _links.add(self)

    def _open(self) -> None:
        try:
            self.connection = connect(self.address)
        except psycopg.Error as error:
            raise self._lost(error) from None
        if self.connection.info.server_version < _OLDEST_SERVER:
            self.connection.close()
            raise BadInput(f"The server of {self.address.shown} is too old. Use PostgreSQL 14 or later.")
        self.connection.autocommit = True
        self.connection.adapters.register_loader("numeric", FloatLoader)  # as SQLite gives sums
        self._cursor = psycopg.RawCursor(self.connection)
        self.configure({})
        # An intent must be on disk before its action starts, whatever the server's default.
        self.run("SELECT set_config(name, 'on', false) FROM pg_settings WHERE name = ? AND setting = 'off'",
                 ("synchronous_commit",))  # fmt: skip

    def configure(self, settings: dict[str, str]) -> None:
        self.settings |= settings
        sql = "SELECT " + ", ".join("set_config(?, ?, false)" for _ in self.settings)
        self.run(sql, [part for setting in self.settings.items() for part in setting])

    def run(self, sql: str, parameters: Sequence[object] = ()) -> Rows:
        """One try, on the connection as it is."""
        try:
            self._cursor.execute(_numbered(sql), parameters or None)
            return self._cursor.fetchall() if self._cursor.rownumber is not None else []
        except (psycopg.Error, UnicodeError) as error:
            raise self._explain(error) from None

    def persist(self, attempt: Callable[[], Rows]) -> Rows:
        """Try until the server is back, so that a restart costs live runs only a pause."""
        deadline = None
        while True:
            try:
                if self.connection.closed and not self._closed:
                    self._open()
                    self.regained, self._reachable = time.monotonic(), True
                    self.restore()
                return attempt()
            except Lost:
                deadline = deadline or time.monotonic() + self.patience
                # Having waited in vain once, fail at once until the server is back.
                if self._closed or not self._reachable or time.monotonic() > deadline:
                    self._reachable = False
                    raise
                time.sleep(0.05)

    def _lost(self, error: Exception) -> Lost:
        said = " ".join(str(error).partition("\n")[0].removeprefix("connection failed:").split()).rstrip(".")
        return Lost(
            f"Cannot reach the store {self.address.shown} ({said}). No further action was taken. "
            "Check the server, the URL and the password, then resume."
        )

    def _explain(self, error: Exception) -> Error:
        if self.connection.closed:
            return self._lost(error)
        if isinstance(error, errors.UniqueViolation) and error.diag.table_name == "records":
            return NotOwner("Another process has taken over this run, so this one has stopped.")
        said = str(error).partition("\n")[0]
        if isinstance(error, psycopg.DataError | UnicodeError):
            return BadInput(f"The store cannot take this text ({said}). Use printable characters.")
        if REVOKED in said:
            problem, step = "refused a record", "See `labwarden key list`"
        elif isinstance(error, errors.LockNotAvailable):
            problem, step = "is locked by another program", "Close that program, then resume"
        elif isinstance(error, errors.DiskFull | errors.IoError):
            problem, step = "cannot be written: the disk is full or failing", "Free some space, then resume"
        elif isinstance(error, errors.InsufficientPrivilege | errors.ReadOnlySqlTransaction):
            problem, step = "may not be used in this way", "Check the role's rights, and that this is the primary"
        else:
            problem, step = "refused a statement", "See the server's log"
        return StoreError(f"The store {self.address.shown} {problem} ({said}). No further action was taken. {step}.")

    def close(self) -> None:
        self._closed = True
        self.connection.close()


def _drop_inherited_sockets() -> None:
    """A forked helper that outlives us must not keep our connection, and so our locks, alive."""
    for link in list(_links):
        with contextlib.suppress(psycopg.Error, OSError), open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), link.connection.fileno())


os.register_at_fork(after_in_child=_drop_inherited_sockets)
