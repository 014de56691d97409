"""Outlines, read once for each state of a run."""

from __future__ import annotations

from labwarden.account.calls import Calls
from labwarden.account.outline import Outline
from labwarden.console.site import Visit
from labwarden.ledger.excerpt import read_excerpt
from labwarden.ledger.runs import length_of, undo_version

OPENING = 240  # records in the first view of a long run


def outline_of(visit: Visit, run: str) -> Outline:
    # A fresh `Run` each time, since other requests may still be reading the last one's journal.
    found, store = visit.lab.get(run), visit.lab._store
    # Its account changes with its records, its process, a decision or an undo.
    version = length_of(store, found.id), found.live, found.state, found.waiting, undo_version(store, found.campaign)
    return visit.site.recent.get(("outline", found.id), version, found._outline)


def first_outline(visit: Visit, run: str) -> Outline:
    """Only the opening of a long run that has not been read yet. The page then asks for the whole."""
    if ("outline", run) in visit.site.recent or length_of(visit.lab._store, run) <= OPENING:
        return outline_of(visit, run)
    return Outline(Calls(read_excerpt(visit.lab._store, run, OPENING), live=True), state=None)
