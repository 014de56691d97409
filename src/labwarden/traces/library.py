"""All that a lab can give as traces: its runs, its imports and their cases, with the labels given to them."""

from __future__ import annotations

from typing import Literal

from labwarden.errors import BadInput
from labwarden.ledger.kinds.lab import LabelRecord
from labwarden.ledger.reading import runs_starting_with
from labwarden.ledger.records import timestamp
from labwarden.ledger.store import Store
from labwarden.traces.cases import split_by
from labwarden.traces.imports import Imports
from labwarden.traces.ledger import LedgerReader
from labwarden.traces.model import Reading, Trace
from labwarden.values.canonical import Row

Labeller = Literal["person", "model"]
#: Two kinds of record, so that no model's label can be read as a person's.
LABEL_RECORDS: dict[Labeller, str] = {"person": "label", "model": "model-label"}


class Library:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._ledger = LedgerReader(store)
        self.imports = Imports(store)

    def resolve(self, source: str) -> Reading | None:
        """A run's own id means that run, though it also names the campaign that holds its forks."""
        if source not in runs_starting_with(self._store, source):
            parts = [part for part in (self._ledger.campaign(source), self.imports.campaign(source)) if part]
            if parts:
                return Reading([t for part in parts for t in part.traces], [n for part in parts for n in part.notes])
        trace = self.find(source)
        return Reading([trace]) if trace else None

    def find(self, name: str) -> Trace | None:
        """By the start of an id. `ID/PATH` is one call of a sub-agent."""
        prefix, _, path = name.strip().partition("/")
        prefix = prefix.lower()
        runs = runs_starting_with(self._store, prefix)
        ids = [prefix] if prefix in runs else runs + self.imports.ids(prefix)
        if not (prefix and ids):
            return None
        if len(ids) > 1:
            raise BadInput(f"{prefix!r} fits more than one run ({', '.join(ids[:6])}). Type more of the id.")
        trace = self._ledger.trace(ids[0]) if ids[0] in runs else self.imports.trace(ids[0])
        cases = split_by([trace], path.rpartition("/")[2].partition("#")[0]).traces if path else [trace]
        return next((case for case in cases if case.id == f"{ids[0]}/{path}".rstrip("/")), None)

    def labels(self, labeller: Labeller) -> list[Row]:
        """Each labeller's newest label of each trace, oldest first, unless they have withdrawn it."""
        newest: dict[tuple[str, str], Row] = {}
        for data in self._store.vouched(LabelRecord):
            if data["kind"] != LABEL_RECORDS[labeller]:
                continue
            key = data["trace"], data.get("model") or data["by"]
            newest.pop(key, None)
            if not data.get("withdrawn"):
                newest[key] = label_row(data)
        return list(newest.values())


def label_row(data: LabelRecord) -> Row:
    """As `evaluate --labels` and `locate --outcomes` read it."""
    model = data.get("model")
    return {
        "run": data["trace"],
        **{name: data.get(name) for name in ("name", "outcome", "step", "agent", "action", "path", "reason")},
        **({"kind": "model-labelled", "labelled_by": model} if model else {"kind": "person", "by": data["by"]}),
        "timestamp": timestamp(data["at"]),
    }
