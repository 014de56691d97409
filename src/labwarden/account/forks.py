"""Which runs carry one piece of work on, and which requests a fork has overtaken."""

from __future__ import annotations

from collections.abc import Iterable

from labwarden.account.wording import glance
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import StartRecord
from labwarden.ledger.reading import listed_runs, start_of
from labwarden.ledger.store import Store
from labwarden.trust.requests import PERMISSIONS, Request


def serves_another_run(start: StartRecord) -> bool:
    """An undo, a review, a re-check or the test of a suspect is no task of its own."""
    return any(name in start for name in ("undo_of", "reviews", "recheck_of", "confirms"))


def lines_of_work(starts: Iterable[StartRecord]) -> list[list[str]]:
    """Each is a run, then the forks that took over from it. `starts` are start records, oldest first.

    A fork takes over if it runs the failed calls again, or does for real what was rehearsed. Any other live fork
    is work of its own, and any other rehearsed fork only tries something out.
    """
    lines: list[list[str]] = []
    line_of: dict[str, list[str]] = {}
    rehearsals: set[str] = set()
    for start in starts:
        run, is_live = start["chain"], start.get("mode") != "rehearse"
        parent = start["parent"]["run"] if "parent" in start else None
        if serves_another_run(start):
            continue
        if not is_live:
            rehearsals.add(run)
        if parent in line_of and (start.get("failed") or (is_live and parent in rehearsals)):
            line_of[run] = line_of[parent]
        elif parent is None or is_live:
            lines.append(line_of.setdefault(run, []))
        if run in line_of:
            line_of[run].append(run)
    return lines


def _overtaken(request: Request, fork: Journal) -> str | None:
    asked, theirs = request.fields.get("asked", request.fields["inputs_hash"]), fork.recorded(request.path)
    if theirs is None:
        completed = fork.status["status"] == "completed"
        return f"Fork {fork.run} has since completed without this call." if completed else None
    if theirs.get("asked", theirs["inputs_hash"]) != asked:
        return f"Fork {fork.run} has since come to {glance(fork.plain(theirs['args']), 200)} instead."
    if fork.start.get("mode") == "live":
        return f"Fork {fork.run} has since taken over this call, so it could be done twice."
    return None


def _newest_successor(store: Store, run: str, forks: list[tuple[str, str]]) -> Journal | None:
    family, newest = {run}, None
    for fork, parent in forks:
        if parent in family and not serves_another_run(start := start_of(store, fork)):
            family.add(fork)
            newest = fork if start.get("failed") or start["mode"] == "live" else newest
    return Journal.load(store, newest) if newest else None


def with_outdated(store: Store, requests: list[Request]) -> list[Request]:
    """Judges each open request to start a call by the newest live or repairing fork of its run."""
    asking = [one for one in requests if one.state == "open" and one.kind in (*PERMISSIONS, "plan", "question")]
    runs = listed_runs(store) if asking else []
    forks = [(run.id, run.parent) for run in runs if run.parent and run.status != "cancelled"]
    for run in {request.run for request in asking} & {parent for _, parent in forks}:
        if successor := _newest_successor(store, run, forks):
            for request in (one for one in asking if one.run == run):
                request.outdated = _overtaken(request, successor)
    return requests
