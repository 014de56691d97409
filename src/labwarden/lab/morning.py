"""Everything that has happened since a person last looked, across runs and campaigns."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from labwarden.account.candidates import Candidate, case_agent, find_candidates
from labwarden.account.forks import lines_of_work, serves_another_run, with_outdated
from labwarden.account.outline import Node, Outline
from labwarden.account.verdict import mishaps, verdict_on_candidates, verdict_on_runs
from labwarden.account.wording import verb
from labwarden.errors import BadInput, suggest
from labwarden.lab.run import Run
from labwarden.ledger.kinds.lab import SeenRecord
from labwarden.ledger.outcomes import OUTCOMES, UNSUCCESSFUL, most_pressing
from labwarden.ledger.reading import UNNAMED, last_event, listed_runs, runs_active_after, start_of
from labwarden.ledger.records import timestamp
from labwarden.ledger.store import Store
from labwarden.runs.access import Access, Named
from labwarden.trust.requests import Request, list_requests
from labwarden.values.canonical import Row

#: The candidates of more runs than this are not read. Their runs' states and counts still are.
MOST_RUNS = 200


class Concern(NamedTuple):
    """Something that needs a person, though no request says so."""

    run: str
    path: str | None
    text: str
    resumable: bool = False


@dataclass
class Campaign:
    """Runs that were given no campaign are gathered by their agent."""

    #: As `locate` takes it.
    name: str
    title: str
    #: The latest run of each piece of work. These are what the verdict counts.
    counted: list[Row]
    #: With the runs that they replace, the forks that only try something out, and undos.
    runs: list[Row]
    requests: list[Request]
    #: Whether the campaign has other work to compare a failed run with.
    has_peers: bool
    _read: Callable[[str], Outline] = field(repr=False)

    @property
    def _states(self) -> Counter[str]:
        return Counter(run["state"] for run in self.counted)

    @property
    def _outcomes(self) -> Counter[str]:
        return sum((Counter(run["outcomes"]) for run in self.counted), Counter[str]())

    @property
    def outcome(self) -> str:
        """The most pressing of its runs' and calls'."""
        alike = {"completed": "ok", "diverged": "failed", "ready": "interrupted", "paused": "waiting"}
        return most_pressing([*(alike.get(state, state) for state in self._states), *self._outcomes])

    @cached_property
    def _harm(self) -> list[tuple[str, Node]]:
        troubled = (run["run"] for run in self.runs if run["outcomes"].keys() & {"failed", "in-doubt"})
        return [(run, node) for run in troubled for node in mishaps(self._read(run))]

    @cached_property
    def outlines(self) -> list[Outline]:
        return [self._read(run["run"]) for run in self.counted] if len(self.counted) <= MOST_RUNS else []

    @cached_property
    def candidates(self) -> list[Candidate]:
        return find_candidates(self.outlines)

    @property
    def headline(self) -> str:
        return verdict_on_runs(self._states, self._outcomes, [node for _, node in self._harm], len(self.requests))

    @property
    def verdict(self) -> str:
        """Fuller than the headline, as it reads the runs."""
        harm, waiting = [node for _, node in self._harm], len(self.requests)
        return verdict_on_candidates(self.candidates, self.outlines, harm, waiting) if self.outlines else self.headline

    @property
    def to_diagnose(self) -> tuple[str, str] | None:
        """The source and the sub-agent with which `locate` explains the failures, if there are any."""
        by = case_agent(self.candidates)
        if not ("failed" in self._states or "failed" in self._outcomes):
            return None
        is_alone = len(self.counted) == 1 and (by or not self.has_peers or self.counted[0]["parent"])
        return self.counted[0]["run"] if is_alone else self.name, by

    @property
    def concerns(self) -> list[Concern]:
        found = []
        for run_id, node in self._harm:
            effect = "changed nothing" if node.entry.get("not_done") else "may have changed something"
            found.append(
                Concern(run_id, node.path, f"{node.name} {verb(node.outcome, 1)}, and {effect}. {node.error or ''}")
            )
        for run in self.runs:
            if run["resumable"]:
                text = f"The run {verb(run['state'], 1)}. {run['waits_for']}"
                found.append(Concern(run["run"], None, text, resumable=True))
            elif run["undo_of"] and run["state"] in UNSUCCESSFUL:
                found.append(Concern(run["run"], None, f"The undo of run {run['undo_of']} failed."))
        return found

    def to_json(self) -> Row:
        about = {"campaign": self.name, "title": self.title, "verdict": self.headline, "outcome": self.outcome}
        counts = {"states": dict(self._states), "outcomes": dict(self._outcomes)}
        return {**about, **counts, "counted": [run["run"] for run in self.counted], "runs": self.runs}


@dataclass
class Morning:
    #: When the person last said that they had seen it. None if it shows everything.
    since: float | None
    #: Give this to `Lab.mark_seen`, so that nothing later is passed over.
    until: float
    #: Those that most need a look come first.
    campaigns: list[Campaign]

    @property
    def verdict(self) -> str:
        if len(self.campaigns) < 2:
            return self.campaigns[0].verdict if self.campaigns else "Nothing has happened since you last looked."
        states, outcomes = Counter[str](), Counter[str]()
        for campaign in self.campaigns:
            states, outcomes = states + campaign._states, outcomes + campaign._outcomes
        harm = [node for campaign in self.campaigns for _, node in campaign._harm]
        return verdict_on_runs(states, outcomes, harm, len(self.requests), len(self.campaigns))

    @property
    def requests(self) -> list[Request]:
        """Those that are out of date come last."""
        found = (request for campaign in self.campaigns for request in campaign.requests)
        return sorted(found, key=lambda request: (bool(request.outdated), request.fields["at"]))

    @property
    def concerns(self) -> list[Concern]:
        return sorted((one for campaign in self.campaigns for one in campaign.concerns), key=lambda one: not one.path)

    def to_json(self) -> Row:
        return {
            "since": self.since and timestamp(self.since),
            "until": self.until,
            "verdict": self.verdict,
            "concerns": [concern._asdict() for concern in self.concerns],
            "waiting": [request.id for request in self.requests],
            "campaigns": [campaign.to_json() for campaign in self.campaigns],
        }


class _Reader:
    def __init__(self, store: Store, read: Callable[[str], Outline]) -> None:
        self._store, self._read = store, read
        self._until = last_event(store)  # first, so that it is no later than anything shown
        self._requests = with_outdated(store, list_requests(store))
        #: By campaign, its runs, oldest first.
        self.campaigns: defaultdict[str, list[str]] = defaultdict(list)
        self._campaign_of: dict[str, str] = {}
        listed = listed_runs(store)
        unnamed = {run.id: UNNAMED + run.agent for run in listed if run.campaign == run.id}
        for run in listed:
            name = self._campaign_of[run.id] = unnamed.get(run.campaign, run.campaign)
            self.campaigns[name].append(run.id)

    def of_run(self, run: str) -> Morning:
        return Morning(None, self._until, [self._campaign(self._campaign_of[run], {run}, alone=True)])

    def of_lab(self, seen: SeenRecord | None, campaign: str | None) -> Morning:
        """A campaign that is asked for by name is shown whole if nothing in it is new."""
        if campaign in self._campaign_of and campaign not in self.campaigns:  # a run stands for the work it is part of
            return Morning(None, self._until, [self._campaign(self._campaign_of[campaign], {campaign})])
        if campaign is not None and campaign not in self.campaigns:
            raise BadInput(f"There is no campaign {campaign!r}. {suggest(campaign, self.campaigns)}")
        new = runs_active_after(self._store, seen["until"]) if seen else set(self._campaign_of)
        new -= {run for run in new if seen and self._is_idle(run, seen["at"])}
        if campaign is not None and new.isdisjoint(self.campaigns[campaign]):
            new, seen = set(self.campaigns[campaign]), None
        names = {self._campaign_of[run] for run in new if run in self._campaign_of} if campaign is None else {campaign}
        found = [one for name in names if (one := self._campaign(name, new)).runs]
        found.sort(key=lambda one: one.runs[-1]["started"], reverse=True)
        found.sort(key=lambda one: (not one._harm, OUTCOMES.index(one.outcome)))
        return Morning(seen["at"] if seen else None, self._until, found)

    def _is_idle(self, run: str, since: float) -> bool:
        """A run that takes its calls from outside never ends, so it is news only while it gets some."""
        if "outside" not in start_of(self._store, run) or any(request.run == run for request in self._requests):
            return False
        return (head := self._store.head(run)) is not None and head.data["at"] <= since

    def _campaign(self, name: str, new: set[str], alone: bool = False) -> Campaign:
        starts = {run: start_of(self._store, run) for run in self.campaigns[name]}
        lines = lines_of_work(starts.values())
        # An undo is news of the run that it undoes. The other errands tell their results elsewhere.
        errands = {run for run, start in starts.items() if serves_another_run(start) and "undo_of" not in start}
        shown = (new & starts.keys()) - (set() if alone else errands)
        touched = shown | {starts[run].get("undo_of") for run in shown}
        lines_shown = [] if alone else [line for line in lines if not touched.isdisjoint(line)]
        shown.update(*lines_shown)
        runs = {run: Run(self._store, run).summary() for run in starts if run in shown}
        counted = [_latest([runs[run] for run in line]) for line in lines_shown] or list(runs.values())
        requests = [request for request in self._requests if request.run in runs]
        title = name.removeprefix(UNNAMED)
        return Campaign(name, title, counted, list(runs.values()), requests, len(lines) > 1, self._read)


def read_morning(
    access: Access, campaign: str | None, run: Named | None, everything: bool, read: Callable[[str], Outline]
) -> Morning:
    if not access.exists:
        return Morning(None, 0, [])
    name, reader = access.person("view").name, _Reader(access.store, read)
    looks = [] if everything else [look for look in access.told(SeenRecord) if look["by"] == name]
    seen = max(looks, key=lambda look: (look["until"], look["at"]), default=None)
    return reader.of_run(access.run_id(run)) if run else reader.of_lab(seen, campaign)


def _latest(line: Sequence[Row]) -> Row:
    return next((run for run in reversed(line) if run["state"] != "cancelled"), line[-1])
