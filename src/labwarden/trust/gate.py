"""What a contract says about each agent calling each tool. verdict.py applies that to a call."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from labwarden.errors import BadInput, Refused
from labwarden.ledger.journal import Actor
from labwarden.trust.actions import EFFECTS, ROLE_CEILINGS, WORLD_CHANGING, Effect, ToolFacts
from labwarden.trust.bounds import Bound, Misfit, fit_bounds
from labwarden.trust.budget import Purse, lowest
from labwarden.trust.contract import AgentRules, Contract, Narrowing, RequestRules, ToolRules
from labwarden.trust.escalation import Rules
from labwarden.trust.facts import Facts
from labwarden.trust.fit import bounds_of


class Envelope(NamedTuple):
    """One agent's entry in the contract. `rules` is None for an agent that is not listed."""

    actor: Actor
    key: str
    rules: AgentRules | None


@dataclass
class Need:
    """What a call needs from people before it may start."""

    approvals: int = 0
    proposal: bool = False
    #: Whether a standing grant may stand for a person.
    grantable: bool = True
    why: list[str] = field(default_factory=list)

    def plus(self, why: str, proposal: bool = False, grantable: bool = True) -> Need:
        return Need(
            max(self.approvals, 1), self.proposal or proposal, self.grantable and grantable and not proposal,
            [*self.why, why],
        )  # fmt: skip


@dataclass
class Policy:
    """Everything that the contract says about one agent calling one tool, worked out once."""

    tool: str
    effect: Effect
    rules: ToolRules = field(default_factory=ToolRules)
    refusal: tuple[str, str] | None = None
    need: Need = field(default_factory=Need)
    bounds: list[Bound] = field(default_factory=list)
    #: Each list of windows must have one that is open.
    windows: list[list[str]] = field(default_factory=list)
    before: Rules | None = None
    after: Rules | None = None
    check_ins: dict[str, int] = field(default_factory=dict)
    #: Agents that only propose until they have this streak of successes.
    earners: list[tuple[Actor, int]] = field(default_factory=list)

    def check(self, args: Mapping[str, object], typed: Mapping[str, object] | None = None) -> None:
        if self.refusal:
            raise Refused(*self.refusal)
        for bound in self.bounds:
            bound.check(self.tool, args, typed)

    def refuse(self, code: str, problem: str) -> None:
        self.refusal = self.refusal or (code, f"{self.tool} refused: {problem}")


class Gate:
    def __init__(self, contract: Contract | None, narrowings: Sequence[Narrowing] = ()) -> None:
        self.contract = contract
        self.narrowings = narrowings
        self.digest = contract.origin.digest if contract else None
        self.budget = contract.budget if contract else {}
        self.requests = contract.requests if contract else RequestRules()
        self.timezone = contract.timezone if contract else "UTC"
        self.run_budget = lowest(*(narrowing.budget for narrowing in narrowings))
        self._policies: dict[tuple[ToolFacts, Actor], Policy] = {}

    def policy(self, tool: ToolFacts, actor: Actor) -> Policy:
        if (policy := self._policies.get((tool, actor))) is None:
            policy = self._policies[tool, actor] = self._work_out(tool, actor)
        return policy

    def purses(self, facts: Facts, run: str, campaign: str) -> list[Purse]:
        """Those that a limit or a rule may be about."""
        is_watched = self.budget or (self.contract and self.contract.escalate)
        shared = [facts.purse("campaign", campaign, self.budget)] if is_watched else []
        return [*shared, facts.purse("run", run, self.run_budget)] if self.run_budget else shared

    def check_units(self, tool: str, estimate: Mapping[str, float]) -> None:
        """A slip in a unit's name must not lift its budget. Costs that are functions are first seen here."""
        for unit in estimate.keys() - self.budget.keys():
            for bounded in self.budget:
                if self.contract and _spelling(bounded) == _spelling(unit):
                    where = self.contract.origin.where("budget", bounded)
                    problem = f"it costs {unit!r}, and the budget is for {bounded!r} ({where}). Spell them alike."
                    raise Refused("contract", f"{tool} refused: {problem}")

    def envelopes(self, actor: Actor) -> list[Envelope]:
        """The agent's own entry, and that of each caller that does not delegate to it."""
        assert self.contract is not None
        own = Envelope(actor, *self.contract.rules_for(actor.name, actor.role) or (actor.name, None))
        callers = self.envelopes(actor.caller) if actor.caller else []
        names = {actor.name.lower(), actor.role}
        return [own] + [
            caller for caller in callers if not (caller.rules and names & set(map(str.lower, caller.rules.delegates)))
        ]

    def _work_out(self, tool: ToolFacts, actor: Actor) -> Policy:
        name = tool.undoes or tool.name
        rules = self.contract.tools.get(name, ToolRules()) if self.contract else ToolRules()
        if tool.undoes:
            rules = rules.model_copy(
                update={"canary": None, "options": False, "mode": "live", "sources": None, "pins": {}}
            )
        policy = Policy(name, tool.declared_effect or rules.effect or "irreversible", rules)
        if self.contract is not None:
            self._apply_contract(policy, self.contract, tool, actor)
        elif policy.effect in WORLD_CHANGING:
            policy.need = policy.need.plus(f"it is {policy.effect}, and the run has no contract")
        for narrowing in self.narrowings:
            _apply_narrowing(policy, narrowing, tool)
        return policy

    def _apply_contract(self, policy: Policy, contract: Contract, tool: ToolFacts, actor: Actor) -> None:
        rules, where = policy.rules, contract.origin.where("tools", policy.tool, "approvals")
        if rules.approvals:
            wanted = "an approval" if rules.approvals == 1 else f"{rules.approvals} approvals"
            policy.need = Need(rules.approvals, why=[f"the contract asks for {wanted} ({where})"])
        elif rules.approvals is None and policy.effect == "irreversible":
            policy.need = policy.need.plus("it is irreversible")
        if rules.options:
            policy.need = policy.need.plus("a person picks between two options", grantable=False)
        for envelope in self.envelopes(actor):
            _apply_envelope(policy, envelope, actor, contract)
        try:
            policy.bounds = bounds_of(contract, tool)
        except BadInput as misfit:
            policy.refuse("contract", str(misfit))
        if rules.windows is not None:
            policy.windows.append(rules.windows)
        policy.before = Rules(contract, tool.name, after=False, undoing=bool(tool.undoes)) or None
        policy.after = Rules(contract, tool.name, after=True, undoing=bool(tool.undoes)) or None


