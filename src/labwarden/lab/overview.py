"""`Lab` methods that read runs, budgets and notices, and that verify and seal the ledger."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import LabBase, PathLike
from labwarden.lab.run import Run
from labwarden.ledger import index
from labwarden.ledger.kinds.lab import SeenRecord
from labwarden.ledger.reading import last_event, listed_runs
from labwarden.ledger.records import timestamp
from labwarden.ledger.runs import newest_budgets, notice_records

if TYPE_CHECKING:
    from labwarden.account.outline import Outline
    from labwarden.account.transcript import Transcript
    from labwarden.lab.morning import Morning
    from labwarden.ledger.verification import Verification


class Inspecting(LabBase):
    def get(self, run: str | Run) -> Run:
        """A run, by its id or a unique prefix of it."""
        return Run(self._store, self._run_id(run))

    def runs(self, campaign: str | None = None) -> list[Run]:
        """Oldest first."""
        if not self._exists:
            return []
        return [Run(self._store, run.id) for run in listed_runs(self._store) if campaign in (None, run.campaign)]

    def status(self, run: str | Run) -> dict[str, Any]:
        return self.get(run).progress()

    def log(self, run: str | Run, *, failed: bool = False, effects: bool = False) -> list[dict[str, Any]]:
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
        return self._morning(campaign, run, everything, lambda one: self.get(one)._outline())

    def _morning(
        self, campaign: str | None, run: str | Run | None, everything: bool, read: Callable[[str], Outline]
    ) -> Morning:
        from labwarden.lab.morning import Morning, MorningReader

        if not self._exists:
            return Morning(None, 0, [])
        name, reader = self._person("view").name, MorningReader(self._store, read)
        looks = [] if everything else [made for made in self._chain().of_kind(SeenRecord) if made["by"] == name]
        seen = max(looks, key=lambda look: (look["until"], look["at"]), default=None)
        return reader.of_run(self._run_id(run)) if run else reader.of_lab(seen, campaign)

    def mark_seen(self, until: float) -> None:
        """Begin this person's next `morning` where the one with this `until` ended."""
        if not 0 <= until <= last_event(self._store):
            raise BadInput("That is not where a morning ended. Give the `until` of the one that you have seen.")
        self._store.tell({"kind": "seen", "until": until, **self._person("view").signature()})

    def budget(self, campaign: str | Run | None = None) -> list[dict[str, Any]]:
        """One row a campaign and unit, with the limit that binds the run that is named, or else its newest.

        A row that has a `run` is that run's own budget, as from its form.
        """
        from labwarden.account.budget import budget_rows

        if not self._exists:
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
        chain = self._chain()
        return [row for name, (one, its) in chosen.items() for row in budget_rows(chain, name, its, one)]

    def notices(self) -> list[dict[str, Any]]:
        """Alarms from escalation rules, and changes of tool, agent, model, prompt or contract."""
        if not self._exists:
            return []
        return [
            {
                "timestamp": timestamp(data["at"]),
                "run": None if data["chain"] == "lab" else data["chain"],
                **{name: data.get(name) for name in ("topic", "what", "name", "text")},
            }
            for data in (record.data for record in notice_records(self._store))
        ]

    def verify(
        self, run: str | Run | None = None, *, key: PathLike | None = None, seal: PathLike | None = None
    ) -> Verification:
        """Check one run, or the whole lab. `key` is a public key that you kept, and `seal` a seal."""
        from labwarden.ledger.keys import KeyFile
        from labwarden.ledger.seal import read_seal, verify_store

        if isinstance(run, os.PathLike) or (isinstance(run, str) and ("." in run or "/" in run)):
            raise BadInput(f"{run} is not a run's id. Check an exported crate with `lab.verify_export`.")
        public, sealed = key and KeyFile.read(Path(key)), seal and read_seal(Path(seal))
        return verify_store(self._store, self._run_id(run) if run else None, public or None, sealed or None)

    def seal(self, output: PathLike | None = None) -> dict[str, str]:
        """A signed head over all chains. Keep it away from the store, and give it to `verify` later."""
        from labwarden.errors import StoreError
        from labwarden.ledger.seal import make_seal

        if error := self.verify().error:
            raise StoreError(f"The ledger does not verify, so it was not sealed: {error}. Restore it from a backup.")
        seal = make_seal(self._store)
        if output is not None:
            try:
                Path(output).write_text(json.dumps(seal, indent=2) + "\n")
            except OSError as failure:
                raise BadInput(f"Cannot write {output}: {failure.strerror}. Choose another place.") from None
        return seal

    def reindex(self) -> None:
        """Derive the index tables again from the ledger."""
        self._person("admin")
        index.rebuild(self._store)
