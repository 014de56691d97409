"""Finds the store that a person means."""

from __future__ import annotations

import os
from pathlib import Path

from labwarden.errors import BadInput, needs_extra
from labwarden.ledger.location import Address, without_password
from labwarden.ledger.sqlite import DATABASE, SqliteStore
from labwarden.ledger.store import Founder, Store

__all__ = ["open_store", "store_exists", "store_location", "without_password"]

_found: set[str] = set()  # asking a server costs a connection, and a lab that exists stays


def store_location(given: str | os.PathLike[str] | None) -> str:
    location = os.fspath(given or os.environ.get("LABWARDEN_STORE") or ".labwarden")
    if "://" in location:
        return location.strip()
    if location.startswith(("postgresql:", "postgres:")) or "dbname=" in location:  # it must not become a folder
        raise BadInput("Name a PostgreSQL store by a URL with two slashes, as in postgresql://user@host/database.")
    return str(Path(location).expanduser().absolute())


def _address(location: str) -> Address:
    address = Address.parse(location)
    try:
        import psycopg  # noqa: F401
    except ImportError:
        raise needs_extra("A PostgreSQL store", "psycopg", "postgres") from None
    return address


def store_exists(location: str) -> bool:
    if "://" not in location:
        return (Path(location) / DATABASE).exists()
    if location not in _found:
        address = _address(location)
        from labwarden.ledger.postgres.store import holds_a_lab

        if holds_a_lab(address):
            _found.add(location)
    return location in _found


def open_store(location: str, create: bool, founder: Founder | None = None) -> Store:
    """`founder` fills a store that is new, in place of a first record with a new key."""
    if "://" not in location:
        return SqliteStore(Path(location), create, founder)
    address = _address(location)
    from labwarden.ledger.postgres.store import PostgresStore

    return PostgresStore(address, create, founder)
