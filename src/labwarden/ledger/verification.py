"""Checks a ledger with public keys alone. The numbered checks match docs/ledger-format.md."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from labwarden.ledger.keys import PublicKey
from labwarden.ledger.records import FORMAT, LAB, Record
from labwarden.values.canonical import tagged, text_digest
from labwarden.values.files import File
from labwarden.values.packing import references

Keys = Mapping[str, PublicKey]
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


@dataclass
class Verification:
    """`missing` and `changed` are files and values kept outside the records; they are not tampering."""

    records: int = 0
    error: str | None = None
    key: str | None = None
    missing: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.error is None

    def __bool__(self) -> bool:
        return self.ok

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, **vars(self)}


def trusted_keys(lab_records: Iterable[Record]) -> dict[str, PublicKey]:
    """The key in the lab's first record, then each key that a trusted one has signed in.

    A key that has been replaced still verifies its records, but can sign no further key in.
    """
    keys: dict[str, PublicKey] = {}
    retired: set[str] = set()
    for record in lab_records:
        if record.kind != ("key" if record.seq else "lab"):
            continue
        try:
            key = PublicKey.from_text(record.data["public_key"])
            sponsor = keys.get(record.data["key"]) if record.seq else key
        except _MALFORMED:
            continue
        if sponsor and sponsor.key_id not in retired and sponsor.signed(record.body, record.signature):
            keys[key.key_id] = key
            retired.add(str(record.data.get("replaces")))
    return keys


def is_signed(record: Record, keys: Keys) -> bool:
    """For a record that is read apart from its chain: it is genuine, and filed where it says it is."""
    try:
        data = record.data
        is_in_place = (data["chain"], data["seq"], data["kind"]) == (record.chain, record.seq, record.kind)
        return is_in_place and keys[data["key"]].signed(record.body, record.signature)
    except _MALFORMED:
        return False


def _fault(record: Record, previous: Record | None, keys: Keys, check_signature: bool) -> str | None:
    try:
        data = record.data
        # 1. The format is one that we know.
        if data["format"] > FORMAT:
            return f"has format {data['format']}, which needs a newer labwarden"
        # 2. A trusted key signed exactly these bytes.
        if check_signature and not (data["key"] in keys and keys[data["key"]].signed(record.body, record.signature)):
            return "does not match its signature"
        # 3. It is filed where it says it is.
        if (data["chain"], data["seq"], data["kind"]) != (record.chain, record.seq, record.kind):
            return "is filed in the wrong place"
        # 4. It follows the record before it, with no gap.
        expected = previous.seq + 1 if previous else 0
        if record.seq != expected:
            return f"follows a gap: record {record.chain}:{expected} is missing"
        if data["prev"] != (previous.hash if previous else None):
            return "does not follow the record before it"
    except _MALFORMED:
        return "is not a readable record"
    return None


def first_fault(
    records: Sequence[Record], keys: Keys, previous: Record | None = None, every_signature: bool = True
) -> str | None:
    start = previous
    for record in records:
        if fault := _fault(record, previous, keys, every_signature or record is records[-1]):
            if not every_signature:  # look again, to name the altered record and not the one after it
                return first_fault(records, keys, start)
            return f"record {record.name} ({record.kind}) {fault}"
        previous = record
    return None


class Verifier:
    """Works on any source of records and blobs, so an export is checked as a store is."""

    def __init__(
        self,
        read: Callable[[str], Sequence[Record]],
        find_blob: Callable[[str], str | None],
        check_files: bool = True,
    ) -> None:
        self._read = read
        self._find_blob = find_blob
        self._check_files = check_files
        self._seen: set[str] = set()
        self.hashes: dict[str, list[str]] = {}
        self.report = Verification()
        self.keys: dict[str, PublicKey] = {}

    def verify(self, chains: Iterable[str], root: PublicKey | None) -> Verification:
        """Checks the lab chain, these chains, and the runs that they were forked from."""
        # Runs are read first, so that a live one cannot name a lab record newer than our copy.
        runs = {chain: self._read(chain) for chain in chains if chain != LAB}
        lab = self._read(LAB)
        self.keys = trusted_keys(lab)
        self.report.key = next(iter(self.keys), None)
        error = self._check_chain(LAB, lab)
        if error is None and root is not None and root.key_id != self.report.key:
            error = f"record lab:0 is signed by key {self.report.key}, not by the given key {root.key_id}"
        for chain, records in runs.items():
            error = error or self._check_chain(chain, records)
        self.report.error = error
        return self.report

    def _check_chain(self, chain: str, records: Sequence[Record] | None = None) -> str | None:
        if chain in self.hashes:
            return None
        records = self._read(chain) if records is None else records
        if not records:
            return f"record {chain}:0 is missing, with the rest of its chain"
        if fault := first_fault(records, self.keys):
            return fault
        self.hashes[chain] = [record.hash for record in records]
        for record in records:
            if fault := self._check_citations(record) or self._check_values(record, record.data):
                return fault
            self.report.records += 1
        return None

    def holds(self, chain: str, seq: int, digest: str) -> bool:
        return self.hashes.get(chain, [])[seq : seq + 1] == [digest]

    def _check_citations(self, record: Record) -> str | None:
        # 5. The lab records that it consumed, and the run that it was forked from, are there as cited.
        for seq, digest in record.data.get("consumed", ()):
            if not self.holds(LAB, seq, digest):
                return f"record lab:{seq}, which record {record.name} consumed, is missing or replaced"
        if record.kind == "start" and (parent := record.data.get("parent")):
            if fault := self._check_chain(parent["run"]):
                return fault
            if not self.holds(parent["run"], parent["seq"], parent["hash"]):
                return f"record {parent['run']}:{parent['seq']}, where {record.chain} forks, is missing"
        return None

    def _check_values(self, record: Record, data: Any) -> str | None:
        # 6. Each large value matches its digest. One that is gone, or a file that is, is only reported.
        waiting = [data] if '"$"' in record.body else []
        while waiting:
            value = waiting.pop()
            for digest in set(references(value)) - self._seen:
                self._seen.add(digest)
                if (text := self._find_blob(digest)) is None:
                    self.report.missing.append(digest)
                elif text_digest(text) != digest:
                    return f"record {record.name} ({record.kind}) holds a value that was altered: {digest}"
                else:
                    waiting.append(json.loads(text))
            for file in tagged(value, "file") if self._check_files else ():
                if (name := file["digest"] + file["path"]) not in self._seen:
                    self._seen.add(name)
                    state = File.recorded(file["path"], file["digest"], file["size"]).state()
                    if state != "intact":
                        getattr(self.report, state).append(file["path"])
        return None
