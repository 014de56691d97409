"""Checks an exported crate, as a folder or a zip, with no lab and no network."""

from __future__ import annotations

import contextlib
import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from labwarden.errors import BadInput
from labwarden.ledger.keys import KeyFile
from labwarden.ledger.records import FORMAT, LAB, Record, Unchecked
from labwarden.ledger.seal import seal_fault
from labwarden.ledger.verification import Verification, Verifier, is_signed
from labwarden.values.canonical import Json, Row

MANIFEST = "manifest.json"
VALUES = "ledger/values.jsonl"
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError, RecursionError)

Place = Path | zipfile.Path


def chain_file(chain: str) -> str:
    return f"ledger/{chain}.jsonl"


def digest_of(file: Place) -> str:
    content = hashlib.sha256()
    with file.open("rb") as stream:
        while piece := stream.read(1 << 20):
            content.update(piece)
    return f"sha256:{content.hexdigest()}"


@dataclass
class CrateVerification(Verification):
    """`missing` are values and files that were left out when the crate was made."""

    run: str | None = None
    #: Files that somebody added, for which the lab does not vouch.
    unlisted: list[str] = field(default_factory=list)


class _Unreadable(Exception):
    pass


def _walk(folder: Place, prefix: str = "") -> Iterator[tuple[str, Place]]:
    for child in folder.iterdir():
        if child.is_file():
            yield prefix + child.name, child
        elif child.is_dir() and not (isinstance(child, Path) and child.is_symlink()):
            yield from _walk(child, f"{prefix}{child.name}/")


