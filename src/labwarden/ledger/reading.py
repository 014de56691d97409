"""Questions about many runs, which the index answers without reading any of them whole."""

from __future__ import annotations

from typing import NamedTuple

from labwarden.errors import StoreError
from labwarden.ledger.index import ENDED
from labwarden.ledger.records import LAB, Fields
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


def start_of(store: Store, run: str) -> Fields:
    if (record := store.record(run, 0)) is None:
        raise StoreError(f"The first record of run {run} is missing. Run `labwarden verify`.")
    return record.data


def notes_of(store: Store, run: str, kind: str) -> list[Fields]:
    found = store._select("chain = ? AND kind = 'note' AND body LIKE ?", (run, f'%"{kind}"%'))
    return [record.data for record in found if record.data["type"] == kind]


def news_for(store: Store, run: str, heard: int) -> list[Fields]:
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
