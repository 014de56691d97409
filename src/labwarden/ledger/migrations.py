"""The store's layout, as numbered steps. Opening a store applies those that it lacks, in one transaction.

A released step never changes. No step may rewrite a record, since its signature covers the stored bytes.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from labwarden.errors import BadInput
from labwarden.ledger import schema

Dialect = Literal["sqlite", "postgres"]
#: What the database says to a record that a revoked key signed.
REVOKED = "the signing key of this process is revoked"

_STEPS: list[dict[str, list[str]]] = [
    # 1. The ledger and its index.
    {
        "sqlite": schema.tables("sqlite")
        + [
            f"CREATE TRIGGER {table}_no_{change.lower()} BEFORE {change} ON {table}"
            " BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
            for table in schema.LEDGER_TABLES
            for change in ("UPDATE", "DELETE")
        ],
        "both": schema.INDEXES,
        "postgres": [
            *schema.tables("postgres"),
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql"
            " AS $$ BEGIN RAISE 'the ledger is append-only'; END $$",
            *(
                f"CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON {table} EXECUTE FUNCTION refuse()"
                for table in schema.LEDGER_TABLES
            ),
            f"CREATE FUNCTION refuse_revoked() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE '{REVOKED}'; END $$",
            "CREATE TABLE holders (name TEXT NOT NULL, holder TEXT NOT NULL, PRIMARY KEY (name, holder))",
        ],
    },
    # 2. Workers hear of news at once, and find due runs without reading those that wait.
    {
        "both": [
            "CREATE INDEX runs_running ON runs (started) WHERE status = 'running'",
            "CREATE INDEX runs_by_wake ON runs (wake_at) WHERE wake_at IS NOT NULL",
        ],
        "postgres": [
            "CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql"
            " AS $$ BEGIN PERFORM pg_notify(TG_TABLE_SCHEMA, ''); RETURN NULL; END $$",
            "CREATE TRIGGER announce AFTER INSERT ON records FOR EACH ROW"
            " WHEN (NEW.chain = 'lab' OR NEW.kind = 'start') EXECUTE FUNCTION announce()",
        ],
    },
]

LATEST = len(_STEPS)


def is_behind(location: str, version: int) -> bool:
    """Refuses a store that a newer labwarden has migrated."""
    if version > LATEST:
        raise BadInput(
            f"The store {location} has layout {version}, and this labwarden reads up to layout {LATEST}. "
            "It was left as it is. Upgrade labwarden."
        )
    return version < LATEST


def refusal(name: str, condition: str, dialect: Dialect) -> str:
    """A trigger that refuses a revoked key's records. A lab that revokes no key has none, and pays nothing."""
    action = "EXECUTE FUNCTION refuse_revoked()"
    action = f"BEGIN SELECT RAISE(ABORT, '{REVOKED}'); END" if dialect == "sqlite" else action
    return f"CREATE TRIGGER {name} BEFORE INSERT ON records FOR EACH ROW WHEN ({condition}) {action}"


def after(version: int, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    for number, step in enumerate(_STEPS[version:], version + 1):
        yield number, [*step.get(dialect, ()), *step.get("both", ())]
