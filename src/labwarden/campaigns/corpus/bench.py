"""What the simulated instruments share: hidden facts from the run's seed, noise, and what was done so far."""

from __future__ import annotations

import json
import random
from typing import Any

import labwarden as lw
from labwarden.ledger.journal import Journal
from labwarden.runtime.calls.context import current_context
from labwarden.runtime.replay.call import scope_if_any


def _journal() -> Journal:
    scope = scope_if_any()
    return scope.session.journal if scope is not None else current_context().call.session.journal


def hidden(name: str, low: float, high: float) -> float:
    """A fact of this run's world, such as the sample's true concentration."""
    return random.Random(f"{_journal().start['seed']}/{name}").uniform(low, high)


def noise(size: float) -> float:
    """A test in a fork draws its own, as it would on a real instrument."""
    start = _journal().start
    test = json.dumps(start["confirms"], sort_keys=True) if "confirms" in start else ""
    return random.Random(f"{start['seed']}/{lw.call().path}{test}").gauss(0, size)


def done() -> list[tuple[str, dict[str, Any]]]:
    """The tool calls so far. An instrument's state follows from them, so it is right in a fork too."""
    journal = _journal()
    return [
        (entry["name"], journal.unpack(entry["args"]))
        for entry in journal.results.values()
        if entry["type"] == "tool" and entry["status"] == "ok" and not entry.get("skipped")
    ]


def since(reset: str, tool: str) -> list[dict[str, Any]]:
    """The arguments of each call of `tool` after the last call of `reset`."""
    calls: list[dict[str, Any]] = []
    for name, args in done():
        calls = [] if name == reset else [*calls, args] if name == tool else calls
    return calls


def require_close(answer: object, truth: float, tolerance: float) -> None:
    """The task's own check."""
    if not (isinstance(answer, int | float) and abs(answer - truth) <= tolerance * abs(truth)):
        raise ValueError("the answer is wrong")
