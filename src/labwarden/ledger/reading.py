"""Questions about many runs, which the index answers without reading any of them whole."""

from __future__ import annotations

from typing import NamedTuple

from labwarden.errors import StoreError
from labwarden.ledger.index import ENDED
from labwarden.ledger.kinds.lab import News, StopRecord
from labwarden.ledger.kinds.run import RequestRecord, StartRecord, ValueNote, ValueType
from labwarden.ledger.records import LAB, Record
from labwarden.ledger.store import Store

#: With an agent's name, this stands for its runs that were given no campaign.
UNNAMED = "agent:"


class Listed(NamedTuple):
    id: str
    campaign: str
    agent: str
    status: str
    parent: str | None


def listed_runs(store: Store) -> list[Listed]:
    """Oldest first."""
    return [
        Listed(*row) for row in store.query("SELECT id, campaign, agent, status, parent FROM runs ORDER BY started")
    ]


def runs_of_campaign(store: Store, name: str) -> list[str]:
    """Oldest first."""
    where = f"campaign = ? OR campaign IN (SELECT id FROM runs WHERE id = campaign AND '{UNNAMED}' || agent = ?)"
    return [run for (run,) in store.query(f"SELECT id FROM runs WHERE {where} ORDER BY started", (name, name))]


def start_of(store: Store, run: str) -> StartRecord:
    if (record := store.record(run, 0)) is None or record.data["kind"] != "start":
        raise StoreError(f"The first record of run {run} is missing. Run `labwarden verify`.")
    return record.data


def notes_of(store: Store, run: str, kind: ValueType) -> list[ValueNote]:
    found = store._select("chain = ? AND kind = 'note' AND body LIKE ?", (run, f'%"{kind}"%'))
    return [record.data for record in found if record.data["type"] == kind]


def news_for(store: Store, run: str, heard: int) -> list[News | StopRecord]:
    """The lab records after `heard` that are about a run, or throw the stop switch."""
    found = store._select("chain = ? AND seq > ? AND (kind = 'stop' OR body LIKE ?)", (LAB, heard, f"%{run}%"))
    return [record.data for record in found if record.kind == "stop" or record.data.get("run") == run]


def last_event(store: Store) -> float:
    """When a run last ended, asked or raised an alarm."""
    return float(store.query("SELECT max(at) FROM events")[0][0] or 0)


def runs_active_after(store: Store, moment: float) -> set[str]:
    """Those that ended later or have not ended, and those that still have a request open."""
    sql = (
        f"SELECT id FROM runs WHERE status NOT IN {ENDED} UNION SELECT chain FROM events WHERE at > ?"
        " UNION SELECT run FROM requests WHERE state = 'open'"
    )
    return {run for (run,) in store.query(sql, (moment,))}


def runs_starting_with(store: Store, prefix: str) -> list[str]:
    """Up to six."""
    sql = "SELECT id FROM runs WHERE substr(id, 1, ?) = ? LIMIT 6"
    return [run for (run,) in store.query(sql, (len(prefix), prefix))]


def runs_of_agent(store: Store, campaign: str, agent: str) -> list[str]:
    """Oldest first."""
    sql = "SELECT id FROM runs WHERE campaign = ? AND agent = ? ORDER BY started"
    return [run for (run,) in store.query(sql, (campaign, agent))]


def count_events(store: Store) -> int:
    return int(store.query("SELECT COUNT(*) FROM events")[0][0])


def events_to_tell(store: Store, since: float) -> list[tuple[str, int, str, float, str | None]]:
    """Open requests, and other events from then on, oldest first: chain, seq, kind, time and the run's status now."""
    return store.query(
        "SELECT e.chain, e.seq, e.kind, e.at, r.status FROM events e"
        " LEFT JOIN requests q ON q.run = e.chain AND q.seq = e.seq LEFT JOIN runs r ON r.id = e.chain"
        " WHERE q.state = 'open' OR (q.state IS NULL AND e.at >= ?) ORDER BY e.at",
        (since,),
    )


def stored_states(store: Store, run: str) -> dict[str, str]:
    """Of a run's requests, by id."""
    return dict(store.query("SELECT id, state FROM requests WHERE run = ?", (run,)))


def find_request(store: Store, request_id: str) -> tuple[Record[RequestRecord], str]:
    """Its record and its state."""
    run, seq, state = store.query("SELECT run, seq, state FROM requests WHERE id = ?", (request_id,))[0]
    found = store._select("chain = ? AND seq = ? AND kind = 'request'", (run, seq))
    if not found or found[0].data.get("id") != request_id:
        raise StoreError(f"The record of request {request_id} is missing. Run `labwarden verify`.")
    return found[0], state


def stored_requests(store: Store, run: str | None, everything: bool) -> list[tuple[Record[RequestRecord], str]]:
    """Each with its state, oldest first. Without `everything`, the open ones."""
    where = ("1 = 1" if everything else "q.state = 'open'") + (" AND q.run = ?" if run else "")
    rows = store.query(
        "SELECT r.chain, r.seq, r.kind, r.body, r.signature, q.state FROM requests q"
        f" JOIN records r ON r.chain = q.run AND r.seq = q.seq WHERE {where} ORDER BY q.opened, q.seq",
        (run,) if run else (),
    )
    return [(Record(*row[:5]), row[5]) for row in rows]
