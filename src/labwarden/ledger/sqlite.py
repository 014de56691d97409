"""The default store: one SQLite file in a folder, with full synchronous commits."""

from __future__ import annotations

import contextlib
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from labwarden.errors import BadInput, Error, NotOwner, StoreError
from labwarden.ledger import filesystem, migrations
from labwarden.ledger.store import Founder, Lock, Store, Watcher, lock_patience

DATABASE = "ledger.db"
# Before this version, a write during another connection's checkpoint can corrupt the file (the "WAL-reset bug" of
# sqlite.org/wal.html). A checkpoint runs inside the statement that commits, so there our writers take turns.
_CHECKPOINTS_SAFELY = (3, 51, 3)


class SqliteStore(Store):
    def __init__(self, folder: Path, create: bool, founder: Founder | None = None) -> None:
        self.folder = folder.absolute()
        self.location = str(self.folder)
        self._turn = threading.RLock()
        self._patience = lock_patience()
        self._turnstile: filesystem.Turnstile | None = None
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
            if not shared and sqlite3.sqlite_version_info < _CHECKPOINTS_SAFELY:
                self._turnstile = filesystem.Turnstile(self.folder)
                weakref.finalize(self, self._turnstile.release)
            self._prepare("delete" if shared else "wal", founder)
        except OSError as error:
            raise StoreError(f"Cannot make {self.folder}: {error.strerror}. Choose another store.") from None
        except sqlite3.Error as error:
            raise self._explain(error) from None

    def _prepare(self, journal_mode: str, founder: Founder | None) -> None:
        is_behind = migrations.is_behind(self.location, self.version)
        # EXTRA also syncs the folder after a rollback journal is removed, which is that mode's commit.
        self.query(f"PRAGMA synchronous = {'FULL' if journal_mode == 'wal' else 'EXTRA'}")
        self.query("PRAGMA fullfsync = ON")
        # Small pages waste little on records of a few KB, and a short log is reused, which is cheaper to sync.
        self.query("PRAGMA page_size = 512")
        self.query("PRAGMA wal_autocheckpoint = 1000")
        self._set_journal_mode(journal_mode)
        if is_behind:
            with self.transaction():
                self._migrate(self.version, founder)  # another process may have been first

    def give_up_durability(self) -> None:
        """For a throwaway store, whose commits need not wait for the disk."""
        self.execute("PRAGMA synchronous = OFF")

    @property
    def version(self) -> int:
        return int(self.query("PRAGMA user_version")[0][0])

    def _migrate(self, version: int, founder: Founder | None) -> None:
        if not version and (self.folder / "runs").exists():
            raise StoreError(
                f"{self.folder / DATABASE} is empty or gone, but this lab has had runs. "
                "Restore it from a backup, or move the folder away to start afresh."
            )
        for number, statements in migrations.after(version, "sqlite"):
            for statement in statements:
                self.execute(statement)
            self.execute(f"PRAGMA user_version = {number}")
        if not version:
            (self.folder / ".gitignore").write_text("*\n")
            (founder or Store.found_lab)(self)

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
        if migrations.REVOKED in str(error):
            problem, step = "refused a record", "See `labwarden key list`"
        elif name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            problem, step = "is locked by another program", "Close that program, then resume"
        elif name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            problem, step = "cannot be written: the disk is full or failing", "Free some space, then resume"
        elif name.startswith(("SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")):
            problem, step = "cannot be opened for writing", "Check its permissions and the disk"
        else:
            problem, step = "is damaged", "Restore it from a backup"
        return StoreError(f"The store {self.folder} {problem} ({error}). No further action was taken. {step}.")

    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]:
        with self._turn:
            try:
                return self._connection.execute(sql, parameters).fetchall()
            except sqlite3.Error as error:
                raise self._explain(error) from None

    def execute(self, sql: str, parameters: Sequence[object] = ()) -> None:
        with self._turn:
            if self._connection.in_transaction:
                self.query(sql, parameters)
                return
            self._begin_writing()
            try:
                self.query(sql, parameters)
            finally:
                self._end_writing()

    def _begin_writing(self) -> None:
        if self._turnstile and not self._turnstile.enter(self._patience):
            error = sqlite3.OperationalError("database is locked")
            error.sqlite_errorname = "SQLITE_BUSY"
            raise self._explain(error)

    def _end_writing(self) -> None:
        if self._turnstile:
            self._turnstile.leave()

    def transaction(self) -> AbstractContextManager[object]:
        with self._turn:  # so an open transaction is this thread's own
            return self._turn if self._connection.in_transaction else self._new_transaction()

    @contextlib.contextmanager
    def _new_transaction(self) -> Iterator[None]:
        with self._turn:
            self._begin_writing()
            try:
                self.query("BEGIN IMMEDIATE")
                yield
                self.query("COMMIT")
            except BaseException:
                with contextlib.suppress(sqlite3.Error):
                    self._connection.rollback()
                raise
            finally:
                self._end_writing()

    def lock(self, name: str) -> Lock | None:
        return filesystem.take_lock(self.folder / "runs" / f"{name}.lock")

    def is_locked(self, name: str) -> bool:
        return filesystem.is_locked(self.folder / "runs" / f"{name}.lock")

    @contextlib.contextmanager
    def watch(self) -> Iterator[Watcher]:
        def position() -> list[tuple[Any, ...]]:
            return self.query("SELECT MAX(seq), (SELECT MAX(rowid) FROM runs) FROM records WHERE chain = 'lab'")

        seen = position()

        def wait(timeout: float) -> bool:
            nonlocal seen
            deadline = time.monotonic() + timeout
            while (now := position()) == seen and time.monotonic() < deadline:
                time.sleep(0.05)
            changed, seen = now != seen, now
            return changed

        yield wait

    def close(self) -> None:
        with self._turn:
            self._connection.close()
            if self._turnstile:
                self._turnstile.release()
