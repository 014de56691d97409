"""Outlines, read once for each state of a run."""

from __future__ import annotations

from labwarden.console.site import Visit
from labwarden.console.views.outline import Outline

OPENING = 240  # records in the first view of a long run


def outline_of(visit: Visit, run: str) -> Outline:
    lab = visit.lab
    found = lab.get(run)
    state = (lab._length(found.id), found.live)
    # A fresh journal each time, since other requests may still be reading the last one.
    return visit.site.recent.get(("outline", found.id), state, lambda: Outline(lab._journal(found), state[1]))


def first_outline(visit: Visit, run: str) -> Outline:
    """Only the opening of a long run that has not been read yet. The page then asks for the whole."""
    if ("outline", run) in visit.site.recent or visit.lab._length(run) <= OPENING:
        return outline_of(visit, run)
    return Outline(visit.lab._opening(run, OPENING), live=True, whole=False)
