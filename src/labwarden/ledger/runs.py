"""What the index says of each run: where it stands, and whether anything about it has changed."""

from __future__ import annotations

import json
from collections.abc import Collection
from typing import NamedTuple

from labwarden.ledger.index import ENDED
from labwarden.ledger.kinds.run import NoticeRecord, RunRecord
from labwarden.ledger.records import LAB, Record
from labwarden.ledger.store import Store

#: The statuses of a run that can go on as it is. A `diverged` one needs its code back first.
UNDER_WAY = ("running", "waiting", "paused")
_COLUMNS = (
    "id, campaign, agent, parent, started, status, status_seq, wake_at, heard,"
    " EXISTS (SELECT 1 FROM holds WHERE run = id)"
)
_CHUNK = 500  # ids in one statement


class RunRow(NamedTuple):
    id: str
    campaign: str
    agent: str
    parent: str | None
    started: float
    status: str
    #: The place of its latest status record, or 0.
    status_seq: int
    wake_at: float | None
    #: How far it has read the lab chain.
    heard: int
    #: Whether its calls keep budget, or a place at a tool.
    has_reservations: bool


def _rows(store: Store, where: str, *parameters: object) -> list[RunRow]:
    sql = f"SELECT {_COLUMNS} FROM runs WHERE {where} ORDER BY started"
    return [RunRow(*row) for row in store.query(sql, parameters)]


def run_row(store: Store, run: str) -> RunRow:
    return _rows(store, "id = ?", run)[0]


def runs_named(store: Store, runs: Collection[str]) -> list[RunRow]:
    ids = list(runs)
    chunks = (ids[start : start + _CHUNK] for start in range(0, len(ids), _CHUNK))
    return [row for chunk in chunks for row in _rows(store, f"id IN ({', '.join('?' * len(chunk))})", *chunk)]


def runs_with_status(store: Store, *statuses: str) -> list[RunRow]:
    """Oldest first."""
    return _rows(store, f"status IN ({', '.join('?' * len(statuses))})", *statuses)


def runs_to_wake(store: Store, now: float) -> list[RunRow]:
    """Those that were last seen running, or whose time to wake has come."""
    return _rows(store, "status = 'running' OR wake_at <= ?", now)


def runs_under_way(store: Store, agent: str) -> list[str]:
    """Of one agent, oldest first."""
    return [row.id for row in _rows(store, f"agent = ? AND status IN {UNDER_WAY}", agent)]


def unfinished_runs(store: Store) -> list[str]:
    """Those under way, and those that have ended with a call still out."""
    return [row.id for row in _rows(store, f"status IN {UNDER_WAY} OR id IN (SELECT run FROM holds)")]


def idle_reservations(store: Store) -> frozenset[tuple[str, str]]:
    """The run and path of each call that keeps budget or a place while its run waits or its process is dead."""
    held = store.query("SELECT DISTINCT run, path, status FROM holds JOIN runs ON id = run")
    moving = store.locked(list({run for run, _, status in held if status == "running"}))
    return frozenset((run, path) for run, path, _ in held if run not in moving)


def newest_budgets(store: Store) -> dict[str, tuple[str, dict[str, float]]]:
    """By campaign, its newest run and the limits of that run's contract."""
    rows = store.query("SELECT campaign, id, budget FROM runs ORDER BY started")
    newest = {campaign: (run, limits) for campaign, run, limits in rows}
    return {campaign: (run, json.loads(limits)) for campaign, (run, limits) in newest.items()}


def spent_before(store: Store, campaign: str, moment: float) -> list[tuple[str, str, float]]:
    """Run, unit and amount, for the campaign's runs that started earlier."""
    sql = (
        "SELECT s.run, s.unit, s.amount FROM spent s JOIN runs r ON r.id = s.run WHERE s.campaign = ? AND r.started < ?"
    )
    return store.query(sql, (campaign, moment))


def contract_file_of(store: Store, run: str) -> str | None:
    """Where the contract in force was read from."""
    found = store._select("chain = ? AND kind = 'contract'", (run,), "seq DESC LIMIT 1")
    return json.loads(found[0].body)["file"] if found else None


def first_records(store: Store, run: str, count: int) -> list[Record[RunRecord]]:
    return store._select("chain = ? AND seq < ?", (run, count))


def length_of(store: Store, run: str | None) -> int:
    """In records, with those of the runs that it is a fork of."""
    if run is None:
        return 0
    sql = "SELECT parent, (SELECT max(seq) FROM records WHERE chain = ?) FROM runs WHERE id = ?"
    parent, last = store.query(sql, (run, run))[0]
    return int(last) + 1 + length_of(store, parent)


def undo_version(store: Store, campaign: str) -> object:
    """Changes whenever an undo in the campaign gets further."""
    return store.query("SELECT sum(status_seq) FROM runs WHERE campaign = ? AND agent = 'undo'", (campaign,))


def ledger_version(store: Store) -> object:
    """Changes with each new record, and takes no longer for runs that have ended."""
    heads = "SELECT id, (SELECT max(seq) FROM records WHERE chain = runs.id) FROM runs"
    return (
        store.query("SELECT max(seq) FROM records WHERE chain = ?", (LAB,)),
        store.query("SELECT count(*), sum(status_seq) FROM runs"),
        store.query(f"{heads} WHERE status NOT IN {ENDED} ORDER BY id"),
    )


def count_open_requests(store: Store) -> int:
    """The index learns that one has expired only when its run next wakes."""
    return int(store.query("SELECT count(*) FROM requests WHERE state = 'open'")[0][0])


def count_rows(store: Store) -> dict[str, int]:
    return {table: store.query(f"SELECT count(*) FROM {table}")[0][0] for table in ("runs", "records")}


def notice_records(store: Store) -> list[Record[NoticeRecord]]:
    """Of the lab and of every run, oldest first."""
    rows = store.query(
        "SELECT r.chain, r.seq, r.kind, r.body, r.signature FROM events e"
        " JOIN records r ON r.chain = e.chain AND r.seq = e.seq WHERE e.kind = 'notice' ORDER BY e.at"
    )
    return [Record(*row) for row in rows]


def ping(store: Store) -> None:
    """Raises `StoreError` if the store does not answer. It also tells a server that we are alive."""
    store.query("SELECT 1")
