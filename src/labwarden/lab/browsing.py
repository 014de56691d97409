"""What the console reads from a lab besides its public methods. Each is cheap enough to ask for on every page."""

from __future__ import annotations

from typing import TYPE_CHECKING

from labwarden.account.forks import lines_of_work, serves_another_run
from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.ledger.reading import Listed, listed_runs, runs_of_campaign, start_of
from labwarden.ledger.runs import count_open_requests, ledger_version, length_of, runs_with_status, undo_version
from labwarden.trust.requests import list_requests

if TYPE_CHECKING:
    from labwarden.ledger.journal import Journal

_MOST_CHECKED = 50  # open requests that are each looked at for expiry


class Browsing(LabBase):
    def _listed(self) -> list[Listed]:
        return listed_runs(self._store) if self._exists else []

    def _states(self, runs: list[Listed]) -> dict[str, str]:
        """The index settles it for most runs, which have simply completed."""
        plain = {run.id for run in runs if run.status == "completed" and run.agent != "undo"}
        return {run.id: run.status if run.id in plain else Run(self._store, run.id).state for run in runs}

    def _named_campaigns(self) -> list[str]:
        """Without those that are just a run and its forks."""
        listed = self._listed()
        return sorted({run.campaign for run in listed} - {run.id for run in listed})

    def _first_runs(self, campaign: str) -> list[str]:
        """Without forks and errands, as `locate` reads a campaign."""
        starts = (start_of(self._store, run) for run in runs_of_campaign(self._store, campaign))
        return [start["chain"] for start in starts if "parent" not in start and not serves_another_run(start)]

    def _is_errand(self, run: str) -> bool:
        """Whether it only serves another run, as an undo or the test of a suspect does."""
        start = self._store.record(run, 0)
        return start is None or serves_another_run(start.data)

    def _family(self, run: str) -> list[str]:
        """The first run and its forks, oldest first. The forks that test a suspect are left out."""
        roots: dict[str, str] = {}
        for one in self._listed():
            roots[one.id] = roots.get(one.parent or "", one.id)
        return [one for one, root in roots.items() if root == roots[run] and (one == run or not self._is_errand(one))]

    def _latest(self, run: Run) -> Run:
        """The newest fork that has taken over from it, or else the run itself."""
        lines = lines_of_work(start_of(self._store, one) for one in self._family(run.id))
        runs = [Run(self._store, one) for line in lines if run.id in line for one in line]
        return next((one for one in reversed(runs) if one.status != "cancelled"), run)

    def _length(self, run: str) -> int:
        return length_of(self._store, run)

    def _version(self, run: Run) -> object:
        """Changes whenever the run's account may: with its records, its process, a decision or an undo."""
        return self._length(run.id), run.live, run.state, run.waiting, undo_version(self._store, run.campaign)

    def _opening(self, run: str, records: int) -> Journal:
        from labwarden.ledger.excerpt import read_excerpt

        return read_excerpt(self._store, run, records)

    def _activity(self) -> tuple[int, object]:
        """How many requests are open, and a value that changes whenever anything in the lab does."""
        store = self._store
        version = ledger_version(store)
        live = [row.id for row in runs_with_status(store, "running") if store.is_locked(row.id)]
        waiting = count_open_requests(store)
        if 0 < waiting <= _MOST_CHECKED:
            waiting = len(list_requests(store))
        return waiting, (version, live, waiting)

    def _to_resume(self, run: str) -> Run:
        """For a front that has another process do it. Whoever asks needs what `resume` needs."""
        self._person("run")
        return Run(self._store, self._run_id(run))
