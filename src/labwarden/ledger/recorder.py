"""Writes one run's chain. Records that are added together share one commit."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import overload

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import ClosedRecord, OutcomeFields, ResultRecord, RunRecord
from labwarden.ledger.records import Unchecked, next_record
from labwarden.values.canonical import Json, Row, digest_and_size, text_digest
from labwarden.values.packing import LARGE, Blobs, EncodedConversation, pack

Observer = Callable[[Row], None]


class Recorder:
    """Tools' threads write too, when they save a handle. `redact` takes the secrets out of an encoded value."""

    def __init__(
        self, journal: Journal, observer: Observer | None = None, redact: Callable[[Json], Json] = lambda value: value
    ) -> None:
        self.journal = journal
        self.redact = redact
        self._store = journal.store
        self._signer = self._store.signer
        self.observer = observer
        self._turn = threading.RLock()
        self._records: list[Unchecked] = []
        self._blobs: Blobs = {}
        self._stored: set[str] = set()
        self._reused: list[list[int | str]] = []
        self._mentions: dict[int, list[Row]] = {}
        self._failure: BaseException | None = None

    def pack(self, encoded: Json, size: int = LARGE + 1) -> Json:
        if size <= LARGE and not (type(encoded) is dict and EncodedConversation in map(type, encoded.values())):
            return encoded
        with self._turn:
            return pack(encoded, self._blobs, self._stored.__contains__)

    def success(self, encoded: Json) -> OutcomeFields:
        """The fields of a result that gives this value."""
        encoded = self.redact(encoded)
        outputs_digest, size = digest_and_size(encoded)
        return {"status": "ok", "result": self.pack(encoded, size), "outputs_digest": outputs_digest}

    def keep(self, text: str) -> str:
        """Store a blob with the next commit. A record names it by this bare digest, which exports do not follow."""
        with self._turn:
            self._blobs[name := text_digest(text)] = text
            return name

    @overload
    def add(self, fields: ResultRecord) -> ResultRecord: ...
    @overload
    def add(self, fields: ClosedRecord) -> ClosedRecord: ...
    @overload
    def add(self, fields: RunRecord) -> RunRecord: ...
    def add(self, fields: RunRecord) -> RunRecord:
        """Sign a record, and apply it to the journal. It is durable after the next `commit`."""
        with self._turn:
            if self._reused:
                self._close_reuse()
            record = next_record(self.journal.run, self.journal.head, fields["kind"], fields, self._signer)
            self._records.append(record)
            return self.journal.apply(record)

    def reuse(self, position: int, path: str) -> None:
        """Take over the parent's item. Items that keep their paths and order share one span."""
        assert self.journal.parent is not None
        with self._turn:
            moved = self.journal.parent.items[position]["path"] != path
            if not moved and self._reused and self._reused[-1][1] == position - 1:
                self._reused[-1][1] = position
            else:
                self._reused.append([position, path if moved else position])
            self.journal.inherit(position, path if moved else None)

    def _close_reuse(self) -> None:
        journal = self.journal
        journal.head = next_record(journal.run, journal.head, "reuse", {"items": self._reused}, self._signer)
        self._records.append(journal.head)
        self._reused = []

    def commit(self) -> None:
        with self._turn:
            written = self._write()
            if self.observer is not None:
                self._announce(written)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """The block sees the index with all earlier records in it, and what it adds commits with them."""
        with self._turn:
            try:
                with self._store.transaction():
                    written = self._write()
                    yield
                    written += self._write()
            except BaseException as error:
                self._failure = error
                raise
            self._announce(written)

    def _write(self) -> list[Unchecked]:
        if self._failure is not None:  # the journal is now ahead of the store, so nothing more may happen
            raise self._failure
        if self._reused:
            self._close_reuse()
        records, blobs = self._records, self._blobs
        if records:
            self._records, self._blobs = [], {}
            try:
                self._store.append(records, blobs)
            except BaseException as error:
                self._failure = error
                raise
            self._stored.update(blobs)
        return records

    def _announce(self, records: list[Unchecked]) -> None:
        if self.observer is not None:
            for record in records:
                self.observer(record.data)
                for fields in self._mentions.pop(record.seq, ()):
                    self.observer(fields)

    def mention(self, fields: Row) -> None:
        """Tell the observer something that is not recorded, in its place among the records."""
        with self._turn:
            if self.observer is not None and self._records:
                self._mentions.setdefault(self._records[-1].seq, []).append(fields)
            elif self.observer is not None:
                self.observer(fields)