def _spelling(unit: str) -> str:
    return "".join(filter(str.isalnum, unit.casefold())).removesuffix("s")


def _stronger(effect: Effect, ceiling: Effect) -> bool:
    return EFFECTS.index(effect) > EFFECTS.index(ceiling)


def _apply_envelope(policy: Policy, envelope: Envelope, caller: Actor, contract: Contract) -> None:
    actor, key, rules = envelope
    who = actor.name if actor is caller else f"{actor.name}, which {caller.name} works for,"
    remedy = "" if actor is caller else f" To give {caller.name} its own authority, list it under `delegates:`."

    def where(*keys: str) -> str:
        return contract.origin.where("agents", key, *keys)

    if rules is None:
        problem = f"{who} is not listed under `agents:` ({where()}), so it may call no tool. Add its name or role."
        return policy.refuse("unlisted-agent", problem)
    if policy.tool not in rules.tools:
        problem = f"it is not among the tools that {who} may call ({where('tools')}). Ask the lab's owner to add it."
        return policy.refuse("unlisted-tool", problem + remedy)
    acts = policy.effect != "read"
    if rules.autonomy == "read-only" and acts:
        problem = f"it is {policy.effect}, and {who} is read-only ({where('autonomy')}). Use a tool that only reads."
        return policy.refuse("read-only", problem + remedy)
    ceiling = rules.max_effect or ROLE_CEILINGS.get(actor.role or "", "irreversible")
    if _stronger(policy.effect, ceiling):
        if actor.role != "scout" or rules.max_effect:
            problem = f"it is {policy.effect}, and {who} may go no further than {ceiling} ({where('max_effect')})."
            return policy.refuse("ceiling", f"{problem} Ask the lab's owner to set `max_effect:`.{remedy}")
        policy.need = policy.need.plus(f"{actor.name} is a scout, which reads and proposes", proposal=True)
    if rules.earn_after and acts:
        policy.earners.append((actor, rules.earn_after))
    elif rules.autonomy == "propose-only" and acts:
        policy.need = policy.need.plus(f"{actor.name} is propose-only ({where('autonomy')})", proposal=True)
    if rules.autonomy == "approval":
        policy.need = policy.need.plus(f"{actor.name} needs approval for every call ({where('autonomy')})")
    if rules.check_in_every:
        policy.check_ins[key] = rules.check_in_every
    return None


def _apply_narrowing(policy: Policy, narrowing: Narrowing, tool: ToolFacts) -> None:
    if narrowing.max_effect and _stronger(policy.effect, narrowing.max_effect):
        policy.refuse("ceiling", f"it is {policy.effect}, and this run is narrowed to {narrowing.max_effect}.")
    for name in (tool.name, "*"):
        if (rules := narrowing.tools.get(name)) is None:
            continue
        try:
            policy.bounds += fit_bounds(rules, tool.schema, lambda *_: "set for this run", os.getcwd(), name == "*")
        except Misfit as misfit:
            policy.refuse("contract", f"this run's rule on {misfit.location[1]} does not fit: {misfit}")
        if rules.windows is not None and (name != "*" or policy.effect in WORLD_CHANGING):
            policy.windows.append(rules.windows)
