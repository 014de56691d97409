"""Copies a lab into an empty store, byte for byte, while its runs go on."""

from __future__ import annotations

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from labwarden.errors import BadInput, StoreError
from labwarden.ledger import hosts, index
from labwarden.ledger.location import without_password
from labwarden.ledger.opening import open_store, store_exists
from labwarden.ledger.records import Record
from labwarden.ledger.seal import pinned_key
from labwarden.ledger.store import Store
from labwarden.ledger.verification import Verifier

_PAGE = 200  # rows a statement, so that no reader holds up a writer for long
_PRIVATE = (hosts.KEY, "secrets", "a2a.token", "push")


@dataclass
class Copied:
    store: str
    runs: int = 0
    records: int = 0
    #: Large values that the source had lost already.
    missing: int = 0


def copy_lab(source: Store, target: str, private: bool, gather: bool) -> Copied:
    """`private` takes this host's key and secrets too. `gather` brings in artifacts that are kept elsewhere."""
    copied = Copied(without_password(target))
    taken = BadInput(f"{copied.store} is not empty, and nothing in it was changed. Name a new place.")
    if store_exists(target):
        raise taken

    def fill(store: Store) -> None:
        _fill(source, store, copied, gather)
        _copy_host_files(source, store, private)

    if "://" in target:
        open_store(target, True, fill).close()
        if not copied.records:  # somebody made a lab there meanwhile
            raise taken
        return copied
    folder = Path(target)
    try:
        if folder.exists() and any(folder.iterdir()):
            raise taken
        folder.parent.mkdir(parents=True, exist_ok=True)
        # The copy gets its name only when it is whole and verified.
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=f".{folder.name}-") as draft:
            open_store(f"{draft}/lab", True, fill).close()
            os.replace(f"{draft}/lab", folder)
    except OSError as error:
        raise BadInput(f"Cannot write {folder}: {error.strerror}. Choose another place.") from None
    return copied


def _fill(source: Store, target: Store, copied: Copied, gather: bool) -> None:
    # One statement sees one moment. Chains only grow, so all that lies below these heads stays as it was then.
    heads = dict(source.query("SELECT chain, MAX(seq) FROM records GROUP BY chain"))
    target.settle_in(next(iter(source.public_keys()), ""))
    for chain, head in heads.items():
        for start in range(0, head + 1, _PAGE):
            rows = source.query(
                "SELECT chain, seq, kind, body, signature FROM records WHERE chain = ? AND seq BETWEEN ? AND ?",
                (chain, start, min(start + _PAGE - 1, head)),
            )
            target.insert_all([Record(*row) for row in rows])
    _copy_blobs(source, target, copied, gather)
    report = Verifier(target.read, target.find_blob, check_files=False).verify(heads, pinned_key(source))
    if not report.ok:
        raise StoreError(
            f"The ledger in {source.location} does not verify, so it was not copied: {report.error}. "
            "Keep your earlier backups, and restore from one."
        )
    index.rebuild(target)
    for key in target.public_keys().revoked:
        hosts.bar_key(target, key)
    copied.runs, copied.records = len(heads) - 1, report.records


def _copy_blobs(source: Store, target: Store, copied: Copied, gather: bool) -> None:
    after = ""
    sql = f"SELECT digest, body FROM blobs WHERE digest > ? ORDER BY digest LIMIT {_PAGE}"
    while rows := source.query(sql, (after,)):
        for digest, text in rows:
            if text is None and (text := source.find_blob(digest)) is None:
                copied.missing += 1
            body = text and target.place_blob(digest, text, at_home=gather)
            target.execute("INSERT INTO blobs VALUES (?, ?)", (digest, body))
        after = rows[-1][0]


def _copy_host_files(source: Store, target: Store, private: bool) -> None:
    try:
        target.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in _PRIVATE if private else ():
            here, there = source.folder / name, target.folder / name
            if here.exists() and not there.exists():  # a key that this host already has for the lab is kept
                (shutil.copytree if here.is_dir() else shutil.copy2)(here, there)
        hosts.publish_keys(target)
    except OSError as error:
        raise StoreError(f"Cannot copy the keys to {target.folder}: {error}. Check its permissions.") from None
