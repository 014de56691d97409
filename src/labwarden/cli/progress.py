"""A line on a terminal that follows a live run."""

from __future__ import annotations

import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from labwarden.cli.common import printable


@contextlib.contextmanager
def live_progress(quiet: bool) -> Iterator[Callable[[dict[str, Any]], None] | None]:
    if quiet or not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.text import Text

    counts: Counter[str] = Counter()

    def observe(record: dict[str, Any]) -> None:
        if record["kind"] == "result" and record.get("executed"):
            counts["done" if record["status"] == "ok" else "failed"] += 1
        counts["waiting for a person"] += (record["kind"] == "request") - (record["kind"] == "closed")
        parts = [f"{count} {name}" for name, count in counts.items() if count > 0]
        if record["kind"] == "progress":
            parts.append(f"{record['path']} {record['fraction'] or 0:.0%} {record['note']}")
        status.update(Text(printable(f"Run {record['chain']}: {', '.join(parts) or 'started'}")))

    with Console(stderr=True).status("Starting") as status:
        yield observe
