"""Connections for the workers' queue, which has a schema of its own beside the lab's."""

from __future__ import annotations

import psycopg
from psycopg.rows import TupleRow

from labwarden.ledger.location import Address
from labwarden.ledger.postgres.link import connect


def connect_for_queue(address: Address, patience: float) -> psycopg.Connection[TupleRow]:
    """A frozen worker must not keep rows of the queue locked for more than `patience` seconds."""
    connection = connect(address)
    connection.execute(f"SET idle_in_transaction_session_timeout = {patience * 1000:.0f}")
    connection.commit()
    return connection
