"""A cheap sign of whether anything in the lab has changed, which open pages ask for."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from labwarden.console.resumer import Resumer
from labwarden.lab.lab import Lab
from labwarden.values.canonical import text_digest

_HEADS = (
    "SELECT id, (SELECT max(seq) FROM records WHERE chain = runs.id) FROM runs"
    " WHERE status NOT IN ('completed', 'failed', 'cancelled') ORDER BY id"
)


@dataclass
class Pulse:
    version: str = "empty"
    waiting: int = 0
    stopped: dict[str, Any] | None = None
    #: By run, why the console could not make it go on.
    problems: dict[str, str] = field(default_factory=dict)


def take_pulse(lab: Lab, resumer: Resumer, more: object) -> Pulse:
    """`more` is whatever else the console holds that pages show."""
    if not lab.store.exists:
        return Pulse()
    store, problems = lab._store, dict(resumer.problems)
    said = store.query("SELECT max(seq) FROM records WHERE chain = 'lab'")
    runs = store.query("SELECT count(*), sum(status_seq) FROM runs")
    live = [run for (run,) in store.query("SELECT id FROM runs WHERE status = 'running'") if store.is_locked(run)]
    waiting = store.query("SELECT count(*) FROM requests WHERE state = 'open'")[0][0]
    if 0 < waiting <= 50:  # the index learns that one has expired only when its run next wakes
        waiting = len(lab.inbox())
    version = text_digest(repr((said, runs, store.query(_HEADS), live, waiting, resumer.busy, problems, more)))
    return Pulse(version[-16:], waiting, lab.stopped, problems)
