"""A run's calls: how each stands or ended, what marks it, and its row in the log."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cached_property

from labwarden.account.changes import Change, Changes, as_it_ran
from labwarden.account.mail import Mail
from labwarden.ledger.journal import Begun, Journal
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.kinds.run import ReasonNote, ResultRecord, ShadowNote
from labwarden.ledger.outcomes import UNSUCCESSFUL, error_text, outcome_of
from labwarden.ledger.records import timestamp
from labwarden.runtime.undo import undone_calls
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.budget import added_up
from labwarden.trust.requests import request_states
from labwarden.values.canonical import Row

EFFECTS = ("tool", "model", "question", "plan", "message", "knob", "citation")
MARKS = ("rehearsed", "undone", "edited", "set", "reused")


def cost_of(entry: Mixed) -> dict[str, float]:
    """With every attempt."""
    return added_up(part.get("cost", {}) for part in (entry, *entry.get("attempts", ())))


class Calls:
    """`live` says whether a process has the run."""

    def __init__(self, journal: Journal, live: bool) -> None:
        self.journal, self.live = journal, live
        self._changes, self._mail = Changes(journal), Mail(journal)

    @cached_property
    def request_states(self) -> dict[str, str]:
        """With the decisions that the run has not taken in yet."""
        return request_states(self.journal.store, self.journal.open_requests.values())

    @cached_property
    def undone(self) -> dict[str, str]:
        """By the path of each call that was taken back, the run that did so."""
        return undone_calls(self.journal)

    @cached_property
    def _labels(self) -> dict[str, str]:
        """By the path of an agent's call, the label that it gave itself, corrected to what ran."""
        labels = self.journal.labels()
        changed: dict[str, dict[str, Change]] = {}
        for entry in self.entries(("tool",)):
            if (changes := self.changes(entry)) and (scope := _nearest(labels, entry["path"])):
                changed.setdefault(scope, {}).update(changes)
        return labels | {scope: as_it_ran(labels[scope], changes) for scope, changes in changed.items()}

    def label(self, path: str) -> str | None:
        """That of the nearest agent that has one."""
        return self._labels.get(_nearest(self._labels, path))

    def entries(self, kinds: tuple[str, ...] | None = None) -> Iterator[ResultRecord]:
        """Finished calls in the order that they ended, then those that have begun."""
        yield from (entry for entry in self.journal.results.values() if kinds is None or entry["type"] in kinds)
        yield from (entry for entry in self.unfinished if kinds is None or entry["type"] in kinds)

    @cached_property
    def unfinished(self) -> list[ResultRecord]:
        slow = {path: Begun(header) for path, header in self.journal.running.items()}
        return [self._unfinished(begun) for begun in (slow | self.journal.begun).values()]

    def _unfinished(self, begun: Begun) -> ResultRecord:
        asked = {one: self.request_states[one] for one in begun.requests if one in self.request_states}
        in_doubt = {self.journal.requests[one]["type"] for one in asked} >= {"in-doubt"}
        if begun.intent is not None:
            lost = not self.live and begun.handle is None
            in_doubt = in_doubt or (lost and begun.intent.get("effect") in WORLD_CHANGING)
            status = outcome = "in-doubt" if in_doubt else "interrupted" if lost else "running"
        elif begun.header["path"] in self.journal.running:
            status = outcome = "running" if self.live else "interrupted"
        else:
            states = {"waiting" if state == "open" else state for state in asked.values()}
            status, outcome = "waiting", next((one for one in ("waiting", *UNSUCCESSFUL) if one in states), "queued")
        return begun.so_far(status, outcome)

    def outcome(self, entry: Mixed) -> str:
        if "unfinished" in entry:
            return str(entry["unfinished"])
        return self._mail.outcome(entry) if entry.get("injected") else outcome_of(entry)

    def outcomes(self) -> Counter[str]:
        """Of tool calls."""
        return Counter(map(self.outcome, self.entries(("tool",))))

    def changes(self, entry: Mixed) -> dict[str, Change]:
        """By argument, what a person, a preference or a fork put in place of the agent's own value."""
        return self._changes.of(entry)

    def marks(self, entry: Mixed) -> list[str]:
        by = {change.by for change in self.changes(entry).values()}
        holds = {
            "rehearsed": entry.get("rehearsed"),
            "undone": entry.get("effect") in WORLD_CHANGING and entry["path"] in self.undone,
            "edited": entry.keys() & {"edited", "edit", "edited_by", "reworded"} or by - {"fork"},
            "set": "fork" in by,
            "reused": entry.get("reused"),
        }
        return [mark for mark in MARKS if holds[mark]]

    def row(self, entry: ResultRecord) -> Row:
        journal, marks = self.journal, self.marks(entry)
        error, attempts = entry.get("error"), [a for a in entry.get("attempts", ()) if "withheld" not in a]
        reason, shadow = journal.note(str(entry.get("why")), ReasonNote), journal.note(entry["path"], ShadowNote)
        return {
            "path": entry["path"],
            "label": self.label(entry["path"]),
            "agent": entry["agent"],
            "kind": entry["type"],
            "tool": entry["name"],
            "effect": entry.get("effect"),
            "args": journal.plain(entry["args"]),
            "result": journal.plain(entry.get("result")),
            "error": error_text(error),
            "error_kind": error and error.get("code", error["kind"]),
            "traceback": error and error.get("traceback"),
            "status": entry["status"],
            "outcome": self.outcome(entry),
            "marks": marks,
            **{mark: mark in marks for mark in ("reused", "rehearsed", "edited")},
            "changed": {name: change.to_json() for name, change in self.changes(entry).items()},
            "undone_by": self.undone[entry["path"]] if "undone" in marks else None,
            "undoes": entry.get("undoes_path"),
            "inputs_hash": entry["inputs_hash"],
            "outputs_digest": entry.get("outputs_digest"),
            "cost": cost_of(entry),
            "walltime_s": entry.get("walltime_s", 0.0),
            "return_code": None if "unfinished" in entry else entry.get("return_code", int(error is not None)),
            "timestamp": timestamp(entry["at"]),
            "attempts": len(attempts) + bool(entry.get("executed") and not entry.get("reused")),
            "failed_attempts": [error_text(attempt["error"]) for attempt in attempts if attempt.get("error")],
            "approved_by": entry.get("approved_by", []),
            "edit": entry.get("edit"),
            "job": entry.get("job"),
            "reason": reason and reason["summary"],
            "shadow": shadow and journal.plain(shadow["result"]),
        }

    def rows(self, kinds: tuple[str, ...], failed: bool = False) -> list[Row]:
        """`failed` keeps those that have ended with an error."""
        return [self.row(entry) for entry in self.entries(kinds) if not failed or outcome_of(entry) in UNSUCCESSFUL]

    def progress(self) -> Row:
        journal, cost = self.journal, Counter[str]()
        statuses: dict[str, Counter[str]] = {}
        outcomes: dict[str, Counter[str]] = {}
        doing: dict[str, Row] = {}
        for entry in self.entries(("tool", "model")):
            statuses.setdefault(entry["name"], Counter())[entry["status"]] += 1
            outcomes.setdefault(entry["name"], Counter())[self.outcome(entry)] += 1
            cost.update(cost_of(entry))
            if entry["status"] == "running":
                doing[entry["path"]] = {}
        is_over = journal.ended or (journal.status["status"] == "running" and not self.live)
        for path, said in () if is_over else journal.progress.items():
            doing[path] = {"fraction": said["fraction"], "note": said["note"]}
        return {
            "agent": journal.start["agent"],
            "campaign": journal.campaign,
            "tools": {name: dict(counts) for name, counts in statuses.items()},
            "outcomes_by_tool": {name: dict(counts) for name, counts in outcomes.items()},
            "cost": dict(cost),
            "running": [{"path": path, "label": self.label(path), **said} for path, said in doing.items()],
            "notices": [notice["text"] for notice in journal.notices],
        }


def _nearest(scopes: Mapping[str, object], path: str) -> str:
    while path and path not in scopes:
        path = path.rpartition("/")[0]
    return path
