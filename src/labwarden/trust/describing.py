"""A contract in plain words, and what in it looks like a slip."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from labwarden.ledger.journal import Actor
from labwarden.trust.actions import ROLE_CEILINGS, ToolFacts, field_schemas
from labwarden.trust.contract import AgentRules, Channel, Contract, ToolRules
from labwarden.trust.gate import Gate
from labwarden.values.units import check_declared, show
from labwarden.values.wording import listed, plural

_CEILINGS = {
    "read": "only read",
    "sandboxed": "read and compute, but not change the world",
    "reversible": "do nothing that cannot be undone",
}
_ACTIONS = {
    "notify": "people are told",
    "pause": "the run pauses",
    "ask": "a person is asked",
    "abort": "the run is aborted",
    "abort-and-undo": "the run is aborted and undone",
}


def _any_of(allowed: Collection[object]) -> str:
    return listed(allowed, "or") or "nothing"


def _duration(seconds: float) -> str:
    size, unit = next((pair for pair in ((3600, "h"), (60, "min")) if seconds % pair[0] == 0), (1, "s"))
    return show(seconds / size, unit)


def _range(low: Any, high: Any) -> str:
    low, high = (end if isinstance(end, str | None) else show(end) for end in (low, high))
    if low is None or high is None:
        return f"at most {high}" if high else f"at least {low}" if low else "a number"
    return f"from {low} to {high}"


def _amounts(amounts: Mapping[str, float]) -> str:
    return listed([show(amount, unit) for unit, amount in amounts.items()])


def _tool_terms(rules: ToolRules, zone: str) -> Iterator[str]:
    yield from (f"{field} must be {_range(*ends)}" for field, ends in rules.limits.items())
    yield from (f"{field} must be {_any_of(allowed)}" for field, allowed in rules.values.items())
    yield from (f"{field} must be inside {_any_of(allowed)}" for field, allowed in rules.paths.items())
    yield from (f"{field} must be under {_any_of(allowed)}" for field, allowed in rules.uris.items())
    terms = {
        "windows": f"it starts only during {_any_of(rules.windows or ())} ({zone})",
        "rate": f"it starts at most {rules.rate} in the lab",
        "max_concurrent": f"{rules.max_concurrent} at a time in the lab",
        "canary": f"the first {rules.canary} of a run must pass before the rest start",
        "approvers": f"only {listed(rules.approvers or (), 'or')} may approve",
        "reviewer": f"the agent {rules.reviewer} counts as one party",
        "options": "a person picks between two options",
        "expire_after": f"a request expires after {_duration(rules.expire_after or 1)}",
        "mode": "only its stand-in runs" if rules.mode == "dry-run" else "its stand-in runs beside it",
        "secrets": f"it may read the secret {listed(rules.secrets)}",
        "sources": f"it retrieves only from {_any_of(rules.sources or ())}",
        "pins": f"{len(rules.pins)} of its sources must not change",
    }
    yield from (text for key, text in terms.items() if getattr(rules, key) != ToolRules.model_fields[key].default)


def _about_tool(gate: Gate, name: str, tool: ToolFacts | None, actor: Actor) -> str:
    assert gate.contract is not None
    rules = gate.contract.tools.get(name, ToolRules())
    if tool is None:
        asks = "with an approval if it is irreversible" if rules.approvals is None else ""
        verdict = f"may call {name} " + (f"with {plural(rules.approvals, 'approval')}" if rules.approvals else asks)
    elif (policy := gate.policy(tool, actor)).refusal:
        return f"It lists {name}, but that is refused: {policy.refusal[1].partition('refused: ')[2]}"
    elif policy.need.proposal or policy.earners:
        verdict = f"may propose {name} ({policy.effect})" + ("" if policy.need.proposal else " until it is trusted")
        verdict += f", which needs {plural(policy.need.approvals, 'approval')}" if policy.need.approvals else ""
    else:
        asks = f"with {plural(policy.need.approvals, 'approval')}" if policy.need.approvals else "without asking"
        verdict = f"may call {name} ({policy.effect}) {asks}"
    terms = "; ".join(_tool_terms(rules, gate.timezone))
    return f"It {verdict.strip()}" + (f": {terms}." if terms else ".")


def _about_agent(rules: AgentRules, role: str | None) -> Iterator[str]:
    ceiling = "read" if rules.autonomy == "read-only" else rules.max_effect or ROLE_CEILINGS.get(role or "")
    if role == "scout" and not rules.max_effect and rules.autonomy != "read-only":
        yield "As a scout, it reads, and only proposes anything else."
    elif ceiling in _CEILINGS:
        yield f"It may {_CEILINGS[ceiling]}."
    if rules.earn_after:
        yield f"It only proposes until {rules.earn_after} calls in a row succeed, and after a failure or a change."
    elif rules.autonomy == "propose-only":
        yield "Whatever is not a read, it only proposes."
    if rules.autonomy == "approval":
        yield "Every call of its needs an approval."
    if rules.check_in_every:
        yield f"A person must let it go on after every {rules.check_in_every} calls."
    if rules.delegates:
        yield f"When it calls {listed(rules.delegates, 'or')}, that agent keeps its own authority."
    if rules.knobs:
        yield f"It may turn the knob {listed(rules.knobs)}."
    if not rules.tools:
        yield "It may call no tool."


def describe_agent(gate: Gate, actor: Actor, tools: Mapping[str, ToolFacts]) -> list[str]:
    """What the agent may do on its own authority. Its callers' limits apply too, unless they delegate to it."""
    if gate.contract is None:
        return ["It may read and compute. Whatever changes the world needs an approval."]
    if (entry := gate.contract.rules_for(actor.name, actor.role)) is None:
        return ["It is not listed, so it may call no tool, and nor may the agents that it calls."]
    rules = entry[1]
    return [
        *(_about_tool(gate, name, tools.get(name), actor) for name in rules.tools),
        *_about_agent(rules, actor.role),
    ]


