"""Keeps the index tables in step with the records, in the transaction that appends them."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from labwarden.ledger.kinds.lab import DecisionRecord
from labwarden.ledger.kinds.run import (
    AttemptRecord,
    ClosedRecord,
    ContractRecord,
    IntentRecord,
    NoticeRecord,
    RequestRecord,
    ResultRecord,
    StartRecord,
    StatusRecord,
)
from labwarden.ledger.records import LAB, Unchecked
from labwarden.ledger.schema import INDEX_TABLES
from labwarden.values.canonical import stored_text

if TYPE_CHECKING:
    from labwarden.ledger.store import Store

ENDED = ("completed", "failed", "cancelled")


def _start(store: Store, data: StartRecord) -> None:
    parent = data["parent"]["run"] if "parent" in data else None
    store.execute(
        "INSERT INTO runs VALUES (?, ?, ?, ?, 'running', ?, 0, NULL, -1, '{}')",
        (data["chain"], data["campaign"], data["agent"], parent, data["at"]),
    )
    if "undo_of" in data:
        store.execute("UPDATE runs SET wake_at = NULL WHERE id = ?", (data["undo_of"],))


def _contract(store: Store, data: ContractRecord) -> None:
    if data["chain"] != LAB:
        store.execute("UPDATE runs SET budget = ? WHERE id = ?", (stored_text(data["budget"]), data["chain"]))


def _status(store: Store, data: StatusRecord) -> None:
    store.execute(
        "UPDATE runs SET status = ?, status_seq = ?, wake_at = ?, heard = ? WHERE id = ?",
        (data["status"], data["seq"], data.get("wake_at"), data["heard"], data["chain"]),
    )
    if data["status"] in (*ENDED, "diverged"):
        _event(store, data)


def _intent(store: Store, data: IntentRecord) -> None:
    tool = data.get("undoes", data["name"])
    for unit, amount in [("", 1), *data["estimate"].items()]:
        store.execute(
            "INSERT INTO holds VALUES (?, ?, ?, ?, ?, ?)",
            (data["chain"], data["path"], data["campaign"], tool, unit, amount),
        )
    if data.get("rate_limited"):
        store.execute("INSERT INTO starts VALUES (?, ?)", (tool, data["at"]))


def _outcome(store: Store, data: AttemptRecord | ResultRecord) -> None:
    if "intent" in data:
        store.execute("DELETE FROM holds WHERE run = ? AND path = ?", (data["chain"], data["path"]))
    for unit, amount in data.get("cost", {}).items():
        store.execute(
            "INSERT INTO spent VALUES (?, ?, ?, ?)"
            " ON CONFLICT (campaign, run, unit) DO UPDATE SET amount = spent.amount + excluded.amount",
            (data["campaign"], data["chain"], unit, amount),
        )
    for agent, version, success in data.get("streaks", ()):
        store.execute(
            "INSERT INTO streaks VALUES (?, ?, ?) ON CONFLICT (agent) DO UPDATE SET successes = CASE"
            " WHEN streaks.version = excluded.version AND excluded.successes > 0 THEN streaks.successes + 1"
            " ELSE excluded.successes END, version = excluded.version",
            (agent, version, int(success)),
        )


def _request(store: Store, data: RequestRecord) -> None:
    store.execute(
        "INSERT INTO requests VALUES (?, ?, ?, 'open', ?)",
        (data["id"], data["chain"], data["seq"], data["at"]),
    )
    _event(store, data)


def _request_ended(store: Store, data: DecisionRecord | ClosedRecord) -> None:
    if data.get("outcome"):
        store.execute("UPDATE requests SET state = ? WHERE id = ?", (data["outcome"], data["request"]))


def _event(store: Store, data: StatusRecord | RequestRecord | NoticeRecord) -> None:
    store.execute("INSERT INTO events VALUES (?, ?, ?, ?)", (data["chain"], data["seq"], data["kind"], data["at"]))


_UPDATES: dict[str, Callable[[Store, Any], None]] = {
    "start": _start,
    "contract": _contract,
    "status": _status,
    "intent": _intent,
    "attempt": _outcome,
    "result": _outcome,
    "request": _request,
    "decision": _request_ended,
    "closed": _request_ended,
    "notice": _event,
}


def touches_index(record: Unchecked) -> bool:
    if record.kind == "result":
        return not record.data.keys().isdisjoint(("intent", "cost", "streaks"))
    return record.kind in _UPDATES


def apply(store: Store, record: Unchecked) -> None:
    if update := _UPDATES.get(record.kind):
        update(store, record.data)


def rebuild(store: Store) -> None:
    """Derive every index table again from the records."""
    with store.transaction():
        for table in INDEX_TABLES:
            store.execute(f"DELETE FROM {table}")
        records = []
        for chain in store.chains():
            at = 0.0
            for record in store.read(chain):
                at = max(at, record.data["at"])  # a clock that steps back must not reorder a chain
                if touches_index(record):
                    records.append((at, record))
        # A decision follows its request whatever the clocks said, and its run's `closed` repeats it.
        for _, record in sorted(records, key=lambda pair: (pair[1].kind == "decision", pair[0])):
            if record.kind == "decision" and record.data.get("outcome"):
                store.execute(
                    "UPDATE requests SET state = ? WHERE id = ? AND state = 'open'",
                    (record.data["outcome"], record.data["request"]),
                )
            else:
                apply(store, record)
