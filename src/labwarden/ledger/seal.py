"""A signed head over all chains, to keep elsewhere. Against it, a lost tail or a lost run shows."""

from __future__ import annotations

import json
import time
from pathlib import Path

from labwarden.errors import BadInput
from labwarden.ledger.keys import KeyFile
from labwarden.ledger.records import FORMAT
from labwarden.ledger.store import Store
from labwarden.ledger.verification import Verification, Verifier
from labwarden.values.canonical import stored_text
from labwarden.values.text import parse_json, read_text


def make_seal(store: Store) -> dict[str, str]:
    with store.transaction():
        heads = {chain: [head.seq, head.hash] for chain in store.chains() if (head := store.head(chain))}
    key = store.signer.key_id
    body = stored_text({"format": FORMAT, "kind": "seal", "key": key, "at": time.time(), "heads": heads})
    return {"body": body, "signature": store.signer.sign(body)}


def read_seal(path: str | Path) -> dict[str, str]:
    seal = parse_json(read_text(path), str(path))
    try:
        if json.loads(seal["body"])["kind"] == "seal" and isinstance(seal["signature"], str):
            return dict(seal)
    except (ValueError, KeyError, TypeError):
        pass
    raise BadInput(f"{path} is not a seal. Give a file that `labwarden seal` wrote.")


def seal_fault(verifier: Verifier, seal: dict[str, str], whole_lab: bool) -> str | None:
    # 7. Every head in the seal is still there.
    sealed = json.loads(seal["body"])
    key = verifier.keys.get(str(sealed.get("key")))
    if key is None or not key.signed(seal["body"], seal["signature"]):
        return "the seal was not signed by this lab's key: it was altered, or the ledger was replaced"
    for chain, (seq, digest) in sealed["heads"].items():
        if (whole_lab or chain in verifier.hashes) and not verifier.holds(chain, seq, digest):
            first = min(seq, len(verifier.hashes.get(chain, ())))
            return f"record {chain}:{first} is missing or replaced: the seal has this chain up to {chain}:{seq}"
    return None


def pinned_key(store: Store) -> KeyFile | None:
    """The lab's keys, as this host has kept them outside the database."""
    path = store.folder / "public.pem"
    return KeyFile.read(path) if path.exists() else None


def verify_store(store: Store, run: str | None, key: KeyFile | None, seal: dict[str, str] | None) -> Verification:
    indexed = dict(store.query("SELECT id, status_seq FROM runs"))
    key = key or pinned_key(store)
    verifier = Verifier(store.read, store.find_blob)
    report = verifier.verify([run] if run else sorted({*store.chains(), *indexed}), key)
    if report.ok and seal is not None:
        report.error = seal_fault(verifier, seal, whole_lab=run is None)
    # The index is no proof, but it gives away a tail that was lost by accident.
    for chain, hashes in verifier.hashes.items():
        if report.ok and indexed.get(chain, 0) >= len(hashes):
            report.error = f"record {chain}:{len(hashes)} is missing: the run had reached {indexed[chain]}"
    return report