def _about_channel(channel: Channel) -> str:
    quiet = f", and during {listed(channel.quiet_hours)} only of {listed(channel.wake_for) or 'nothing'}"
    return (
        f"{channel.webhook or channel.apprise} hears of {listed(channel.at_once) or 'nothing'} at once, "
        f"of the rest within {_duration(channel.digest_every)}{quiet if channel.quiet_hours else ''}."
    )


def describe_lab(contract: Contract) -> list[str]:
    requests = contract.requests
    said = [f"A campaign may spend {_amounts(contract.budget)}." if contract.budget else "There is no budget."]
    for rule in contract.escalate:
        moment, tool = ("Before", rule.before) if rule.before else ("After", rule.after)
        said.append(f"{moment} {'any tool' if tool == '*' else tool}, if {rule.when.strip()}, {_ACTIONS[rule.do]}.")
    said += [f"The knob {name} must be {_range(*ends)}." for name, ends in contract.knobs.items()]
    if requests.expire_after:
        said.append(f"A request expires after {_duration(requests.expire_after)}, and then permits nothing.")
    cost = f", costing {_amounts(requests.max_batch_cost)}" if requests.max_batch_cost else ""
    said.append(
        f"One batch or grant covers at most {requests.max_batch} calls{cost}, "
        f"and a grant lasts at most {_duration(requests.max_grant)}."
    )
    return said + [_about_channel(channel) for channel in contract.notify]


def doubts(
    contract: Contract, tools: Mapping[str, ToolFacts], people: Collection[str] | None, secrets: Collection[str] | None
) -> Iterator[str]:
    """What is valid but may not be meant. `people` and `secrets` are None where there is no lab yet."""
    field = contract.origin.field
    named = {name for rules in contract.agents.values() for name in rules.tools}
    for name, rules in contract.tools.items():
        if name not in named:
            yield f"{field('tools', name)}: no agent lists this tool, so these rules apply to nothing."
        for key, known, remedy in (("approvers", people, "people add"), ("secrets", secrets, "secret set")):
            for one in getattr(rules, key) or () if known is not None else ():
                if one not in (known or ()):
                    yield f"{field('tools', name, key)}: this lab has no {one!r}. Run `labwarden {remedy} {one}`."
    for name in sorted(named & tools.keys()):
        for argument, shape in tools[name].schema.get("properties", {}).items():
            try:
                if isinstance(shape, dict) and "unit" in shape:
                    check_declared(shape["unit"])
            except ValueError as error:
                yield f"{name}: {argument}: {error}."
    costs = [tool.cost for name, tool in tools.items() if name in named and tool.cost]
    for unit in sorted({unit for cost in costs if isinstance(cost, Mapping) for unit in cost} - contract.budget.keys()):
        yield f"{field('budget')}: tools cost {unit}, and there is no budget for it."
    for number, rule in enumerate(contract.escalate):
        tool = tools.get(rule.before or rule.after or "")
        for argument in re.findall(r"(?<![.\w])args\.(\w+)\b(?!\()", rule.when) if tool else ():
            if tool and field_schemas(tool.schema, argument) is None:
                yield f"{field('escalate', number, 'when')}: {tool.name} has no argument {argument!r}."
