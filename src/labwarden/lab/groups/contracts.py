"""`lab.contracts`: check, test and apply contracts."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labwarden.errors import BadInput
from labwarden.lab.base import ContractSource, Group, PathLike, read_contract
from labwarden.lab.run import Run
from labwarden.ledger.reading import listed_runs

if TYPE_CHECKING:
    from labwarden.define.agents import Agent
    from labwarden.trust.contract import Contract

SCHEMA_FILE = Path(__file__).parents[2] / "contract.schema.json"


def _definitions(workflow: Agent[..., Any] | PathLike) -> tuple[dict[str, Any], dict[str, Agent[..., Any]]]:
    """The tools and agents of an agent's program, `FILE.py` or `FILE.py:AGENT`."""
    from labwarden.define import loading
    from labwarden.define.agents import Agent
    from labwarden.define.definitions import known
    from labwarden.define.tools import Tool

    if isinstance(workflow, Agent):
        near: Agent[..., Any] | None = workflow
    elif ":" in str(workflow):
        near = loading.load_agent(str(workflow))
    else:
        near = next(iter(loading.agents_in(loading.load_module(str(workflow))).values()), None)
    return known(Tool, near), known(Agent, near)


class Contracts(Group):
    def _given_contract(self, contract: ContractSource | None) -> Contract:
        if (found := read_contract(contract or self._lab.contract)) is None:
            raise BadInput("Name a contract, here or as lw.Lab(contract=...).")
        return found

    def check(
        self, contract: ContractSource | None = None, workflow: Agent[..., Any] | PathLike | None = None
    ) -> dict[str, Any]:
        """Validate a contract, and say what each agent may do. With a workflow, names and units are checked too."""
        from labwarden.ledger.journal import Actor
        from labwarden.trust import describing, fit, people, secrets
        from labwarden.trust.actions import ROLE_CEILINGS
        from labwarden.trust.gate import Gate

        found = self._given_contract(contract)
        tools, agents = _definitions(workflow) if workflow is not None else ({}, {})
        if workflow is None:
            fit.check_alone(found)
            warnings = ["Tools, their arguments and their units are checked only when the workflow is named too."]
        else:
            warnings = fit.check_fit(found, tools, {name: agent.role for name, agent in agents.items()})
        in_lab = (
            (people.people(self._chain()), secrets.secret_names(self._store.folder)) if self._exists else (None, None)
        )
        gate, actors = Gate(found), [agent.actor() for agent in agents.values()]
        covered = {entry[0] for actor in actors if (entry := found.rules_for(actor.name, actor.role))}
        actors += [
            Actor(key, key.lower() if key.lower() in ROLE_CEILINGS else None)
            for key in found.agents
            if key not in covered
        ]
        return {
            "ok": True,
            "file": found.origin.path,
            "digest": found.origin.digest,
            "agents": [
                {"agent": actor.name, "role": actor.role, "may": describing.describe_agent(gate, actor, tools)}
                for actor in actors
            ],
            "lab": describing.describe_lab(found),
            "warnings": [*warnings, *describing.doubts(found, tools, *in_lab)],
        }

    def test(self, contract: ContractSource | None = None, *sources: str | Run) -> dict[str, Any]:
        """What this contract would have changed in these runs or campaigns, or in all. No tool runs."""
        from labwarden.runs.experiments.contracts import try_contract

        found, runs = self._given_contract(contract), listed_runs(self._store)
        chosen = [] if sources else [run.id for run in runs]
        for source in sources:
            chosen += [run.id for run in runs if run.campaign == source] or [self._run_id(source)]
        return try_contract(self._chain(), found, [self._journal(run) for run in dict.fromkeys(chosen)])

    def apply(self, run: str | Run, contract: ContractSource | None = None) -> dict[str, Any]:
        """Give a run that has not ended a new contract, by default its own file as it is now.

        A live run takes it up at once. It never watches the file, since a half-saved one could be valid and looser.
        """
        from labwarden.runs.launch import agent_of, fit_contract
        from labwarden.trust.changes import note_version

        person, journal = self._person("admin"), self._journal(run)
        if journal.ended:
            raise BadInput(f"Run {journal.run} has ended. To go on under another contract, fork it.")
        own = journal.contract.get("file") or ""
        found = self._given_contract(contract or (own if Path(own).is_absolute() else None))
        warnings, origin = fit_contract(found, agent_of(journal)), found.origin
        about = {"run": journal.run, "file": origin.path}
        self._store.tell({"kind": "contract", **about, "text": origin.text, **person.signature()})
        note_version(self._chain(), "contract", origin.path, origin.digest)
        return {**about, "digest": origin.digest, "live": self._store.is_locked(journal.run), "warnings": warnings}

    @staticmethod
    def schema() -> dict[str, Any]:
        """The JSON Schema of contracts, for editors."""
        return dict(json.loads(SCHEMA_FILE.read_text()))
