"""Each host signs with its own key. A key counts once a trusted one has signed it into the lab chain."""

from __future__ import annotations

import os
import socket
from typing import TYPE_CHECKING

from labwarden.errors import BadInput, StoreError
from labwarden.ledger import filesystem
from labwarden.ledger.keys import PublicKey, Signer, write_durably
from labwarden.ledger.records import Fields, timestamp

if TYPE_CHECKING:
    from labwarden.ledger.store import Store

KEY, NEXT_KEY = "signing.key", "signing.key.next"


def list_keys(store: Store) -> list[Fields]:
    """Oldest first."""
    trusted = store.public_keys()
    rows: dict[str, Fields] = {}
    for record in store.vouched("lab", "key"):
        data = record.data
        if (key := PublicKey.from_text(data["public_key"])).key_id in trusted:
            about = {"host": data.get("host"), "added": timestamp(data["at"]), "by": data.get("by", data.get("owner"))}
            rows.setdefault(key.key_id, {"key": key.key_id, **about, "retired": None, "public_key": key.text})
            if data.get("replaces") in rows:
                rows[data["replaces"]]["retired"] = timestamp(data["at"])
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
    if known["retired"]:
        raise StoreError(
            f"The key in {store.folder / KEY} was retired at {known['retired']}. Put the key that replaced it there, "
            "or remove the file and have this host's new key added."
        )
    if not (store.folder / "public.pem").exists():
        publish_keys(store)
    return signer


def publish_keys(store: Store) -> None:
    """public.pem holds every key. The first, once it is there, is what `verify` holds the lab to."""
    path = store.folder / "public.pem"
    keys = {key.key_id: key for key in (PublicKey.all_in_file(path) if path.exists() else ())} | store.public_keys()
    write_durably(path, b"".join(key.pem() for key in keys.values()), 0o644)


def add_key(store: Store, text: str, host: str | None, by: Fields) -> str:
    try:
        key = PublicKey.from_file(text) if os.path.isfile(text) else PublicKey.from_text(text.strip())
    except ValueError:
        raise BadInput(f"{text[:60]!r} is not a public key. `labwarden key show` prints it on the new host.") from None
    with store.transaction():
        store.signer = trusted_signer(store)  # a key that was retired since we opened the store cannot vouch
        if key.key_id not in store.public_keys():
            store.tell("key", {"public_key": key.text, "host": host, **by})
    publish_keys(store)
    return key.key_id


def rotate_key(store: Store, by: Fields) -> str:
    """Whenever this is cut off, the host is left with a key that the lab trusts."""
    with store.transaction():
        old = store.signer = trusted_signer(store)
        new = Signer.create(store.folder / NEXT_KEY)
        store.tell("key", {"public_key": new.public.text, "host": socket.gethostname(), "replaces": old.key_id, **by})
    store.signer = trusted_signer(store)
    publish_keys(store)
    return new.key_id
