"""The facts that the metrics are worked out from, read from the ledger."""

from __future__ import annotations

import time
from dataclasses import dataclass, field

from labwarden.account.forks import serves_another_run
from labwarden.account.state import ended_as
from labwarden.ledger.accounts import spent_by
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import ClaimRecord, DecisionRecord, RatingRecord
from labwarden.ledger.kinds.run import OutcomeFields, RequestRecord
from labwarden.ledger.reading import listed_runs
from labwarden.trust.lab_chain import LabChain


@dataclass
class Task:
    run: str
    parent: str | None
    status: str
    ended: float
    calls: int
    failed_calls: int
    cost: dict[str, float]
    is_task: bool


@dataclass
class Asked:
    request: RequestRecord
    #: The decisions that people made in person, oldest first.
    decisions: list[DecisionRecord]
    by_grant: bool
    #: When it was decided, expired or was withdrawn.
    closed: float | None
    #: The status of the call that it let run.
    outcome: str | None


@dataclass
class History:
    tasks: list[Task] = field(default_factory=list)
    asked: list[Asked] = field(default_factory=list)
    #: Each stated confidence, and whether what it was about succeeded.
    forecasts: list[tuple[float, bool]] = field(default_factory=list)
    ratings: list[RatingRecord] = field(default_factory=list)
    now: float = field(default_factory=time.time)

    @classmethod
    def read(cls, chain: LabChain, campaign: str | None) -> History:
        history = cls()
        for run in listed_runs(chain.store):
            if campaign in (None, run.campaign):
                history._add(Journal.load(chain.store, run.id), chain)
        runs = {task.run for task in history.tasks}
        for made in chain.of_kind(ClaimRecord):
            if made.get("confidence") is not None and made["call"].partition("/")[0] in runs:
                history.forecasts.append((made["confidence"], made["held"]))
        ratings = {(made["by"], made["request"]): made for made in chain.of_kind(RatingRecord)}
        history.ratings = [rating for rating in ratings.values() if campaign in (None, rating["campaign"])]
        return history

    def _add(self, journal: Journal, chain: LabChain) -> None:
        start, counts = journal.start, journal.counts()
        is_rehearsal = start.get("mode") == "rehearse" and journal.parent is None
        self.tasks.append(
            Task(
                run=journal.run,
                parent=journal.parent.run if journal.parent else None,
                status=ended_as(journal.store, start, journal.status),
                ended=journal.status.get("at") or start["at"],
                cost=spent_by(chain.store, "run", journal.run),
                is_task=not is_rehearsal and not serves_another_run(start),
                calls=counts["calls"],
                failed_calls=counts["failed_calls"],
            )
        )
        for request in journal.requests.values():
            if request["type"] != "breakpoint":  # a person who steps through a run asked for those stops
                self._add_request(journal, request, [made.data for made in chain.decisions(request["id"])])

    def _add_request(self, journal: Journal, request: RequestRecord, decisions: list[DecisionRecord]) -> None:
        last = decisions[-1] if decisions and decisions[-1]["outcome"] else None
        moments = [*(made["at"] for made in (last, journal.closed.get(request["id"])) if made), request.get("expires")]
        closed = min((at for at in moments if at and at <= self.now), default=None)
        result: OutcomeFields = journal.results.get(request["path"]) or {}
        ran = last and last["outcome"] == "approved" and result.get("executed") and not result.get("rehearsed")
        outcome = result["status"] if ran and result["status"] in ("ok", "failed") else None
        in_person = [made for made in decisions if made["via"] not in ("grant", "review")]
        self.asked.append(Asked(request, in_person, bool(last and last["via"] == "grant"), closed, outcome))
        if outcome and last and last.get("pick") and not last.get("edit"):
            option = journal.unpack(request["options"])[last["pick"] - 1]
            self.forecasts.append((option["confidence"], outcome == "ok"))
