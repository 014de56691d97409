"""Checks that a contract fits the tools and agents that it names, so that no rule is silently idle."""

from __future__ import annotations

import difflib
import os
from collections.abc import Collection, Iterable, Mapping

from labwarden.errors import BadInput, suggest
from labwarden.trust.actions import ROLE_CEILINGS, ToolFacts
from labwarden.trust.bounds import Bound, Misfit, fit_bounds, fit_limits, is_uri
from labwarden.trust.contract import Contract, Location, ToolRules
from labwarden.values.units import parse_unit, read_range, split_quantity


def bounds_of(contract: Contract, tool: ToolFacts) -> list[Bound]:
    rules, origin, at = contract.tools.get(tool.name), contract.origin, ("tools", tool.name)
    if rules is None:
        return []
    if rules.effect and tool.declared_effect not in (None, rules.effect):
        problem = f"the tool's code declares it {tool.declared_effect}. Remove this key."
        raise BadInput(f"{origin.field(*at, 'effect')}: {problem}")
    if rules.mode != "live" and tool.rehearse is None:
        raise BadInput(f"{origin.field(*at, 'mode')}: the tool has no stand-in. Give it `rehearse=`.")
    try:
        return fit_bounds(rules, tool.schema, lambda *key: origin.where(*at, *key), os.path.dirname(origin.path))
    except Misfit as misfit:
        raise BadInput(f"{origin.field(*at, *misfit.location)}: {misfit}") from None


def check_fit(contract: Contract, tools: Mapping[str, ToolFacts], agents: Mapping[str, str | None]) -> list[str]:
    """Raises on the first misfit. Returns warnings about entries that apply to nothing here."""
    origin = contract.origin
    for location, name in _tool_names(contract):
        if name not in tools:
            raise BadInput(f"{origin.field(*location)}: there is no tool {name!r}. {suggest(name, tools)}")
    for name, rules in contract.tools.items():
        bounds_of(contract, tools[name])
        _check_tool_rules(contract, name, rules, agents)
    _check_knobs(contract)
    listed = {name: tools[name] for rules in contract.agents.values() for name in rules.tools}
    costs = {unit for tool in listed.values() if isinstance(tool.cost, Mapping) for unit in tool.cost}
    for at, limits in (
        (("budget",), contract.budget),
        (("requests", "max_batch_cost"), contract.requests.max_batch_cost),
    ):
        for unit in limits.keys() - costs:
            _refuse_near_miss(contract, (*at, unit), unit, costs - limits.keys(), "no tool costs", 0.85)
    known = {*agents, *filter(None, agents.values())}
    warnings = []
    for location, name in _agent_names(contract):
        if name not in known and name.lower() not in {*known, *ROLE_CEILINGS}:
            others = (known | set(ROLE_CEILINGS)) - contract.agents.keys()
            _refuse_near_miss(contract, location, name, others, "there is no agent or role", 0.8)
            warnings.append(f"{origin.field(*location)}: no agent here has the name or role {name!r}.")
    return warnings


def check_alone(contract: Contract) -> None:
    """What can be checked with no workflow at hand."""
    listed = {name for rules in contract.agents.values() for name in rules.tools}
    for location, name in _tool_names(contract):
        if name not in listed:
            _refuse_near_miss(contract, location, name, listed, "no agent lists a tool", 0.8)
    for name, rules in contract.tools.items():
        for field, ends in rules.limits.items():
            try:
                if unit := _written_unit(ends):
                    parse_unit(unit)
                fit_limits(ends, unit)
            except ValueError as error:
                raise BadInput(f"{contract.origin.field('tools', name, 'limits', field)}: {error}.") from None
        try:
            fit_bounds(rules.model_copy(update={"limits": {}}), {}, lambda *_: "", "")
        except Misfit as misfit:
            raise BadInput(f"{contract.origin.field('tools', name, *misfit.location)}: {misfit}") from None
        _check_tool_rules(contract, name, rules, [rules.reviewer or ""])
    _check_knobs(contract)


def _written_unit(ends: Iterable[object]) -> str | None:
    return next(filter(None, (split_quantity(end)[1] for end in ends if isinstance(end, str))), None)


def _check_knobs(contract: Contract) -> None:
    for name, ends in contract.knobs.items():
        try:
            read_range(ends, None)
        except ValueError as error:
            raise BadInput(f"{contract.origin.field('knobs', name)}: {error}.") from None


def _check_tool_rules(contract: Contract, name: str, rules: ToolRules, agents: Collection[str]) -> None:
    if rules.reviewer and rules.reviewer not in agents:
        problem = f"there is no agent {rules.reviewer!r}. {suggest(rules.reviewer, agents)}"
        raise BadInput(f"{contract.origin.field('tools', name, 'reviewer')}: {problem}")
    for source in rules.sources or ():
        if not is_uri(source):
            problem = f"{source!r} is not a URI, such as https://data.example/papers or file:///papers."
            raise BadInput(f"{contract.origin.field('tools', name, 'sources')}: {problem}")


def _refuse_near_miss(
    contract: Contract, location: Location, name: str, known: Collection[str], problem: str, cutoff: float
) -> None:
    """A contract may serve several workflows, so only a name close to a real one counts as a slip."""
    if nearest := difflib.get_close_matches(name.lower(), known, 1, cutoff):
        raise BadInput(f"{contract.origin.field(*location)}: {problem} {name!r}. Did you mean {nearest[0]!r}?")


def _tool_names(contract: Contract) -> list[tuple[Location, str]]:
    found: list[tuple[Location, str]] = []
    for agent, rules in contract.agents.items():
        found += [(("agents", agent, "tools", number), name) for number, name in enumerate(rules.tools)]
    found += [(("tools", name), name) for name in contract.tools]
    for number, rule in enumerate(contract.escalate):
        if (name := rule.before or rule.after or "") != "*":
            found.append((("escalate", number, "before" if rule.before else "after"), name))
    return found


def _agent_names(contract: Contract) -> list[tuple[Location, str]]:
    found: list[tuple[Location, str]] = [(("agents", name), name) for name in contract.agents]
    for agent, rules in contract.agents.items():
        found += [(("agents", agent, "delegates"), name) for name in rules.delegates]
    return found
