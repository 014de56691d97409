"""Each host signs with its own key. A key counts once a trusted one has signed it into the lab chain."""

from __future__ import annotations

import contextlib
import os
import re
import socket
from typing import TYPE_CHECKING

from labwarden.errors import BadInput, StoreError, suggest
from labwarden.ledger import filesystem, migrations
from labwarden.ledger.keys import KeyFile, PublicKey, Signer, write_durably
from labwarden.ledger.kinds.lab import KeyRecord
from labwarden.ledger.kinds.parts import Author
from labwarden.ledger.records import LAB, timestamp
from labwarden.values.canonical import Row, text_digest

if TYPE_CHECKING:
    from labwarden.ledger.store import Store

KEY, NEXT_KEY = "signing.key", "signing.key.next"


def list_keys(store: Store) -> list[Row]:
    """Oldest first."""
    trusted = store.public_keys()
    rows: dict[str, Row] = {}
    for data in store.vouched(KeyRecord):
        when = timestamp(data["at"])
        if "revokes" in data:
            if (revocation := trusted.revoked.get(data["revokes"])) and revocation.seq == data["seq"]:
                rows[data["revokes"]]["revoked"] = when
        elif (key := PublicKey.from_text(data["public_key"])).key_id in trusted:
            about = {"host": data.get("host"), "added": when, "by": data.get("by", data.get("owner"))}
            about |= {"sponsor": data["key"] if data["seq"] else None, "retired": None, "revoked": None}
            rows.setdefault(key.key_id, {"key": key.key_id, **about, "public_key": key.text})
            if data.get("replaces") in rows:
                rows[data["replaces"]]["retired"] = when
    return list(rows.values())


def own_key(store: Store) -> Signer:
    """This host's key, trusted or not. A host that is new to a shared store makes one."""
    path = store.folder / KEY
    try:
        if store.is_shared and not path.exists():
            store.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with filesystem.waiting_for(store.folder / "keys.lock"):  # several workers may start together
                if not path.exists():
                    Signer.create(path)
        # A rotation may have been cut off after its commit.
        if (store.folder / NEXT_KEY).exists() and Signer.load(store.folder / NEXT_KEY).key_id in store.public_keys():
            os.replace(store.folder / NEXT_KEY, path)
    except FileNotFoundError:
        pass  # another process finished that rotation first
    except OSError as error:
        raise StoreError(f"Cannot keep a key in {store.folder}: {error.strerror}. Set LABWARDEN_HOME.") from None
    return Signer.load(path)


def trusted_signer(store: Store) -> Signer:
    signer = own_key(store)
    known = next((row for row in list_keys(store) if row["key"] == signer.key_id), None)
    if known is None and not store.is_shared:
        raise StoreError(f"{store.folder / KEY} is not this lab's key. Restore the right one.")
    if known is None:
        raise StoreError(
            f"This host's key, in {store.folder}, is not yet trusted by the lab, so nothing was recorded. "
            f"On a host that is trusted, run: labwarden key add {signer.public.text} --host {socket.gethostname()}"
        )
    for state in ("revoked", "retired"):
        if known[state]:
            raise StoreError(
                f"The key in {store.folder / KEY} was {state} at {known[state]}. Put the key that replaced it there, "
                "or remove the file and have this host's new key added."
            )
    with contextlib.suppress(BadInput, OSError):  # `verify` reports a damaged file, and signing does not need it
        publish_keys(store)
    return signer


def publish_keys(store: Store) -> None:
    """public.pem only gains keys and revocations, since it is what `verify` holds the lab to."""
    path, known = store.folder / "public.pem", store.public_keys()
    kept = KeyFile.read(path) if path.exists() else KeyFile()
    if known.keys() - kept.keys.keys() or known.revoked.keys() - kept.revoked:
        write_durably(path, KeyFile(kept.keys | known, {*kept.revoked, *known.revoked}).pem(), 0o644)


def add_key(store: Store, text: str, host: str | None, by: Author) -> str:
    try:
        key = PublicKey.from_file(text) if os.path.isfile(text) else PublicKey.from_text(text.strip())
    except ValueError:
        raise BadInput(f"{text[:60]!r} is not a public key. `labwarden key show` prints it on the new host.") from None
    with store.transaction():
        store.signer = trusted_signer(store)  # a key that was retired since we opened the store cannot vouch
        if key.key_id in (known := store.public_keys()).revoked:
            raise BadInput(f"Key {key.key_id} is revoked for good. Remove signing.key on that host, to get a new one.")
        if key.key_id not in known:
            store.tell({"kind": "key", "public_key": key.text, "host": host, **by})
    publish_keys(store)
    return key.key_id


def rotate_key(store: Store, by: Author) -> str:
    """Whenever this is cut off, the host is left with a key that the lab trusts."""
    with store.transaction():
        old = store.signer = trusted_signer(store)
        new = Signer.create(store.folder / NEXT_KEY)
        store.tell(
            {"kind": "key", "public_key": new.public.text, "host": socket.gethostname(), "replaces": old.key_id, **by}
        )
    store.signer = trusted_signer(store)
    publish_keys(store)
    return new.key_id


def revoke_key(store: Store, given: str, reason: str | None, by: Author) -> Row:
    """What the key has signed stays valid, and nothing that it signs from now on is. Gives its row."""
    with store.transaction():
        store.signer = trusted_signer(store)
        known, key = store.public_keys(), given.strip().lower()
        if key not in known:
            raise BadInput(f"The lab has no key {given!r}. `labwarden key list` shows them. {suggest(key, known)}")
        if key == store.signer.key_id:
            raise BadInput("That is this host's own key. Run `labwarden key rotate` first, then revoke the old one.")
        if key not in known.revoked:
            bar_key(store, key)  # first, so that no record slips in after we have looked
            last = store.query(
                "SELECT body FROM records JOIN (SELECT chain, MAX(seq) AS seq FROM records"
                f" WHERE chain <> ? AND {_signed_by('body', key)} GROUP BY chain) AS last USING (chain, seq)",
                (LAB,),
            )
            kept = sorted(text_digest(body) for (body,) in last)
            store.tell({"kind": "key", "revokes": key, "kept": kept, "reason": reason, **by})
    publish_keys(store)
    return next(row for row in list_keys(store) if row["key"] == key)


def _signed_by(body: str, key: str) -> str:
    """SQL that reads the header, which comes first in a body."""
    if not re.fullmatch(r"[0-9a-f]{16}", key):
        raise StoreError(f"The lab chain revokes {key!r}, which is no key. Run `labwarden verify`.")
    return f"""substr({body}, 1, 256) LIKE '%"key":"{key}","at":%'"""


def bar_key(store: Store, key: str) -> None:
    """A process that is still running with a revoked key must not leave a record that will never verify."""
    condition = _signed_by("NEW.body", key)
    store.execute(migrations.refusal(f"revoked_{key}", condition, "postgres" if store.is_shared else "sqlite"))
