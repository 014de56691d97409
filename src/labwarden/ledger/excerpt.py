"""The start of a run, read in a time that does not grow with the run."""

from __future__ import annotations

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import ReuseRecord
from labwarden.ledger.runs import first_records
from labwarden.ledger.store import Store


def _within(reuse: ReuseRecord, known: int) -> list[tuple[int, int | str]]:
    """What it takes over of the parent's first `known` items."""
    return [(a, b if isinstance(b, str) else min(b, known - 1)) for a, b in reuse["items"] if a < known]


def read_excerpt(store: Store, run: str, count: int) -> Journal:
    """Its first `count` records, and as many of each run that it is a fork of."""
    records = first_records(store, run, count)
    start = records[0].data
    parent = start.get("parent") if start["kind"] == "start" else None
    journal = Journal(store, run, read_excerpt(store, parent["run"], count) if parent else None)
    for record in records:
        if record.data["kind"] == "reuse" and journal.parent:
            record.data["items"] = _within(record.data, len(journal.parent.items))
        journal.apply(record)
    return journal
