"""A fork's ancestors, and what they really did to the world."""

from __future__ import annotations

from collections.abc import Iterator

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import ResultRecord
from labwarden.runtime.replay.matching import asked_in
from labwarden.trust.actions import WORLD_CHANGING


def changed_world(entry: ResultRecord) -> bool:
    return entry.get("effect") in WORLD_CHANGING and bool(entry.get("executed") or entry.get("origin"))


def identity(entry: ResultRecord) -> str:
    """Names the record that a result came from, through any number of forks."""
    return str(entry.get("origin") or f"{entry['chain']}:{entry['seq']}")


def lineage(journal: Journal | None) -> Iterator[Journal]:
    """The run, then its parent, and so on."""
    while journal is not None:
        yield journal
        journal = journal.parent


def done_before(journal: Journal) -> dict[tuple[str, str], str]:
    """By tool and path, and by tool and inputs, the ancestor that really made that world-changing call."""
    return {
        (entry["name"], mark): entry["chain"]
        for ancestor in lineage(journal.parent)
        for entry in ancestor.results.values()
        if changed_world(entry) and not entry.get("rehearsed")
        for mark in (entry["path"], entry["inputs_hash"], asked_in(entry))
    }
