"""Finds the store that a person means."""

from __future__ import annotations

import os
from pathlib import Path

from labwarden.errors import BadInput
from labwarden.ledger.sqlite import DATABASE, SqliteStore
from labwarden.ledger.store import Store


def store_location(given: str | os.PathLike[str] | None) -> str:
    location = os.fspath(given or os.environ.get("LABWARDEN_STORE") or ".labwarden")
    return location if "://" in location else str(Path(location).expanduser().absolute())


def store_exists(location: str) -> bool:
    return "://" in location or (Path(location) / DATABASE).exists()


def open_store(location: str, create: bool) -> Store:
    if "://" in location:
        raise BadInput(f"A {location.partition('://')[0]} URL is not a store that this version has. Give a folder.")
    return SqliteStore(Path(location), create)
