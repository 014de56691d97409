"""The default store: one SQLite file in a folder, with full synchronous commits."""

from __future__ import annotations

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from labwarden.errors import BadInput, Error, NotOwner, StoreError
from labwarden.ledger import filesystem, schema
from labwarden.ledger.records import FORMAT
from labwarden.ledger.store import Lock, Store, refuse_newer

DATABASE = "ledger.db"


class SqliteStore(Store):
    def __init__(self, folder: Path, create: bool) -> None:
        self.folder = folder.absolute()
        self.location = str(self.folder)
        self._turn = threading.RLock()
        self._patience = float(os.environ.get("LABWARDEN_LOCK_TIMEOUT", 20))
        path = self.folder / DATABASE
        if not create and not path.exists():
            raise BadInput(
                f"There is no lab in {self.folder}. Start a run here to make one, "
                "or name yours with --store or LABWARDEN_STORE."
            )
        shared = filesystem.is_shared(self.folder)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                path, timeout=self._patience, isolation_level=None, check_same_thread=False
            )
            self._connection.text_factory = lambda raw: raw.decode(errors="surrogateescape")
            self._prepare("delete" if shared else "wal")
        except OSError as error:
            raise StoreError(f"Cannot make {self.folder}: {error.strerror}. Choose another store.") from None
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def _prepare(self, journal_mode: str) -> None:
        version = self.query("PRAGMA user_version")[0][0]
        refuse_newer(self.location, version)
        # EXTRA also syncs the folder after a rollback journal is removed, which is that mode's commit.
        self.execute(f"PRAGMA synchronous = {'FULL' if journal_mode == 'wal' else 'EXTRA'}")
        self.execute("PRAGMA fullfsync = ON")
        self._set_journal_mode(journal_mode)
        if version:
            return
        with self.transaction():
            if self.query("PRAGMA user_version")[0][0]:
                return  # another process made it first
            if (self.folder / "runs").exists():
                raise StoreError(
                    f"{self.folder / DATABASE} is empty or gone, but this lab has had runs. "
                    "Restore it from a backup, or move the folder away to start afresh."
                )
            for statement in schema.STATEMENTS:
                self.execute(statement)
            for table in schema.LEDGER_TABLES:
                for change in ("UPDATE", "DELETE"):
                    self.execute(
                        f"CREATE TRIGGER {table}_no_{change.lower()} BEFORE {change} ON {table}"
                        " BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
                    )
            self.execute(f"PRAGMA user_version = {FORMAT}")
            (self.folder / ".gitignore").write_text("*\n")
            self.found_lab()

    def _set_journal_mode(self, mode: str) -> None:
        deadline = time.monotonic() + self._patience
        while True:  # SQLite does not wait for this lock by itself
            try:
                self._connection.execute(f"PRAGMA journal_mode = {mode}").fetchall()
                return
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)

    def _explain(self, error: sqlite3.Error) -> Error:
        name = getattr(error, "sqlite_errorname", "")
        if name == "SQLITE_CONSTRAINT_PRIMARYKEY" and "records." in str(error):
            return NotOwner("Another process has taken over this run, so this one has stopped.")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            problem, step = "is locked by another program", "Close that program, then resume"
        elif name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            problem, step = "cannot be written: the disk is full or failing", "Free some space, then resume"
        elif name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")):
            problem, step = "cannot be opened for writing", "Check its permissions and the disk"
        else:
            problem, step = "is damaged", "Restore it from a backup"
        return StoreError(f"The store {self.folder} {problem} ({error}). No further action was taken. {step}.")

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self._turn:
            try:
                return self._connection.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._explain(error) from None

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        self.query(sql, parameters)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        with self._turn:
            if self._connection.in_transaction:
                yield
                return
            self.query("BEGIN IMMEDIATE")
            try:
                yield
                self.query("COMMIT")
            except BaseException:
                with contextlib.suppress(sqlite3.Error):
                    self._connection.rollback()
                raise

    def lock(self, name: str) -> Lock | None:
        return filesystem.take_lock(self.folder / "runs" / f"{name}.lock")

    def is_locked(self, name: str) -> bool:
        path = self.folder / "runs" / f"{name}.lock"
        if not path.exists():
            return False
        look = filesystem.take_lock(path, only_looking=True)
        if look is not None:
            look.release()
        return look is None

    def close(self) -> None:
        with self._turn:
            self._connection.close()
