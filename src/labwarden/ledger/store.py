"""What every store does. A database supplies connections, transactions and locks; the SQL is shared."""

from __future__ import annotations

import abc
import itertools
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from labwarden.errors import BadInput, StoreError
from labwarden.ledger import index
from labwarden.ledger.kinds.lab import ArtifactsRecord, LabRecord
from labwarden.ledger.kinds.parts import Header, tags_of
from labwarden.ledger.kinds.run import RunRecord
from labwarden.ledger.records import LAB, Kind, Record, Unchecked, next_record
from labwarden.values.canonical import text_digest

if TYPE_CHECKING:
    from labwarden.ledger.artifacts import Artifacts
    from labwarden.ledger.keys import Signer
    from labwarden.ledger.verification import Keys

_ROWS_AT_ONCE = 100
_LARGEST_ROW = 1 << 20  # larger blobs become artifacts

#: Writes the first records of a new store, in the transaction that makes its tables.
Founder = Callable[["Store"], None]
#: Waits up to so many seconds for the store to change, and says whether it did.
Watcher = Callable[[float], bool]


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


def lock_patience() -> float:
    """Seconds to wait for a store that is locked, or for a server that has gone away."""
    given = os.environ.get("LABWARDEN_LOCK_TIMEOUT") or "20"
    if not given.replace(".", "", 1).isdecimal():
        raise BadInput(f"LABWARDEN_LOCK_TIMEOUT is {given!r}. Give a number of seconds.")
    return float(given)


