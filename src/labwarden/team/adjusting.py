"""Applies the lab's corrections and preferences to a step, and says what they changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from typing import Any

from labwarden.define.tools import Tool
from labwarden.ledger.kinds.run import ChangedNote
from labwarden.runtime.effects.notes import reason
from labwarden.runtime.replay.call import current_scope
from labwarden.runtime.revisions import revision
from labwarden.team import recording
from labwarden.team.plans import Plan, Step
from labwarden.team.preferences import Rule, rules_for
from labwarden.team.space import Args, Blocked
from labwarden.values.encoding import encode_loosely


async def recall() -> list[Rule]:
    """In an agent: the corrections and preferences that apply to this run now."""
    return await recording.look_up(
        "preferences", {}, lambda c: rules_for(c.session.chain, c.session.journal.run, c.session.journal.campaign)
    )


def _reader(tool: Tool[Any], fed: Container[str]) -> Callable[[Args], Args]:
    """Arguments that other steps will feed are missing now, so the rest are only put in the tool's units."""
    if not fed or revision() == 1:
        return tool.read_arguments
    defaults = {
        name: one.default for name, one in tool.signature.python.parameters.items() if one.default is not one.empty
    }

    def read(args: Args) -> Args:
        if taken := [name for name in args if name in fed]:
            raise ValueError(f"{taken[0]} comes from another step")
        return defaults | args | tool.signature.convert_units(args)

    return read


def apply_to(
    rules: Sequence[Rule], tool: Tool[Any], step: Step, blocked: Container[Blocked] = ()
) -> tuple[Step, list[str]]:
    """The step after the rules, and a sentence for each rule that changed or could not change it."""
    read, adjusted, by, said = _reader(tool, step.inputs), dict(step.args), dict[str, str](), []
    for rule in (rule for rule in rules if rule.tool == tool.name):
        try:  # so that "226.85 °C" is a like case of 500 K
            asked, like = read(step.args), read({**step.args, **rule.when})
            changed = read({**adjusted, **rule.set})
        except ValueError as error:
            said.append(f"Preference {rule.preference} does not fit {tool.name}, and was left out: {error}")
            continue
        if asked != like or changed == read(adjusted):
            continue
        if any((tool.name, name, changed[name]) in blocked for name in rule.set):
            said.append(f"Preference {rule.preference} is past a limit, and was left out")
            continue
        adjusted |= {name: changed[name] for name in rule.set}
        by |= dict.fromkeys(rule.set, rule.preference)
        said.append(f"Preference {rule.preference} set " + ", ".join(f"{name}={changed[name]}" for name in rule.set))
    return step.model_copy(update={"args": adjusted})._changed_from(step, by), said


def followed_in(plan: Plan) -> list[str]:
    """What preferences have set in the plan as it stands, after any mending and editing."""
    steps: defaultdict[tuple[str, str], int] = defaultdict(int)
    for step in plan.steps:
        for name, by in step._origin.by.items():
            if by not in ("person", "planner"):
                steps[by, f"{name}={step.args[name]}"] += 1
    return [f"Preference {by} set {what} in {n} of {len(plan.steps)} steps" for (by, what), n in steps.items()]


def note_changes(tool: Tool[Any], step: Step, args: Args) -> None:
    """Before a call, so that every view can show what its arguments were changed from. `args` are all of them."""
    if not step._origin.by:
        return
    try:
        fed = {name: args[name] for name in step.inputs}
        was, now = tool.read_arguments({**(step._origin.args or {}), **fed}), tool.read_arguments(args)
    except ValueError:  # the call is refused, or the first draft would have been
        return
    names = [name for name in step._origin.by if name in was and name in now]
    by = next((who for who in ("person", "planner") if who in step._origin.by.values()), "preference")
    was, now = (encode_loosely({name: side[name] for name in names}) for side in (was, now))
    note: ChangedNote = {"kind": "note", "type": "changed", "tool": tool.name, "was": was, "now": now, "by": by}
    current_scope("team.adjust").note(note)


async def adjust(tool: Tool[Any], **args: object) -> Args:
    """In any agent: `await tool(**await team.adjust(tool, ...))` follows the lab's corrections and preferences."""
    step, said = apply_to(await recall(), tool, Step(id=tool.name, tool=tool.name, args=args))
    if said:
        reason("; ".join(said))
    note_changes(tool, step, step.args)
    return step.args
