"""`lab.contracts`: check, test and apply contracts."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING

from labwarden.errors import BadInput
from labwarden.lab.base import Group
from labwarden.lab.run import Run
from labwarden.ledger.reading import listed_runs
from labwarden.runs.options import PathLike
from labwarden.trust.contract_source import ContractSource, read_contract
from labwarden.values.canonical import Row

if TYPE_CHECKING:
    from labwarden.define.agents import Agent
    from labwarden.trust.contract import Contract

SCHEMA_FILE = Path(__file__).parents[2] / "contract.schema.json"


class Contracts(Group):
    def _given_contract(self, contract: ContractSource | None) -> Contract:
        if (found := read_contract(contract or self._access.contract)) is None:
            raise BadInput("Name a contract, here or as lw.Lab(contract=...).")
        return found

    def check(
        self, contract: ContractSource | None = None, workflow: Agent[..., object] | PathLike | None = None
    ) -> Row:
        """Validate a contract, and say what each agent may do. With a workflow, names and units are checked too."""
        from labwarden.runs.authority import check_contract

        return check_contract(self._access, self._given_contract(contract), workflow)

    def test(self, contract: ContractSource | None = None, *sources: str | Run) -> Row:
        """What this contract would have changed in these runs or campaigns, or in all. No tool runs."""
        from labwarden.runs.experiments.contracts import try_contract

        found, runs = self._given_contract(contract), listed_runs(self._access.store)
        chosen = [] if sources else [run.id for run in runs]
        for source in sources:
            chosen += [run.id for run in runs if run.campaign == source] or [self._access.run_id(source)]
        return try_contract(self._access.chain(), found, [self._access.journal(run) for run in dict.fromkeys(chosen)])

    def apply(self, run: str | Run, contract: ContractSource | None = None) -> Row:
        """Give a run that has not ended a new contract, by default its own file as it is now.

        A live run takes it up at once. It never watches the file, since a half-saved one could be valid and looser.
        """
        from labwarden.runs.launch import agent_of, fit_contract
        from labwarden.trust.changes import note_version

        person, journal = self._access.person("admin"), self._access.journal(run)
        if journal.ended:
            raise BadInput(f"Run {journal.run} has ended. To go on under another contract, fork it.")
        own = journal.contract.get("file") or ""
        found = self._given_contract(contract or (own if Path(own).is_absolute() else None))
        warnings, origin = fit_contract(found, agent_of(journal)), found.origin
        store, run_id = self._access.store, journal.run
        store.tell({"kind": "contract", "run": run_id, "file": origin.path, "text": origin.text, **person.signature()})
        note_version(self._access.chain(), "contract", origin.path, origin.digest)
        about = {"run": run_id, "file": origin.path, "digest": origin.digest}
        return {**about, "live": store.is_locked(run_id), "warnings": warnings}

    @staticmethod
    def schema() -> Row:
        """The JSON Schema of contracts, for editors."""
        return dict(json.loads(SCHEMA_FILE.read_text()))
