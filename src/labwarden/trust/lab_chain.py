"""What the lab chain says now. It is read once, checked, and then followed."""

from __future__ import annotations

import threading
from collections import defaultdict
from typing import Any

from labwarden.ledger.kinds.lab import DecisionRecord, KeyRecord, LabRecord, News, StopRecord
from labwarden.ledger.kinds.parts import is_of, tags_of
from labwarden.ledger.records import Kind, Record, Unchecked
from labwarden.ledger.store import Store


class LabChain:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.records: list[Record[LabRecord]] = []
        self._by_kind: defaultdict[str, list[Any]] = defaultdict(list)
        self._by_run: defaultdict[str, list[Record[News]]] = defaultdict(list)
        self._decisions: defaultdict[str, list[Record[DecisionRecord]]] = defaultdict(list)
        self._adding = threading.Lock()
        #: The last version seen of each (what, name), such as ("tool", "simulate").
        self.versions: dict[tuple[str, str], str] = {}
        #: By tool, the units that it has charged with no estimate.
        self.charges: defaultdict[str, set[str]] = defaultdict(set)
        #: The record that halted the whole lab, until a person lifts it.
        self.stop: StopRecord | None = None

    def refresh(self) -> LabChain:
        fresh = self.store.read_lab(self.records[-1] if self.records else None)
        if fresh:
            with self._adding:
                for record in fresh:
                    if record.seq == len(self.records):  # another thread may have been first
                        self._add(record)
        return self

    def _add(self, record: Unchecked) -> None:
        data = record.data
        self._by_kind[record.kind].append(data)
        if data.get("run"):
            self._by_run[data["run"]].append(record)
        if record.kind == "decision":
            self._decisions[data["request"]].append(record)
        elif record.kind == "version":
            self.versions[data["what"], data["name"]] = data["version"]
        elif record.kind == "stop":
            self.stop = data if data["on"] else None
        elif record.kind == "charges":
            self.charges[data["tool"]] = self.charges[data["tool"]] | set(data["units"])
        self.records.append(record)

    def tell(self, fields: LabRecord) -> Unchecked:
        """Append a record. Inside a transaction it shows here only after the commit and a `refresh`."""
        return self.store.tell(fields)

    def of_kind(self, kind: type[Kind], run: str | None = None) -> list[Kind]:
        """Oldest first. With `run`, those about it."""
        if run is not None:
            return [record.data for record in self.about(run) if is_of(record.data, kind)]
        first, *others = (self._by_kind.get(tag, []) for tag in tags_of(kind))
        return sorted(first + others[0], key=lambda data: data["seq"]) if others else first

    def about(self, run: str) -> list[Record[News]]:
        return self._by_run.get(run, [])

    def decisions(self, request: str) -> list[Record[DecisionRecord]]:
        return self._decisions.get(request, [])

    @property
    def owner(self) -> str:
        return self.of_kind(KeyRecord)[0]["owner"]