class _CrateVerifier(Verifier):
    """The lab chain of a crate is an excerpt, so each of its records stands on its own signature."""

    def __init__(self, files: dict[str, Place]) -> None:
        super().__init__(self._records, lambda digest: self._values.get(digest), check_files=False)
        self.report: CrateVerification = CrateVerification()
        self._files = files
        self._values: dict[str, str] = {}
        self._excerpt: dict[int, str] = {}

    def _lines(self, name: str, columns: dict[str, type]) -> Iterator[list[Json]]:
        lines = self._files[name].read_bytes().splitlines() if name in self._files else []
        for number, line in enumerate(lines, 1):
            try:
                row = json.loads(line)
                if not all(isinstance(row[column], kind) for column, kind in columns.items()):
                    raise TypeError
                row["body"].encode()
            except _MALFORMED:
                raise _Unreadable(f"line {number} of {name} is not a readable record") from None
            yield [row[column] for column in columns]

    def _records(self, chain: str) -> list[Unchecked]:
        columns = {"chain": str, "seq": int, "kind": str, "body": str, "signature": str}
        records: list[Unchecked] = [Record(*row) for row in self._lines(chain_file(chain), columns)]
        if stray := next((record for record in records if record.chain != chain), None):
            raise _Unreadable(f"record {stray.name} is filed in the wrong place, in {chain_file(chain)}")
        return records

    def _check_chain(self, chain: str, records: Sequence[Unchecked] | None = None) -> str | None:
        if chain != LAB:
            return super()._check_chain(chain, records)
        if not records or records[0].seq != 0:
            return "record lab:0, which holds the lab's key, is missing"
        for record in records:
            if not is_signed(record, self.keys):
                return f"record {record.name} ({record.kind}) does not match its signature"
            if fault := self._check_values(record, record.data):
                return fault
            self._excerpt[record.seq] = record.hash
        self.report.records += len(self._excerpt)
        return None

    def holds(self, chain: str, seq: int, digest: str) -> bool:
        return self._excerpt.get(seq) == digest if chain == LAB else super().holds(chain, seq, digest)

    def _check_revoked(self, revoked: list[str], given: KeyFile) -> str | None:
        """A crate may be older than a revocation. The manifest covers all of it, so only its signer matters."""
        if (signer := self._manifest()["key"]) in given.valid:
            return None
        how = "is revoked" if signer in given.revoked else "is not among the given keys, of which some are revoked"
        return f"{MANIFEST} is signed by key {signer}, which {how}. Ask the lab for a new export and public.pem"

    def _manifest(self) -> Row:
        with contextlib.suppress(*_MALFORMED):
            signed = json.loads(self._files[MANIFEST].read_bytes())
            manifest: Row = json.loads(signed["body"])
            if manifest["kind"] == "export" and self.keys[manifest["key"]].signed(signed["body"], signed["signature"]):
                return manifest
        raise _Unreadable(
            f"{MANIFEST} " + ("does not match its signature" if MANIFEST in self._files else "is missing")
        )

    def fault(self, key: KeyFile | None, seal: dict[str, str] | None) -> str | None:
        # 1. Every record verifies as it would in a store. This comes first, so that a bad one is named.
        self._values = dict(self._lines(VALUES, {"digest": str, "body": str}))
        names = [name for name in self._files if name.startswith("ledger/") and name.endswith(".jsonl")]
        if error := self.verify(sorted(name[7:-6] for name in names if name != VALUES), key).error:
            return error
        # 2. The lab signed the manifest.
        manifest = self._manifest()
        if manifest["format"] > FORMAT:
            return f"{MANIFEST} has format {manifest['format']}, which needs a newer labwarden"
        if manifest["key"] in self.keys.revoked:
            return f"{MANIFEST} is signed by the revoked key {manifest['key']}"
        self.report.run = manifest["run"]
        # 3. No chain has lost its tail.
        for chain, (seq, digest) in manifest["heads"].items():
            if not self.holds(chain, seq, digest):
                return f"record {chain}:{min(seq, len(self.hashes.get(chain, ())))} is missing or replaced"
        # 4. Every file is as it was exported, the readable copies too.
        for name, digest in manifest["files"].items():
            if name not in self._files:
                return f"{name} is missing from the crate"
            if digest_of(self._files[name]) != digest:
                return f"{name} was altered after the export"
        self.report.missing += [f"{path} ({why})" for path, why in manifest["left_out"].items()]
        added = self._files.keys() - {*manifest["files"], MANIFEST}
        self.report.unlisted = sorted(name for name in added if not name.endswith(_LITTER))
        # 5. With a seal, the crate's runs reach as far as they did then.
        return seal_fault(self, seal, whole_lab=False) if seal else None


def _root_of(place: Place, path: Path) -> Place:
    """A folder that was zipped by hand, or unpacked into another, lies one level down."""
    inner = [child for child in place.iterdir() if child.is_dir() and child.name != "__MACOSX"]
    for root in (place, *(inner if len(inner) == 1 else ())):
        if (root / MANIFEST).is_file() or (root / chain_file(LAB)).is_file():
            return root
    if (place / "ledger.db").is_file():
        raise BadInput(f"{path} is a store, not a crate. Check it with `labwarden verify --store {path}`.")
    raise BadInput(f"{path} is not a crate from labwarden. Make one with `labwarden export RUN --output FOLDER`.")


def verify_crate(path: Path, key: KeyFile | None = None, seal: dict[str, str] | None = None) -> CrateVerification:
    with contextlib.ExitStack() as closing:
        try:
            place = path if path.is_dir() else zipfile.Path(closing.enter_context(zipfile.ZipFile(path)))
            verifier = _CrateVerifier(dict(_walk(_root_of(place, path))))
        except zipfile.BadZipFile:
            raise BadInput(
                f"{path} is neither a folder nor a whole zip. Only the format ro-crate can be verified."
            ) from None
        except OSError as error:
            raise BadInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        try:
            verifier.report.error = verifier.fault(key, seal)
        except _Unreadable as error:
            verifier.report.error = str(error)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error, *_MALFORMED) as error:
            verifier.report.error = f"the crate cannot be read: {error}"
        return verifier.report
