"""What runs have spent, hold and have earned, from the index. `whose` is `campaign` or `run`."""

from __future__ import annotations

from labwarden.ledger.store import Store


def _total(store: Store, table: str, whose: str, name: str) -> dict[str, float]:
    sql = f"SELECT unit, SUM(amount) FROM {table} WHERE {whose} = ? AND unit <> '' GROUP BY unit"
    return dict(store.query(sql, (name,)))


def spent_by(store: Store, whose: str, name: str) -> dict[str, float]:
    return _total(store, "spent", whose, name)


def reserved_by(store: Store, whose: str, name: str) -> dict[str, float]:
    return _total(store, "holds", whose, name)


def runs_reserving(store: Store, whose: str, name: str, unit: str) -> list[str]:
    sql = f"SELECT DISTINCT run FROM holds WHERE {whose} = ? AND unit = ?"
    return [run for (run,) in store.query(sql, (name, unit))]


def places_taken(store: Store, tool: str) -> list[str]:
    """The run of each call that has a place at the tool."""
    return [run for (run,) in store.query("SELECT run FROM holds WHERE tool = ? AND unit = ''", (tool,))]


def holds_anything(store: Store, run: str) -> bool:
    return bool(store.query("SELECT 1 FROM holds WHERE run = ? LIMIT 1", (run,)))


def starts_since(store: Store, tool: str, moment: float) -> list[float]:
    """Of calls under a rate limit, oldest first."""
    return [at for (at,) in store.query("SELECT at FROM starts WHERE tool = ? AND at > ? ORDER BY at", (tool, moment))]


def streak_of(store: Store, agent: str, version: str) -> int:
    rows = store.query("SELECT successes FROM streaks WHERE agent = ? AND version = ?", (agent, version))
    return int(rows[0][0]) if rows else 0


def units_spent(store: Store) -> set[str]:
    return {unit for (unit,) in store.query("SELECT DISTINCT unit FROM spent") if unit}
