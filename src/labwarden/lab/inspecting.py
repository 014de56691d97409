"""`Lab` methods that read runs, budgets and notices, and that verify and seal the ledger."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import LabBase, PathLike
from labwarden.lab.run import Run
from labwarden.ledger import index
from labwarden.ledger.records import timestamp

if TYPE_CHECKING:
    from labwarden.ledger.verification import Verification


class Inspecting(LabBase):
    def get(self, run: str | Run) -> Run:
        """A run, by its id or a unique prefix of it."""
        return Run(self._store, self._run_id(run))

    def runs(self, campaign: str | None = None) -> list[Run]:
        """Oldest first."""
        if not self._exists:
            return []
        rows = self._store.query("SELECT id, campaign FROM runs ORDER BY started")
        return [Run(self._store, run_id) for run_id, its in rows if campaign in (None, its)]

    def status(self, run: str | Run) -> dict[str, Any]:
        return self.get(run).progress()

    def log(self, run: str | Run, *, failed: bool = False, effects: bool = False) -> list[dict[str, Any]]:
        """As `Run.calls`."""
        return self.get(run).calls(failed=failed, effects=effects)

    def budget(self, campaign: str | Run | None = None) -> list[dict[str, Any]]:
        """One row a campaign and unit. The limit is that of the campaign's newest run."""
        from labwarden.trust.admission import total

        if not self._exists:
            return []
        limits = dict(self._store.query("SELECT campaign, budget FROM runs ORDER BY started"))
        if campaign is not None and campaign not in limits:
            try:
                campaign = self.get(campaign).campaign
            except BadInput:
                raise BadInput(f"There is no campaign or run {campaign!r}. {suggest(str(campaign), limits)}") from None
        rows = []
        for name in limits if campaign is None else [str(campaign)]:
            limit = json.loads(limits[name])
            spent, reserved = (total(self._store, table, "campaign", name) for table in ("spent", "holds"))
            for unit in {**limit, **spent, **reserved}:
                used = {"spent": spent.get(unit, 0.0), "reserved": reserved.get(unit, 0.0)}
                left = limit[unit] - sum(used.values()) if unit in limit else None
                rows.append({"campaign": name, "unit": unit, "limit": limit.get(unit), **used, "left": left})
        return rows

    def notices(self) -> list[dict[str, Any]]:
        """Alarms from escalation rules, and changes of tool, agent, model, prompt or contract."""
        if not self._exists:
            return []
        rows = self._store.query(
            "SELECT r.body FROM events e JOIN records r ON r.chain = e.chain AND r.seq = e.seq"
            " WHERE e.kind = 'notice' ORDER BY e.at"
        )
        return [
            {
                "timestamp": timestamp(data["at"]),
                "run": None if data["chain"] == "lab" else data["chain"],
                **{name: data.get(name) for name in ("topic", "what", "name", "text")},
            }
            for data in (json.loads(body) for (body,) in rows)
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
