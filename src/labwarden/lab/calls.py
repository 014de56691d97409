"""A run's calls as rows, for the log and for status."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Any

from labwarden.lab.run import error_text
from labwarden.ledger.records import Fields, timestamp
from labwarden.runtime.journal import Begun, Journal
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.values.decoding import plain

FAILED = ("failed", "refused")
EFFECTS = ("tool", "model", "question", "plan", "message", "knob", "citation")


def labels_of(journal: Journal) -> dict[str, str]:
    """By the path of an agent's call, the label that it gave itself."""
    return {path.rpartition("/")[0]: note["text"] for (path, kind), note in journal.notes.items() if kind == "label"}


def label_at(labels: dict[str, str], path: str) -> str | None:
    while path and path not in labels:
        path = path.rpartition("/")[0]
    return labels.get(path)


def _unfinished(journal: Journal, begun: Begun, live: bool) -> Fields:
    kinds = {journal.open_requests[i]["type"] for i in begun.requests if i in journal.open_requests}
    status = "waiting"
    if begun.intent is not None:
        lost = not live and begun.handle is None
        in_doubt = "in-doubt" in kinds or (lost and begun.intent.get("effect") in WORLD_CHANGING)
        status = "in-doubt" if in_doubt else "interrupted" if lost else "running"
    return {
        **begun.header,
        "status": status,
        "error": None,
        "result": None,
        "cost": {},
        "attempts": begun.attempts,
    }


def entries(journal: Journal, kinds: tuple[str, ...], live: bool) -> Iterator[Fields]:
    """Finished calls in the order that they ended, then those that have begun."""
    yield from (entry for entry in journal.results.values() if entry["type"] in kinds)
    yield from (_unfinished(journal, begun, live) for begun in journal.begun.values() if begun.header["type"] in kinds)


def cost_of(entry: Fields) -> dict[str, float]:
    """With every attempt."""
    total: Counter[str] = Counter()
    for part in (entry, *entry.get("attempts", ())):
        total.update(part.get("cost", {}))
    return dict(total)


def call_row(journal: Journal, entry: Fields, label: str | None) -> dict[str, Any]:
    error, attempts = entry.get("error"), [a for a in entry.get("attempts", ()) if "withheld" not in a]
    reason = journal.notes.get((entry["why"], "reason"), {}) if isinstance(entry.get("why"), str) else {}
    shadow = journal.notes.get((entry["path"], "shadow"))
    unfinished = entry["status"] in ("waiting", "running", "in-doubt", "interrupted")
    return {
        "path": entry["path"],
        "label": label,
        "agent": entry["agent"],
        "kind": entry["type"],
        "tool": entry["name"],
        "effect": entry.get("effect"),
        "args": plain(journal.unpack(entry["args"])),
        "result": plain(journal.unpack(entry.get("result"))),
        "error": error_text(error),
        "error_kind": error and error.get("code", error["kind"]),
        "traceback": error and error.get("traceback"),
        "status": entry["status"],
        "reused": entry.get("reused", False),
        "rehearsed": entry.get("rehearsed", False),
        "edited": entry.get("edited", False),
        "inputs_hash": entry["inputs_hash"],
        "outputs_digest": entry.get("outputs_digest"),
        "cost": cost_of(entry),
        "walltime_s": entry.get("walltime_s", 0.0),
        "return_code": None if unfinished else entry.get("return_code", int(error is not None)),
        "timestamp": timestamp(entry["at"]),
        "attempts": len(attempts) + bool(entry.get("executed") and not entry.get("reused")),
        "failed_attempts": [error_text(attempt["error"]) for attempt in attempts if attempt.get("error")],
        "approved_by": entry.get("approved_by", []),
        "edit": entry.get("edit"),
        "job": entry.get("job"),
        "reason": reason.get("summary"),
        "shadow": shadow and plain(journal.unpack(shadow["result"])),
    }


def call_rows(journal: Journal, kinds: tuple[str, ...], failed: bool, live: bool) -> list[dict[str, Any]]:
    labels = labels_of(journal)
    return [
        call_row(journal, entry, label_at(labels, entry["path"]))
        for entry in entries(journal, kinds, live)
        if not failed or entry["status"] in FAILED
    ]


def progress_of(journal: Journal, live: bool) -> dict[str, Any]:
    labels, cost = labels_of(journal), Counter[str]()
    by_tool: dict[str, Counter[str]] = {}
    doing: dict[str, Fields] = {}
    for entry in entries(journal, ("tool", "model"), live):
        by_tool.setdefault(entry["name"], Counter())[entry["status"]] += 1
        cost.update(cost_of(entry))
        if entry["status"] == "running":
            doing[entry["path"]] = {}
    doing |= {path: {"fraction": said["fraction"], "note": said["note"]} for path, said in journal.progress.items()}
    return {
        "agent": journal.start["agent"],
        "campaign": journal.campaign,
        **journal.counts(),
        "tools": {name: dict(statuses) for name, statuses in by_tool.items()},
        "cost": dict(cost),
        "running": [{"path": path, "label": label_at(labels, path), **said} for path, said in doing.items()],
        "notices": [notice["text"] for notice in journal.notices],
    }
