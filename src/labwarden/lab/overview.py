"""`Lab` methods that show what has happened: runs, budgets, notices and metrics."""

from __future__ import annotations

from typing import TYPE_CHECKING

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.ledger.reading import last_event
from labwarden.ledger.records import timestamp
from labwarden.ledger.runs import newest_budgets, notice_records
from labwarden.values.canonical import Row

if TYPE_CHECKING:
    from labwarden.account.transcript import Transcript
    from labwarden.lab.morning import Morning


class Overview(LabBase):
    def runs(self, campaign: str | None = None) -> list[Run]:
        """Oldest first."""
        return [Run(self._store, run.id) for run in self._access.runs() if campaign in (None, run.campaign)]

    def status(self, run: str | Run) -> Row:
        return self.get(run).progress()

    def log(self, run: str | Run, *, failed: bool = False, effects: bool = False) -> list[Row]:
        """As `Run.calls`."""
        return self.get(run).calls(failed=failed, effects=effects)

    def transcript(self, run: str | Run, *, skip: int = 0, limit: int | None = None) -> Transcript:
        """The conversation of a run or an imported trace, in order. A negative `skip` counts from the end."""
        from labwarden.account.transcript import Conversation, of_trace
        from labwarden.traces.imports import Imports

        try:
            found = self.get(run)
        except BadInput:
            imports = Imports(self._store)
            if len(ids := imports.ids(str(run).strip().lower())) != 1:
                raise
            return of_trace(imports.trace(ids[0]), skip, limit)
        return Conversation(found._calls).read(skip, limit)

    def morning(
        self, campaign: str | None = None, *, run: str | Run | None = None, everything: bool = False
    ) -> Morning:
        """What has happened since this person's last `mark_seen`, and all that is unfinished. Or one run."""
        from labwarden.lab.morning import read_morning

        return read_morning(self._access, campaign, run, everything, lambda one: self.get(one)._outline())

    def mark_seen(self, until: float) -> None:
        """Begin this person's next `morning` where the one with this `until` ended."""
        if not 0 <= until <= last_event(self._store):
            raise BadInput("That is not where a morning ended. Give the `until` of the one that you have seen.")
        self._store.tell({"kind": "seen", "until": until, **self._access.person("view").signature()})

    def budget(self, campaign: str | Run | None = None) -> list[Row]:
        """One row a campaign and unit, with the limit that binds the run that is named, or else its newest.

        A row that has a `run` is that run's own budget, as from its form.
        """
        from labwarden.account.budget import budget_rows

        if not self._access.exists:
            return []
        newest = newest_budgets(self._store)
        if campaign is None or campaign in newest:
            chosen = {name: found for name, found in newest.items() if campaign in (None, name)}
        else:
            try:
                run = self.get(campaign)
            except BadInput:
                raise BadInput(f"There is no campaign or run {campaign!r}. {suggest(str(campaign), newest)}") from None
            chosen = {run.campaign: (run.id, newest[run.campaign][1])}
        chain = self._access.chain()
        return [row for name, (one, its) in chosen.items() for row in budget_rows(chain, name, its, one)]

    def notices(self) -> list[Row]:
        """Alarms from escalation rules, and changes of tool, agent, model, prompt or contract."""
        if not self._access.exists:
            return []
        return [
            {
                "timestamp": timestamp(data["at"]),
                "run": None if data["chain"] == "lab" else data["chain"],
                **{name: data.get(name) for name in ("topic", "what", "name", "text")},
            }
            for data in (record.data for record in notice_records(self._store))
        ]

    def metrics(self, campaign: str | None = None) -> Row:
        """Success, cost, waiting, signs of rubber-stamping, recovery, calibration and ratings, from the ledger."""
        from labwarden.provenance.metrics.history import History
        from labwarden.provenance.metrics.measures import measure

        campaigns = {run.campaign for run in self._access.runs()}
        if campaign is not None and campaign not in campaigns:
            raise BadInput(f"There is no campaign {campaign!r}. {suggest(campaign, campaigns)}")
        history = History.read(self._access.chain(), campaign) if self._access.exists else History()
        return {"campaign": campaign, **measure(history)}
