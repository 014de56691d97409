"""Outlines, read once for each state of a run."""

from __future__ import annotations

from labwarden.account.calls import Calls
from labwarden.account.outline import Outline
from labwarden.console.site import Visit

OPENING = 240  # records in the first view of a long run


def outline_of(visit: Visit, run: str) -> Outline:
    lab = visit.lab
    found = lab.get(run)
    # A fresh `Run` each time, since other requests may still be reading the last one's journal.
    return visit.site.recent.get(("outline", found.id), lab._version(found), found._outline)


def first_outline(visit: Visit, run: str) -> Outline:
    """Only the opening of a long run that has not been read yet. The page then asks for the whole."""
    if ("outline", run) in visit.site.recent or visit.lab._length(run) <= OPENING:
        return outline_of(visit, run)
    return Outline(Calls(visit.lab._opening(run, OPENING), live=True), state=None)