class Store(abc.ABC):
    """Safe to share between threads. Failures raise `StoreError`, and leave what was committed intact."""

    #: Where this host keeps keys, secrets, work folders and very large values.
    folder: Path
    #: How to name the store to people. It never holds a password.
    location: str
    #: Whether other hosts use the store without seeing `folder`.
    is_shared = False

    @abc.abstractmethod
    def query(self, sql: str, parameters: Sequence[object] = ()) -> list[tuple[Any, ...]]: ...

    @abc.abstractmethod
    def execute(self, sql: str, parameters: Sequence[object] = ()) -> None:
        """Raises `NotOwner` if the statement would take a place in a chain that is already taken."""

    @abc.abstractmethod
    def transaction(self) -> AbstractContextManager[object]:
        """Durable on exit. No two run at once in a lab, and a nested one joins the outer."""

    @abc.abstractmethod
    def lock(self, name: str) -> Lock | None:
        """A lock that ends with its holder's process, or None if somebody has it."""

    @abc.abstractmethod
    def is_locked(self, name: str) -> bool: ...

    def locked(self, names: list[str]) -> set[str]:
        return {name for name in names if self.is_locked(name)}

    def may_be_held(self, name: str) -> bool:
        """Whether somebody has the lock, or lost it and is not known to be dead."""
        return self.is_locked(name)

    def forfeit_locks_after(self, silence: float) -> None:  # noqa: B027
        """Where the store can, it frees our locks if we make no query for so many seconds."""

    @property
    def regained(self) -> float:
        """When a lost connection last came back, by `time.monotonic`."""
        return float("-inf")

    @abc.abstractmethod
    def watch(self) -> AbstractContextManager[Watcher]:
        """Hears at least of each new run and each record in the lab chain."""

    def settle_in(self, first_key: str) -> None:  # noqa: B027
        """A store with no folder of its own names this host's folder after the lab's first key."""

    @abc.abstractmethod
    def close(self) -> None: ...

    @cached_property
    def signer(self) -> Signer:
        from labwarden.ledger.hosts import trusted_signer

        return trusted_signer(self)

    def public_keys(self) -> Keys:
        from labwarden.ledger.verification import trusted_keys

        return trusted_keys(self._select("chain = ? AND kind IN ('lab', 'key')", (LAB,)))

    def vouched(self, kind: type[Kind]) -> list[Kind]:
        """The lab records of this kind that a trusted key signed, without reading the whole chain."""
        from labwarden.ledger.verification import is_signed

        kinds = tags_of(kind)
        records = self._select(f"chain = ? AND kind IN ({', '.join('?' * len(kinds))})", (LAB, *kinds))
        if not records:
            return []
        keys = self.public_keys()
        return [record.data for record in records if is_signed(record, keys)]

    def found_lab(self) -> None:
        """Write the lab chain's first record, in the transaction that makes the tables."""
        from labwarden.ledger.keys import Signer, write_durably

        self.signer = Signer.generate()
        self.settle_in(self.signer.key_id)
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.signer.save(self.folder / "signing.key")
            write_durably(self.folder / "public.pem", self.signer.public.pem(), 0o644)
        except OSError as error:
            raise StoreError(f"Cannot keep a key in {self.folder}: {error.strerror}. Check its permissions.") from None
        self.tell(
            {"kind": "lab", "owner": account_name(), "host": os.uname().nodename, "public_key": self.signer.public.text}
        )

    def append(self, records: Sequence[Unchecked], blobs: dict[str, str] | None = None) -> None:
        if len(records) == 1 and not blobs and not index.touches_index(records[0]):
            self.insert_all(records)  # one statement is its own transaction
            return
        rows = [(name, self.place_blob(name, text)) for name, text in blobs.items()] if blobs else ()
        with self.transaction():
            for row in rows:
                self.execute("INSERT INTO blobs VALUES (?, ?) ON CONFLICT DO NOTHING", row)
            self.insert_all(records)
            for record in records:
                index.apply(self, record)

    def insert_all(self, records: Sequence[Unchecked]) -> None:
        """Without the index."""
        for start in range(0, len(records), _ROWS_AT_ONCE):
            cells: list[object] = []
            for record in (some := records[start : start + _ROWS_AT_ONCE]):
                cells += record.chain, record.seq, record.kind, record.body, record.signature
            self.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?)" + ", (?, ?, ?, ?, ?)" * (len(some) - 1), cells)

    def tell(self, fields: LabRecord, blobs: dict[str, str] | None = None) -> Unchecked:
        """Append to the lab chain, which any process may do."""
        with self.transaction():
            record = next_record(LAB, self.head(LAB), fields["kind"], fields, self.signer)
            self.append([record], blobs)
        return record

    def _select(self, where: str, parameters: Sequence[object], order: str = "seq") -> list[Unchecked]:
        sql = f"SELECT chain, seq, kind, body, signature FROM records WHERE {where} ORDER BY {order}"
        return list(itertools.starmap(Record, self.query(sql, parameters)))

    def read(self, chain: str, after: int = -1) -> list[Unchecked]:
        """Records as stored. Whatever acts on them uses `read_checked` or `read_lab`."""
        return self._select("chain = ? AND seq > ?", (chain, after))

    def read_checked(self, run: str, after: Record[Header] | None = None) -> list[Record[RunRecord]]:
        return self._read_checked(run, after)

    def read_lab(self, after: Record[Header] | None = None) -> list[Record[LabRecord]]:
        return self._read_checked(LAB, after)

    def _read_checked(self, chain: str, after: Unchecked | None) -> list[Unchecked]:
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

    def record(self, chain: str, seq: int) -> Record[RunRecord] | None:
        return next(iter(self._select("chain = ? AND seq = ?", (chain, seq))), None)

    def head(self, chain: str) -> Record[Header] | None:
        return next(iter(self._select("chain = ?", (chain,), "seq DESC LIMIT 1")), None)

    def chains(self) -> list[str]:
        return [chain for (chain,) in self.query("SELECT DISTINCT chain FROM records ORDER BY chain")]

    def artifact_places(self) -> list[Artifacts]:
        """Every place that the lab has named for very large values, newest first."""
        from labwarden.ledger.artifacts import Artifacts

        return [Artifacts(named["place"]) for named in reversed(self.vouched(ArtifactsRecord))]

    def _own_artifacts(self) -> Artifacts:
        from labwarden.ledger.artifacts import Artifacts

        return Artifacts(str(self.folder / "artifacts"))

    def place_blob(self, digest: str, text: str, at_home: bool = False) -> str | None:
        """The text for the blob's row, or None once it is among the artifacts."""
        if len(text) <= _LARGEST_ROW:
            return text
        places = [] if at_home else self.artifact_places()
        if not places and self.is_shared:
            return text  # the database is the one place that every host is known to reach
        (places[0] if places else self._own_artifacts()).put(digest, text)
        return None

    def find_blob(self, digest: str) -> str | None:
        """The stored text, unchecked, or None if it is gone."""
        for (text,) in self.query("SELECT body FROM blobs WHERE digest = ?", (digest,)):
            if text := text or self._own_artifacts().get(digest):
                return str(text)
            return next(filter(None, (place.get(digest) for place in self.artifact_places())), None)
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
            other, whose = ("requests", "a request") if table == "runs" else ("runs", "a run")
            if self.query(f"SELECT 1 FROM {other} WHERE id = ?", (prefix,)):
                raise BadInput(f"{prefix} is the id of {whose}, not of a {noun}. `labwarden inbox` shows both.")
            raise BadInput(f"No {noun} {prefix!r} in {self.location}. `labwarden {listing}` lists them.")
        if len(ids) > 1:
            raise BadInput(f"{prefix!r} fits more than one {noun} ({', '.join(ids)}). Type more of the id.")
        return ids[0]
