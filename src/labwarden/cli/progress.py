"""Follows a live run: a line on a terminal, and the way on if the run is cut short."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from labwarden.cli.output import printable, wants_json, warn
from labwarden.cli.views import command
from labwarden.errors import StoreError
from labwarden.ledger.outcomes import outcome_of

if TYPE_CHECKING:
    from labwarden.ledger.kinds.parts import Mixed
    from labwarden.ledger.recorder import Observer


@contextlib.contextmanager
def _status_line(shown: bool) -> Iterator[Callable[[str], None] | None]:
    if not shown:
        yield None
        return
    from rich.console import Console
    from rich.text import Text

    with Console(stderr=True).status("Starting") as status:
        yield lambda line: status.update(Text(printable(line)))


@contextlib.contextmanager
def live_progress() -> Iterator[Observer]:
    counts: Counter[str] = Counter()
    run = None

    def observe(record: Mixed) -> None:
        nonlocal run
        run = record["chain"]
        if update is None:
            return
        if record["kind"] == "result" and record.get("executed"):
            counts[outcome_of(record)] += 1
        counts["waiting for a person"] += (record["kind"] == "request") - (record["kind"] == "closed")
        parts = [f"{count} {name}" for name, count in counts.items() if count > 0]
        if record["kind"] == "progress":
            parts.append(f"{record['path']} {record['fraction'] or 0:.0%} {record['note']}")
        update(f"Run {run}: {', '.join(parts) or 'started'}")

    try:
        with _status_line(not wants_json() and sys.stderr.isatty()) as update:
            yield observe
    except (KeyboardInterrupt, StoreError):
        if run is not None:
            warn(f"Run {run} stopped early. To go on: {command('resume', run)}")
        raise
