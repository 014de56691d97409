"""Checks a ledger with public keys alone. The numbered checks match docs/ledger-format.md."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from labwarden.ledger.keys import KeyFile, PublicKey
from labwarden.ledger.records import FORMAT, LAB, Unchecked
from labwarden.values.canonical import Json, Row, tagged, text_digest
from labwarden.values.files import File
from labwarden.values.packing import references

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

    def to_json(self) -> Row:
        return {"ok": self.ok, **vars(self)}


@dataclass(frozen=True)
class Revocation:
    #: Its place in the lab chain, and the key that signed it.
    seq: int
    signer: str
    #: The hash of the last record that the revoked key had signed in each run.
    kept: frozenset[str]


class Keys(dict[str, PublicKey]):
    """By id, every key that the lab has signed in, oldest first."""

    def __init__(self) -> None:
        super().__init__()
        self.retired: set[str] = set()
        self.revoked: dict[str, Revocation] = {}

    def as_file(self) -> KeyFile:
        return KeyFile(dict(self), set(self.revoked))

    def hear(self, record: Unchecked) -> None:
        """Follow a record of the kind `lab` or `key`, if a key that is neither retired nor revoked signed it."""
        data = record.data
        added = None if "revokes" in data else PublicKey.from_text(data["public_key"])
        sponsor = self.get(data["key"]) if record.seq else added
        if sponsor is None or sponsor.key_id in self.retired or sponsor.key_id in self.revoked:
            return
        if not sponsor.signed(record.body, record.signature):
            return
        if added is None:
            self.revoked.setdefault(data["revokes"], Revocation(record.seq, sponsor.key_id, frozenset(data["kept"])))
        else:
            self[added.key_id] = added
            self.retired.add(str(data.get("replaces")))

    def first_revoked(self, records: Sequence[Unchecked]) -> Unchecked | None:
        """The first that a key signed after it was revoked. A writer's clock proves nothing, so hashes decide.

        `records` follow one another up to the end of their chain.
        """
        first, spared = None, set[str]()
        for record in reversed(records) if self.revoked else ():
            key = str(record.data.get("key"))
            if (revocation := self.revoked.get(key)) and key not in spared:
                if record.seq < revocation.seq if record.chain == LAB else record.hash in revocation.kept:
                    spared.add(key)
                else:
                    first = record
        return first


def trusted_keys(lab_records: Iterable[Unchecked]) -> Keys:
    """The key in the lab's first record, then each key that a trusted one has signed in."""
    keys = Keys()
    for record in lab_records:
        if record.kind == ("key" if record.seq else "lab"):
            with contextlib.suppress(*_MALFORMED):
                keys.hear(record)
    return keys


def is_signed(record: Unchecked, keys: Keys) -> bool:
    """For a lab record that is read apart from its chain: it is genuine, and filed where it says it is."""
    try:
        data = record.data
        is_in_place = (data["chain"], data["seq"], data["kind"]) == (record.chain, record.seq, record.kind)
        is_valid = is_in_place and keys[data["key"]].signed(record.body, record.signature)
        return is_valid and keys.first_revoked([record]) is None
    except _MALFORMED:
        return False


def _fault(record: Unchecked, previous: Unchecked | None, keys: Keys, check_signature: bool) -> str | None:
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
    records: Sequence[Unchecked], keys: Keys, previous: Unchecked | None = None, every_signature: bool = True
) -> str | None:
    start = previous
    for record in records:
        if fault := _fault(record, previous, keys, every_signature or record is records[-1]):
            if not every_signature:  # look again, to name the altered record and not the one after it
                return first_fault(records, keys, start)
            return f"record {record.name} ({record.kind}) {fault}"
        previous = record
    # 2, again. That key had not been revoked.
    if late := keys.first_revoked(records):
        return f"record {late.name} ({late.kind}) is signed by the revoked key {late.data['key']}"
    return None


class Verifier:
    """Works on any source of records and blobs, so an export is checked as a store is."""

    def __init__(
        self,
        read: Callable[[str], Sequence[Unchecked]],
        find_blob: Callable[[str], str | None],
        check_files: bool = True,
    ) -> None:
        self._read = read
        self._find_blob = find_blob
        self._check_files = check_files
        self._seen: set[str] = set()
        self.hashes: dict[str, list[str]] = {}
        self.report = Verification()
        self.keys = Keys()

    def verify(self, chains: Iterable[str], given: KeyFile | None) -> Verification:
        """Checks the lab chain, these chains, and the runs that they were forked from."""
        # Runs are read first, so that a live one cannot name a lab record newer than our copy.
        runs = {chain: self._read(chain) for chain in chains if chain != LAB}
        lab = self._read(LAB)
        self.keys = trusted_keys(lab)
        self.report.key = next(iter(self.keys), None)
        error = self._check_chain(LAB, lab)
        if error is None and given is not None:
            error = self._check_against(given)
        for chain, records in runs.items():
            error = error or self._check_chain(chain, records)
        self.report.error = error
        return self.report

    def _check_against(self, given: KeyFile) -> str | None:
        if given.first != self.report.key:
            return f"record lab:0 is signed by key {self.report.key}, not by the given key {given.first}"
        revoked = sorted(given.revoked & self.keys.keys())
        return self._check_revoked(revoked, given) if revoked else None

    def _check_revoked(self, revoked: list[str], given: KeyFile) -> str | None:
        """Whoever has a revoked key can write a lab chain that leaves out the revocation, or feigns one."""
        found = [self.keys.revoked[key] for key in revoked if key in self.keys.revoked]
        if len(found) == len(revoked) and max(found, key=lambda one: one.seq).signer in given.valid:
            return None
        return (
            f"the public keys say that {', '.join(revoked)} was revoked, and the ledger does not. "
            "It is from before that, or was rewritten. If it is a sound backup, run `labwarden key revoke` on it"
        )

    def _check_chain(self, chain: str, records: Sequence[Unchecked] | None = None) -> str | None:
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

    def _check_citations(self, record: Unchecked) -> str | None:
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

    def _check_values(self, record: Unchecked, data: Json) -> str | None:
        # 6. Each large value matches its digest. One that is gone, or a file that is, is only reported.
        if state := data.get("provider_state"):  # a crate never has it
            if (text := self._find_blob(state)) is None:
                self.report.missing += [state] * self._check_files
            elif text_digest(text) != state:
                return f"record {record.name} ({record.kind}) holds a value that was altered: {state}"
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
