"""Outside traces that a lab keeps. They are marked as imported: the lab vouches for the copy, not for the run."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from functools import cached_property

from labwarden.errors import BadInput, Unencodable
from labwarden.ledger.kinds.lab import ImportRecord
from labwarden.ledger.kinds.parts import Author
from labwarden.ledger.records import timestamp
from labwarden.ledger.store import Store
from labwarden.traces.model import Reading, Step, Trace, count_messages, title_of
from labwarden.values.canonical import TAG, Json, Row, stored_text, text_digest
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode

#: A stored step is a list of these. A later version may only add to the end.
_COLUMNS = ("index", "agent", "action", "kind", "content", "args", "result", "error", "path")
_ID = 12  # characters; a run's id has 10


class Imports:
    """Each `import` record names a list of traces, and each trace is a blob of its own."""

    def __init__(self, store: Store) -> None:
        self._store = store

    @cached_property
    def _entries(self) -> dict[str, Row]:
        return {
            entry["id"]: entry | {"by": data["by"], "timestamp": timestamp(data["at"])}
            for data in self._store.vouched(ImportRecord)
            for entry in json.loads(self._store.blob(data["traces"]["digest"]))
        }

    def rows(self) -> list[Row]:
        return [
            {name: value for name, value in entry.items() if name != "steps"}
            | {"title": entry.get("title") or self._title(entry), "imported": True}
            for entry in self._entries.values()
        ]

    def _title(self, entry: Row) -> str:
        """An entry of the first release has none, but its steps begin with the question."""
        question, _ = json.JSONDecoder().raw_decode(self._store.find_blob(entry["steps"]["digest"]) or '[""]', 1)
        return title_of(question, entry["name"])

    def add(self, traces: Iterable[Trace], campaign: str, by: Author, redact: Callable[[Json], Json]) -> Row:
        """A trace is known by its name, task and steps. A second import can only give it a new outcome."""
        blobs: dict[str, str] = {}
        offered = [_entry(trace, campaign, blobs, redact) for trace in traces]
        with self._store.transaction():
            vars(self).pop("_entries", None)
            known = self._entries
            new = [entry for entry in offered if entry["id"] not in known]
            updated = [
                entry | {"campaign": known[entry["id"]]["campaign"]}
                for entry in offered
                if entry["id"] in known and entry["outcome"] not in (None, known[entry["id"]]["outcome"])
            ]
            if new or updated:
                kept = {entry["steps"]["digest"]: blobs[entry["steps"]["digest"]] for entry in new}
                self._store.tell(
                    {"kind": "import", "campaign": campaign, "traces": _keep(new + updated, kept), **by}, kept
                )
        homes = [known.get(entry["id"], entry)["campaign"] for entry in offered]
        return {
            "campaign": campaign if new else homes[0],
            "imported": len(new),
            "updated": len(updated),
            "already_there": len(offered) - len(new) - len(updated),
            "ids": [entry["id"] for entry in offered],
        }

    def campaign(self, name: str) -> Reading | None:
        traces = [self.trace(entry["id"]) for entry in self._entries.values() if entry["campaign"] == name]
        return Reading(traces) if traces else None

    def ids(self, prefix: str) -> list[str]:
        return [known for known in self._entries if known.startswith(prefix)]

    def trace(self, known: str) -> Trace:
        entry = self._entries[known]
        question, rows = decode(json.loads(self._store.blob(entry["steps"]["digest"])))
        steps = [Step(**dict(zip(_COLUMNS, row, strict=False))) for row in rows]
        source = f"imported from {entry['source']}"
        return Trace(entry["name"], steps, entry["outcome"], entry["task"], source, question, entry["tokens"], known)


def _keep(value: Json, blobs: dict[str, str]) -> Row:
    text = stored_text(value)
    blobs[name := text_digest(text)] = text
    return {TAG: "blob", "digest": name}


def _entry(trace: Trace, campaign: str, blobs: dict[str, str], redact: Callable[[Json], Json]) -> Row:
    try:
        content: Json = encode([trace.question, [[getattr(step, name) for name in _COLUMNS] for step in trace.steps]])
    except (Unencodable, RecursionError):
        raise BadInput(f"{trace.source}: run {trace.name!r} nests too deeply to be kept. Flatten its values.") from None
    steps = _keep(redact(content), blobs)
    identity = text_digest(stored_text([trace.name, trace.task, steps])).rpartition(":")[2][:_ID]
    about = {"name": trace.name, "campaign": campaign, "task": trace.task, "outcome": trace.outcome}
    about["title"] = title_of(redact(trace.question), trace.name)
    sizes = {"n_steps": count_messages(trace.steps), "tokens": trace.tokens}
    return {"id": identity, **redact(about | {"source": trace.source}), **sizes, "steps": steps}
