"""A cheap sign of whether anything in the lab has changed, which open pages ask for."""

from __future__ import annotations

from dataclasses import dataclass, field

from labwarden.console.resumer import Resumer
from labwarden.lab.lab import CoreLab
from labwarden.ledger.runs import count_open_requests, ledger_version, runs_with_status
from labwarden.trust.requests import list_requests
from labwarden.values.canonical import Row, text_digest

_MOST_CHECKED = 50  # open requests that are each looked at for expiry


@dataclass
class Pulse:
    version: str = "empty"
    waiting: int = 0
    stopped: Row | None = None
    #: By run, why the console could not make it go on.
    problems: dict[str, str] = field(default_factory=dict)


def take_pulse(lab: CoreLab, resumer: Resumer, more: object) -> Pulse:
    """`more` is whatever else the console holds that pages show."""
    if not lab.store.exists:
        return Pulse()
    store, problems = lab._store, dict(resumer.problems)
    written, waiting = ledger_version(store), count_open_requests(store)
    live = [row.id for row in runs_with_status(store, "running") if store.is_locked(row.id)]
    if 0 < waiting <= _MOST_CHECKED:
        waiting = len(list_requests(store))
    version = text_digest(repr((written, live, waiting, resumer.busy, problems, more)))
    return Pulse(version[-16:], waiting, lab.stopped, problems)
