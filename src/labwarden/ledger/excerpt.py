"""The start of a run, read in a time that does not grow with the run."""

from __future__ import annotations

from labwarden.ledger.journal import Journal
from labwarden.ledger.records import Fields, Record
from labwarden.ledger.runs import first_records
from labwarden.ledger.store import Store


class _Excerpt(Journal):
    def inherit(self, position: int, path: str | None) -> Fields:
        assert self.parent is not None
        return super().inherit(position, path) if position < len(self.parent.items) else {}

    def apply(self, record: Record) -> Fields:
        if record.kind == "reuse" and self.parent:
            known, spans = len(self.parent.items), record.data["items"]
            record.data["items"] = [[a, b if isinstance(b, str) else min(b, known)] for a, b in spans if a < known]
        return super().apply(record)


def read_excerpt(store: Store, run: str, count: int) -> Journal:
    """Its first `count` records, and as many of each run that it is a fork of."""
    records = first_records(store, run, count)
    parent = records[0].data.get("parent")
    journal = _Excerpt(store, run, read_excerpt(store, parent["run"], count) if parent else None)
    for record in records:
        journal.apply(record)
    return journal
