"""The tables, in SQL that SQLite and PostgreSQL both take.

`records` and `blobs` are the ledger. The rest is an index, which index.py derives from the records.
"""

LEDGER_TABLES = {
    "records": "chain TEXT NOT NULL, seq BIGINT NOT NULL, kind TEXT NOT NULL, body TEXT NOT NULL,"
    " signature TEXT NOT NULL, PRIMARY KEY (chain, seq)",
    # A very large blob has no body here, and is a file among the artifacts.
    "blobs": "digest TEXT PRIMARY KEY, body TEXT",
}

INDEX_TABLES = {
    "runs": "id TEXT PRIMARY KEY, campaign TEXT NOT NULL, agent TEXT NOT NULL, parent TEXT,"
    " status TEXT NOT NULL, started DOUBLE PRECISION NOT NULL, status_seq BIGINT NOT NULL,"
    " wake_at DOUBLE PRECISION, heard BIGINT NOT NULL, budget TEXT NOT NULL",
    "requests": "id TEXT PRIMARY KEY, run TEXT NOT NULL, seq BIGINT NOT NULL, state TEXT NOT NULL,"
    " opened DOUBLE PRECISION NOT NULL",
    # What a started call keeps until it ends: a place at its tool (unit ''), and its estimated cost.
    "holds": "run TEXT NOT NULL, path TEXT NOT NULL, campaign TEXT NOT NULL, tool TEXT NOT NULL,"
    " unit TEXT NOT NULL, amount DOUBLE PRECISION NOT NULL, PRIMARY KEY (run, path, unit)",
    "spent": "campaign TEXT NOT NULL, run TEXT NOT NULL, unit TEXT NOT NULL,"
    " amount DOUBLE PRECISION NOT NULL, PRIMARY KEY (campaign, run, unit)",
    "starts": "tool TEXT NOT NULL, at DOUBLE PRECISION NOT NULL",
    "streaks": "agent TEXT PRIMARY KEY, version TEXT NOT NULL, successes BIGINT NOT NULL",
    # Records that people may want to hear of: requests, notices and the ends of runs.
    "events": "chain TEXT NOT NULL, seq BIGINT NOT NULL, kind TEXT NOT NULL, at DOUBLE PRECISION NOT NULL,"
    " PRIMARY KEY (chain, seq)",
}

# On SQLite these are kept in their primary key's tree, which saves a page in each commit.
_WITHOUT_ROWID = ("holds", "spent", "streaks")


def tables(dialect: str) -> list[str]:
    return [
        f"CREATE TABLE {name} ({columns})"
        + (" WITHOUT ROWID" if dialect == "sqlite" and name in _WITHOUT_ROWID else "")
        for name, columns in (LEDGER_TABLES | INDEX_TABLES).items()
    ]


INDEXES = [
    "CREATE INDEX runs_by_campaign ON runs (campaign)",
    "CREATE INDEX requests_by_state ON requests (state, opened)",
    "CREATE INDEX starts_by_tool ON starts (tool, at)",
]
