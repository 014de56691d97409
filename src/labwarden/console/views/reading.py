"""Outlines, read once for each state of a run."""

from __future__ import annotations

from labwarden.console.site import Visit
from labwarden.console.views.outline import OPENING, Outline, length, opening
from labwarden.runtime.journal import Journal


def outline_of(visit: Visit, run: str) -> Outline:
    store = visit.lab._store
    live = store.is_locked(run)
    # A fresh journal each time, since other requests may still be reading the last one.
    return visit.site.recent.get(
        ("outline", run), (length(store, run), live), lambda: Outline(Journal.load(store, run), live)
    )


def first_outline(visit: Visit, run: str) -> Outline:
    """Only the opening of a long run that has not been read yet. The page then asks for the whole."""
    store = visit.lab._store
    if ("outline", run) in visit.site.recent or length(store, run) <= OPENING:
        return outline_of(visit, run)
    return Outline(opening(store, run), live=True)
