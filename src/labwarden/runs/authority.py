"""What each agent may do, in words: under a contract that is being checked, or under a run's own."""

from __future__ import annotations

from labwarden.define import loading
from labwarden.define.agents import Agent
from labwarden.define.definitions import known
from labwarden.define.tools import Tool
from labwarden.ledger.accounts import streak_of
from labwarden.ledger.journal import Actor
from labwarden.runs.access import Access, Named
from labwarden.runs.experiments.contracts import remembered_tools
from labwarden.runs.launch import AnyAgent, recorded_contract
from labwarden.runs.options import PathLike
from labwarden.trust.actions import ROLE_CEILINGS
from labwarden.trust.contract import Contract
from labwarden.trust.describing import describe_agent, describe_lab, doubts
from labwarden.trust.fit import check_alone, check_fit
from labwarden.trust.gate import Gate
from labwarden.trust.people import people
from labwarden.trust.secrets import secret_names
from labwarden.values.canonical import Row


def _an_agent_of(workflow: AnyAgent | PathLike) -> AnyAgent | None:
    """Of an agent's program, `FILE.py` or `FILE.py:AGENT`."""
    if isinstance(workflow, Agent):
        return workflow
    if ":" in str(workflow):
        return loading.load_agent(str(workflow))
    return next(iter(loading.agents_in(loading.load_module(str(workflow))).values()), None)


def check_contract(access: Access, contract: Contract, workflow: AnyAgent | PathLike | None) -> Row:
    if workflow is None:
        check_alone(contract)
        tools, agents = {}, {}
        warnings = ["Tools, their arguments and their units are checked only when the workflow is named too."]
    else:
        near = _an_agent_of(workflow)
        tools, agents = known(Tool, near), known(Agent, near)
        warnings = check_fit(contract, tools, {name: agent.role for name, agent in agents.items()})
    in_lab = (people(access.chain()), secret_names(access.store.folder)) if access.exists else (None, None)
    gate, actors = Gate(contract), [agent.actor() for agent in agents.values()]
    covered = {entry[0] for actor in actors if (entry := contract.rules_for(actor.name, actor.role))}
    actors += [
        Actor(key, key.lower() if key.lower() in ROLE_CEILINGS else None)
        for key in contract.agents
        if key not in covered
    ]
    return {
        "ok": True,
        "file": contract.origin.path,
        "digest": contract.origin.digest,
        "agents": [
            {"agent": actor.name, "role": actor.role, "may": describe_agent(gate, actor, tools)} for actor in actors
        ],
        "lab": describe_lab(contract),
        "warnings": [*warnings, *doubts(contract, tools, *in_lab)],
    }


def authority_in(access: Access, run: Named) -> Row:
    journal = access.journal(run)
    contract, tools = recorded_contract(journal), remembered_tools(access.chain(), journal)
    called = [journal.start, *(note for note in journal.notes.values() if note["type"] == "agent")]
    gate, agents = Gate(contract), []
    for actor in {one["agent"]: Actor(one["agent"], one["role"], None, one["version"]) for one in called}.values():
        rules = entry[1] if (entry := contract and contract.rules_for(actor.name, actor.role)) else None
        earned = None
        if rules and rules.earn_after:
            earned = {"streak": streak_of(access.store, actor.name, actor.version), "needed": rules.earn_after}
        about = {"agent": actor.name, "role": actor.role, "version": actor.version, "earned": earned}
        agents.append({**about, "autonomy": rules and rules.autonomy, "may": describe_agent(gate, actor, tools)})
    return {"file": journal.contract.get("file"), "agents": agents, "lab": describe_lab(contract) if contract else []}
