"""The Planner's other method: it composes tools into ordered steps, each fed by the results of earlier ones."""

from __future__ import annotations

from collections.abc import Sequence

from labwarden.define.agents import agent
from labwarden.errors import BadInput, suggest
from labwarden.runtime.effects.notes import reason
from labwarden.team.consulting import Model, advise
from labwarden.team.plans import Plan, Step
from labwarden.team.roles.critic import Provider
from labwarden.team.space import Args
from labwarden.team.validation import Data
from labwarden.values.canonical import Row
from labwarden.values.typed import referred


def _takes(tool: Provider) -> Row:
    return dict(tool.signature.schema.get("properties", {}))


def _gives(tool: Provider) -> Row:
    """The fields that its return annotation declares."""
    schema = tool.signature.result_schema
    return dict((referred(schema, schema) or schema).get("properties", {}))


def _unit(shape: Row) -> str | None:
    return next((one["unit"] for one in (shape, *shape.get("anyOf", ())) if "unit" in one), None)


def _unit_clash(maker: Provider, field: str, user: Provider, argument: str) -> str | None:
    """A result is a bare number, which the next tool would read in its own unit."""
    given, taken = _unit(_gives(maker).get(field, {})), _unit(_takes(user).get(argument, {}))
    if given and taken and given != taken:
        return f"{maker.name} gives {field} in {given}, and {user.name} takes {argument} in {taken}"
    return None


class _Chain:
    """Works back from the last tool, through the tools that give what it takes."""

    def __init__(self, tools: Sequence[Provider], given: Args) -> None:
        self._tools, self._given = tools, given
        self.steps: dict[str, Step] = {}

    def add(self, tool: Provider, waiting: Sequence[Provider] = ()) -> None:
        if tool.name in self.steps:
            return
        inputs = {}
        for name in (name for name in _takes(tool) if name not in self._given):
            makers = [one for one in self._tools if name in _gives(one) and one not in (tool, *waiting)]
            if makers:
                if clash := _unit_clash(makers[0], name, tool, name):
                    raise BadInput(f"{clash}. Declare both in one unit.")
                self.add(makers[0], (tool, *waiting))
                inputs[name] = (makers[0].name, name)
            elif name in tool.signature.schema["required"]:
                raise BadInput(f"{tool.name} needs {name}, which no tool's return annotation has. Put it in `given`.")
        args = {name: value for name, value in self._given.items() if name in _takes(tool)}
        self.steps[tool.name] = Step(id=tool.name, tool=tool.name, args=args, inputs=inputs)


class _Steps(Data):
    steps: list[Step]


@agent(role="planner")
async def compose(
    objective: str, tools: Sequence[Provider], *, last: str, given: Args | None = None, model: Model | None = None
) -> Plan:
    """A plan that ends with the tool `last`. Each argument is `given`, or is the like-named field of another's result.

    Of two tools that give a field, the one listed first is used. A model may lay out other steps with these tools.
    """
    by_name, given = {tool.name: tool for tool in tools}, given or {}
    if last not in by_name:
        raise BadInput(f"{last!r} is not among the tools. {suggest(last, by_name)}")
    known = {name for tool in tools for name in _takes(tool)}
    for name in (name for name in given if name not in known):
        raise BadInput(f"No tool takes {name!r}. {suggest(name, known)}")

    def check(laid_out: _Steps) -> None:
        used = {step.id: step.tool for step in Plan(steps=laid_out.steps).steps}
        if last not in used.values() or not by_name.keys() >= set(used.values()):
            raise ValueError(f"use {last}, and no tool but {', '.join(by_name)}")
        for step in laid_out.steps:
            for argument, (earlier, field) in step.inputs.items():
                if clash := _unit_clash(by_name[used[earlier]], field, by_name[step.tool], argument):
                    raise ValueError(clash)

    offered = {name: {"takes": _takes(tool), "gives": _gives(tool)} for name, tool in by_name.items()}
    facts = {"objective": objective, "given": given, "tools": offered}
    laid_out = await advise(model, "planner", f"Lay out steps that end with {last}.", _Steps, facts, check=check)
    if laid_out is None:
        chain = _Chain(tools, given)
        chain.add(by_name[last])
        laid_out = _Steps(steps=list(chain.steps.values()))
    reason(f"Composed {', '.join(step.id for step in laid_out.steps)}.")
    return Plan(objective=objective, steps=laid_out.steps)
