"""The lab's agents: what each may do, and how its calls have gone."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass

from labwarden.account.forks import serves_another_run
from labwarden.console.site import Visit
from labwarden.ledger.outcomes import outcome_of
from labwarden.ledger.reading import start_of
from labwarden.provenance.metrics.measures import share
from labwarden.values.canonical import Row

RECENT_RUNS = 20


@dataclass
class Record:
    """Of one run."""

    authority: Row
    #: By agent, the statuses of the calls that it really made.
    statuses: dict[str, Counter[str]]


def _read(visit: Visit, run: str) -> Record:
    statuses: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for entry in visit.lab.get(run)._journal.results.values():
        if entry["type"] in ("tool", "model") and not (entry.get("reused") or entry.get("rehearsed")):
            statuses[entry["agent"]][outcome_of(entry)] += 1
    return Record(visit.lab.authority(run), statuses)


def describe_team(visit: Visit) -> list[Row]:
    """One entry a contract: its `file`, its `rules` for the lab, and its `agents` as their newest runs had them."""
    teams: dict[str | None, Row] = {}
    newest = (
        run.id for run in visit.lab._access.runs()[::-1] if not serves_another_run(start_of(visit.lab._store, run.id))
    )
    for run in itertools.islice(newest, RECENT_RUNS):
        record = _read(visit, run)
        file = record.authority["file"]
        team = teams.setdefault(file, {"file": file, "rules": record.authority["lab"], "agents": {}})
        for agent in record.authority["agents"]:
            known = team["agents"].setdefault(agent["agent"], {**agent, "run": run, "statuses": Counter()})
            known["statuses"].update(record.statuses.get(agent["agent"], {}))
            known["success"] = share(known["statuses"]["ok"], known["statuses"]["ok"] + known["statuses"]["failed"])
    return list(teams.values())
