"""A cheap sign of whether anything in the lab has changed, which open pages ask for."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from labwarden.console.resumer import Resumer
from labwarden.lab.lab import Lab
from labwarden.values.canonical import text_digest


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
    (waiting, state), problems = lab._activity(), dict(resumer.problems)
    version = text_digest(repr((state, resumer.busy, problems, more)))
    return Pulse(version[-16:], waiting, lab.stopped, problems)
