"""What the lab chain says now. It is read once, checked, and then followed."""

from __future__ import annotations

import threading
from collections import defaultdict

from labwarden.ledger.records import LAB, Fields, Record
from labwarden.ledger.store import Store


class LabChain:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.records: list[Record] = []
        self._by_kind: defaultdict[str, list[Record]] = defaultdict(list)
        self._by_run: defaultdict[str, list[Record]] = defaultdict(list)
        self._decisions: defaultdict[str, list[Record]] = defaultdict(list)
        self._adding = threading.Lock()
        #: The last version seen of each (what, name), such as ("tool", "simulate").
        self.versions: dict[tuple[str, str], str] = {}
        #: By tool, the units that it has charged with no estimate.
        self.charges: defaultdict[str, set[str]] = defaultdict(set)

    def refresh(self) -> LabChain:
        fresh = self.store.read_checked(LAB, self.records[-1] if self.records else None)
        if fresh:
            with self._adding:
                for record in fresh:
                    if record.seq == len(self.records):  # another thread may have been first
                        self._add(record)
        return self

    def _add(self, record: Record) -> None:
        data = record.data
        self._by_kind[record.kind].append(record)
        if data.get("run"):
            self._by_run[data["run"]].append(record)
        if record.kind == "decision":
            self._decisions[data["request"]].append(record)
        elif record.kind == "version":
            self.versions[data["what"], data["name"]] = data["version"]
        elif record.kind == "charges":
            self.charges[data["tool"]] = self.charges[data["tool"]] | set(data["units"])
        self.records.append(record)

    def tell(self, kind: str, fields: Fields) -> Record:
        """Append a record. Inside a transaction it shows here only after the commit and a `refresh`."""
        return self.store.tell(kind, fields)

    def of_kind(self, kind: str) -> list[Record]:
        return self._by_kind.get(kind, [])

    def about(self, run: str) -> list[Record]:
        return self._by_run.get(run, [])

    def decisions(self, request: str) -> list[Record]:
        return self._decisions.get(request, [])

    @property
    def owner(self) -> str:
        return str(self.records[0].data["owner"])

    @property
    def stop(self) -> Record | None:
        """The record that halted the whole lab, until a person lifts it."""
        switches = self.of_kind("stop")
        return switches[-1] if switches and switches[-1].data["on"] else None
