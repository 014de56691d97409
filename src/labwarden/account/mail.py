"""What became of the messages that people sent to a run's agents."""

from __future__ import annotations

from collections import Counter
from functools import cached_property

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import MessageRecord
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.kinds.run import ReceivedNote
from labwarden.ledger.records import Record, timestamp
from labwarden.values.canonical import Row
from labwarden.values.decoding import plain


class Mail:
    """A message is `ok` once an agent has read it, `undelivered` while none is there to, and else `queued`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    @cached_property
    def _read(self) -> set[str]:
        return {note["message"] for note in self._journal.notes_of(ReceivedNote)}

    @cached_property
    def _returned(self) -> set[str]:
        """The agents that have been called, and have returned from every call."""
        at_work = Counter([self._journal.start["agent"]])
        for (_, kind), note in self._journal.notes.items():
            if kind in ("agent", "return"):
                at_work[note["agent"]] += 1 if kind == "agent" else -1
        return {agent for agent, calls in at_work.items() if not calls}

    def _outcome(self, path: str, to: str | None) -> str:
        return (
            "ok" if path in self._read else "undelivered" if self._journal.ended or to in self._returned else "queued"
        )

    def outcome(self, entry: Mixed) -> str:
        return self._outcome(entry["path"], self._journal.unpack(entry["args"]).get("to"))

    def row(self, sent: Record[MessageRecord]) -> Row:
        """Of a lab record, which the run may not have heard yet."""
        data = sent.data
        outcome = self._outcome(f"{self._journal.start['agent']}/person#{sent.seq}", data["to"])
        about = {"to": data["to"], "body": plain(data["body"]), "by": data["by"], "timestamp": timestamp(data["at"])}
        gone = (
            "the run has ended"
            if self._journal.ended
            else f"{data['to']} has returned, and reads it only if called again"
        )
        return {**about, "outcome": outcome, "why": gone if outcome == "undelivered" else None}
