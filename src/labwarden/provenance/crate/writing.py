"""Writes a run's crate: its ledger, what that rests on, readable copies, and a signed list of them all."""

from __future__ import annotations

import json
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from labwarden.errors import BadInput
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import GrantRecord, KeyRecord
from labwarden.ledger.kinds.parts import Header
from labwarden.ledger.records import FORMAT, LAB, Record
from labwarden.provenance.account import Account, as_bytes, as_json
from labwarden.provenance.crate.checking import MANIFEST, VALUES, chain_file, digest_of
from labwarden.provenance.crate.metadata import METADATA, PREVIEW, Artifact, write_metadata
from labwarden.provenance.prov_json import write_prov
from labwarden.provenance.report import write_report
from labwarden.provenance.table import write_csv
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import stored_text, tagged
from labwarden.values.files import File
from labwarden.values.packing import references


def lab_excerpt(chain: LabChain, records: Sequence[Record[Header]]) -> list[Record[Header]]:
    """The lab's keys, what these records consumed, and what was said of their runs. Other runs stay private."""
    wanted = {0, *(key["seq"] for key in chain.of_kind(KeyRecord))}
    wanted.update(seq for record in records for seq, _ in record.data.get("consumed", ()))
    wanted.update(said.seq for run in {record.chain for record in records} for said in chain.about(run))
    grants = {chain.records[seq].data.get("grant") for seq in wanted}
    wanted.update(grant["seq"] for grant in chain.of_kind(GrantRecord) if grant["id"] in grants)
    return [chain.records[seq] for seq in sorted(wanted)]


class CrateWriter:
    def __init__(self, account: Account, folder: Path, largest_file: float) -> None:
        self._account = account
        self._store = account.journal.store
        self._folder = folder
        self._largest_file = largest_file
        #: By its place in the crate, what each file is.
        self._files: dict[str, str] = {}
        self._artifacts: dict[str, Artifact] = {}

    def _write(self, place: str, content: Iterable[bytes], description: str | None = None) -> None:
        (path := self._folder / place).parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as stream:
            stream.writelines(content)
        if description:
            self._files[place] = description

    def _line(self, text: str, fields: dict[str, object], whose: str) -> bytes:
        if secret := self._account.redact.found_in(text):
            raise BadInput(
                f"{whose} holds {secret} from before that was a secret, and a signed record cannot be redacted. "
                "Give the secret a new value and export again, or choose another format."
            )
        return (stored_text(fields) + "\n").encode()

    def _add_chain(self, chain: str, records: Iterable[Record[Header]], description: str) -> None:
        columns = ("chain", "seq", "kind", "body", "signature")
        lines = (self._line(r.body, {name: getattr(r, name) for name in columns}, f"Record {r.name}") for r in records)
        self._write(chain_file(chain), lines, description)

    def _values(self, records: Sequence[Record[Header]]) -> Iterator[bytes]:
        waiting = [digest for record in records for digest in references(record.data)]
        seen = set[str]()
        while waiting:
            if (digest := waiting.pop()) not in seen and (text := self._store.find_blob(digest)) is not None:
                seen.add(digest)
                waiting += references(json.loads(self._store.blob(digest)))
                yield self._line(text, {"digest": digest, "body": text}, f"The value {digest}")

    def _copy(self, artifact: Artifact) -> str | None:
        """Returns why it was left out, if it was."""
        if artifact.size > self._largest_file:
            return "it is larger than the limit for an export"
        source = File.recorded(artifact.path, artifact.digest, artifact.size)
        if (state := source.state()) != "intact":
            return f"it was {state} at the time of export"
        members = [one for one in source.path.rglob("*") if one.is_file()] if source.path.is_dir() else [source.path]
        if any(self._account.redact.found_in_file(member) for member in members):
            return "it holds a secret"
        place = f"artifacts/{artifact.digest[7:19]}/{source.path.name}"
        for member in members:
            (copy := self._folder / place / member.relative_to(source.path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(member, copy)
        artifact.place = (f"{place}/" if source.path.is_dir() else place) if members else None
        return None if members else "it is an empty folder"

    def _add_artifacts(self) -> Iterator[tuple[str, str, Artifact]]:
        journal = self._account.journal
        whole_run = {"path": "", "type": "run", "args": journal.start["input"], "result": journal.status.get("result")}
        for entry in (whole_run, *journal.calls()):
            for side in ("args", "result") if entry["type"] in ("run", "tool") else ():
                for file in tagged(journal.unpack(entry.get(side)), "file"):
                    known = self._artifacts.setdefault(
                        file["digest"], Artifact(file["path"], file["digest"], file["size"])
                    )
                    if known.place is None and (known.left_out is None or known.path != file["path"]):
                        known.path = file["path"]  # the same content may still be there under another name
                        known.left_out = self._copy(known)
                    yield entry["path"], side, known

    def write(self, chain: LabChain, journals: Sequence[Journal], license: str | None) -> None:
        """`journals` are the run, its ancestors, and the runs that reviewed or undid their calls."""
        account, records = self._account, list[Record[Header]]()
        heads = {journal.run: journal.head for journal in journals if journal.head}
        for run, head in heads.items():
            records += (own := self._store.read_checked(run)[: head.seq + 1])  # a live run may have gone on
            self._add_chain(run, own, f"The signed records of run {run}")
        records += (excerpt := lab_excerpt(chain.refresh(), records))
        self._add_chain(LAB, excerpt, "The signed records of the lab that these runs rest on")
        self._write(VALUES, self._values(records), "The large values that records name by digest")
        self._write("public.pem", [self._store.public_keys().as_file().pem()], "The lab's public keys")
        if account.run["contract"] is not None:
            self._write("contract.yaml", [as_bytes(account.run["contract"])], "The last contract of the run")
        self._write("approvals.json", [as_bytes(as_json(account.requests, 1))], "Requests, and who decided what")
        self._write("calls.csv", [write_csv(account)], "One row a call")
        self._write("prov.json", [write_prov(account)], "The run as W3C PROV-JSON")
        self._write(PREVIEW, [write_report(account)])
        artifacts = list(self._add_artifacts())
        described = {**self._files, MANIFEST: "The digest of every other file, signed by the lab"}
        self._write(METADATA, [write_metadata(account, described, artifacts, license)])
        self._sign({run: [head.seq, head.hash] for run, head in heads.items()})

    def _sign(self, heads: dict[str, list[object]]) -> None:
        signer, files = self._store.signer, sorted(path for path in self._folder.rglob("*") if path.is_file())
        digests = {path.relative_to(self._folder).as_posix(): digest_of(path) for path in files}
        about = {"format": FORMAT, "kind": "export", "key": signer.key_id, "at": time.time()}
        left_out = {one.path: one.left_out for one in self._artifacts.values() if one.place is None}
        body = stored_text(
            {**about, "run": self._account.run["id"], "heads": heads, "files": digests, "left_out": left_out}
        )
        self._write(MANIFEST, [as_bytes(as_json({"body": body, "signature": signer.sign(body)}, 1) + "\n")])
