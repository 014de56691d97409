"""A worker that could not record a result still knows it, and that spares a person from finding out."""

from __future__ import annotations

import contextlib

from labwarden.errors import Error
from labwarden.ledger.journal import Journal
from labwarden.trust.actions import WORLD_CHANGING


def report_unrecorded(journal: Journal) -> None:
    """It goes in the lab chain as evidence, which the run's next owner weighs."""
    with contextlib.suppress(Error):  # unreported, the calls just stay in doubt
        unsettled = Journal.load(journal.store, journal.run).begun
        for path, begun in unsettled.items():
            entry = journal.results.get(path)
            if not (entry and begun.intent and entry.get("intent") == begun.intent["seq"]):
                continue
            if entry["status"] == "ok" and entry.get("effect") in WORLD_CHANGING and "settled_by" not in entry:
                with contextlib.suppress(Error):
                    journal.unpack(entry["result"])  # a large value was lost with its commit
                    about = {"run": journal.run, "path": path, "intent": entry["intent"]}
                    journal.store.tell(
                        {"kind": "late", **about, "value": [entry["result"]], "charged": entry.get("cost", {})}
                    )
