"""What every store does. A database supplies connections, transactions and locks; the SQL is shared."""

from __future__ import annotations

import abc
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from labwarden.errors import BadInput, StoreError
from labwarden.ledger import index
from labwarden.ledger.records import FORMAT, LAB, Fields, Record, next_record
from labwarden.values.canonical import text_digest

if TYPE_CHECKING:
    from labwarden.ledger.keys import PublicKey, Signer

_LARGEST_ROW = 1 << 20  # larger blobs become files


class Lock(Protocol):
    #: Whether getting this lock proves that no earlier holder can still be acting.
    proves_death: bool

    def release(self) -> None: ...


def account_name() -> str:
    """The operating system's name for this account, which no environment variable can change."""
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # containers often run with an id that has no name
        return f"uid{os.getuid()}"


class Store(abc.ABC):
    """Safe to share between threads. Failures raise `StoreError`, and leave what was committed intact."""

    #: Where this host keeps keys, secrets, work folders and very large values.
    folder: Path
    #: How to name the store to people and to other processes.
    location: str

    @abc.abstractmethod
    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]: ...

    @abc.abstractmethod
    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> None:
        """Raises `NotOwner` if the statement would take a place in a chain that is already taken."""

    @abc.abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Durable on exit. No two run at once in a lab, and a nested one joins the outer."""

    @abc.abstractmethod
    def lock(self, name: str) -> Lock | None:
        """A lock that ends with its holder's process, or None if somebody has it."""

    @abc.abstractmethod
    def is_locked(self, name: str) -> bool: ...

    @abc.abstractmethod
    def close(self) -> None: ...

    @cached_property
    def signer(self) -> Signer:
        from labwarden.ledger.keys import Signer

        signer = Signer.load(self.folder / "signing.key")
        if signer.key_id not in self.public_keys():
            raise StoreError(f"{self.folder / 'signing.key'} is not this lab's key. Restore the right one.")
        return signer

    def public_keys(self) -> dict[str, PublicKey]:
        from labwarden.ledger.verification import trusted_keys

        return trusted_keys(self._select("chain = ? AND kind IN ('lab', 'key')", (LAB,)))

    def found_lab(self) -> None:
        """Write the lab chain's first record, in the transaction that makes the tables."""
        from labwarden.ledger.keys import Signer, write_durably

        self.signer = Signer.create(self.folder / "signing.key")
        write_durably(self.folder / "public.pem", self.signer.public.pem(), 0o644)
        self.tell("lab", {"owner": account_name(), "public_key": self.signer.public.text})

    def append(self, records: Sequence[Record], blobs: dict[str, str] | None = None) -> None:
        if len(records) == 1 and not blobs and not index.touches_index(records[0]):
            self._insert(records[0])  # one statement is its own transaction
            return
        rows = [(name, self._place_blob(name, text)) for name, text in (blobs or {}).items()]
        with self.transaction():
            for row in rows:
                self.execute("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", row)
            for record in records:
                self._insert(record)
                index.apply(self, record)

    def _insert(self, record: Record) -> None:
        row = (record.chain, record.seq, record.kind, record.body, record.signature)
        self.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)", row)

    def tell(self, kind: str, fields: Fields, blobs: dict[str, str] | None = None) -> Record:
        """Append to the lab chain, which any process may do."""
        with self.transaction():
            record = next_record(LAB, self.head(LAB), kind, fields, self.signer)
            self.append([record], blobs)
        return record

    def _select(self, where: str, parameters: Sequence[Any], order: str = "seq") -> list[Record]:
        sql = f"SELECT chain, seq, kind, body, signature FROM records WHERE {where} ORDER BY {order}"
        return [Record(*row) for row in self.query(sql, parameters)]

    def read(self, chain: str, after: int = -1) -> list[Record]:
        """Records as stored. Whatever acts on them uses `read_checked`."""
        return self._select("chain = ? AND seq > ?", (chain, after))

    def read_checked(self, chain: str, after: Record | None = None) -> list[Record]:
        """The links are followed to the last record, whose signature then vouches for them all."""
        records = self.read(chain, after.seq if after else -1)
        if records:
            from labwarden.ledger.verification import first_fault

            if fault := first_fault(records, self.public_keys(), after, every_signature=False):
                raise StoreError(
                    f"The ledger in {self.location} is damaged: {fault}. No action was taken. "
                    "Run `labwarden verify`, and restore the store from a backup."
                )
        return records

    def record(self, chain: str, seq: int) -> Record | None:
        return next(iter(self._select("chain = ? AND seq = ?", (chain, seq))), None)

    def head(self, chain: str) -> Record | None:
        return next(iter(self._select("chain = ?", (chain,), "seq DESC LIMIT 1")), None)

    def chains(self) -> list[str]:
        return [chain for (chain,) in self.query("SELECT DISTINCT chain FROM records ORDER BY chain")]

    def _artifact(self, digest: str) -> Path:
        return self.folder / "artifacts" / digest.removeprefix("sha256:")

    def _place_blob(self, digest: str, text: str) -> str | None:
        if len(text) <= _LARGEST_ROW:
            return text
        from labwarden.ledger.keys import write_durably

        try:
            write_durably(self._artifact(digest), text.encode())
        except OSError as error:
            raise StoreError(
                f"Cannot write to {self.folder}: {error.strerror}. Free some space, then resume the run."
            ) from None
        return None

    def find_blob(self, digest: str) -> str | None:
        """The stored text, unchecked, or None if it is gone."""
        for (text,) in self.query("SELECT body FROM blobs WHERE digest = ?", (digest,)):
            try:
                return text or self._artifact(digest).read_text(errors="surrogateescape")
            except OSError:
                return None
        return None

    def blob(self, digest: str) -> str:
        text = self.find_blob(digest)
        if text is None or text_digest(text) != digest:
            raise StoreError(
                f"The stored value {digest} is {'missing' if text is None else 'damaged'}. "
                "Run `labwarden verify`, and restore the store from a backup."
            )
        return text

    def resolve(self, table: str, prefix: str) -> str:
        """The id in `runs` or `requests` that starts with this prefix."""
        noun, listing = ("run", "runs") if table == "runs" else ("request", "inbox")
        prefix = prefix.strip().lower()
        sql = f"SELECT id FROM {table} WHERE substr(id, 1, ?) = ? LIMIT 6"
        found = self.query(f"SELECT id FROM {table} WHERE id = ?", (prefix,))
        ids = [str(row[0]) for row in found or (self.query(sql, (len(prefix), prefix)) if prefix else [])]
        if not ids:
            raise BadInput(f"No {noun} {prefix!r} in {self.location}. `labwarden {listing}` lists them.")
        if len(ids) > 1:
            raise BadInput(f"{prefix!r} fits more than one {noun} ({', '.join(ids)}). Type more of the id.")
        return ids[0]


def refuse_newer(location: str, found: int) -> None:
    if found > FORMAT:
        raise BadInput(
            f"The store {location} has format {found}, and this labwarden reads up to format {FORMAT}. "
            "It was left as it is. Upgrade labwarden."
        )
