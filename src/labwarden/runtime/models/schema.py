"""JSON Schemas as a model is shown them: it must name its units, and it is told no limits."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence

from labwarden.errors import ToolFailed
from labwarden.runtime.models.call import Reply, read_tool_arguments
from labwarden.trust.actions import Schema, unit_of
from labwarden.values.canonical import Json

# A server that decodes to the schema would turn a wish for 700 K into a valid 400 K, and hide it from the gate.
_LIMITS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "ge", "le", "gt", "lt")
_NAMED = ("properties", "$defs", "patternProperties")
_DATA = ("default", "const", "enum", "examples")


def for_model(schema: Json) -> Json:
    if isinstance(schema, list):
        return [for_model(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    shown = {}
    for key, value in schema.items():
        if key in _NAMED:
            shown[key] = {name: for_model(item) for name, item in value.items()}
        elif key not in _LIMITS:
            shown[key] = value if key in _DATA else for_model(value)
    if not isinstance(unit := shown.get("unit"), str):
        return shown
    text = {"type": "string"}
    is_optional = {"type": "null"} in shown.get("anyOf", ())
    how = f"A number followed by its unit, which may be {unit} or any other unit of that kind."
    named = {"description": f"{shown.get('description', '')} {how}".lstrip()}
    if "default" in shown:
        named["default"] = shown["default"] if shown["default"] is None else f"{shown['default']} {unit}"
    return {**({"anyOf": [text, {"type": "null"}]} if is_optional else text), **named}


def without_units(schema: Schema, value: object, dotted: str = "") -> Iterator[str]:
    """A complaint for each number that the schema gives a unit and the model gave none."""
    if isinstance(value, dict):
        for name, item in value.items():
            yield from without_units(schema, item, f"{dotted}.{name}" if dotted else name)
    elif isinstance(value, list):
        for item in value:
            yield from without_units(schema, item, dotted)
    elif dotted and _is_bare(value) and (unit := unit_of(schema, dotted)):
        yield f"{dotted}: name the unit, as in '{value} {unit}'"


def _is_bare(value: Json) -> bool:
    try:
        float(value)
    except (TypeError, ValueError, OverflowError):
        return False
    return True


async def insist_on_units(
    ask: Callable[[list[str]], Awaitable[Reply]],
    tools: Mapping[str, Schema],
    outputs: Sequence[Schema],
    corrections: int,
    model: str,
) -> Reply:
    """A framework validates as for Python code, where a bare number is taken to be in the declared unit."""
    feedback: list[str] = []
    while True:
        reply = await ask(feedback)
        given = [(tools.get(call["name"], {}), call["args"]) for call in reply.tool_calls]
        if outputs and not given:
            answer = read_tool_arguments(reply.text[reply.text.find("{") : reply.text.rfind("}") + 1])
            given = [(schema, answer) for schema in outputs]
        problems = "; ".join(problem for schema, value in given for problem in without_units(schema, value))
        if not problems:
            return reply
        if len(feedback) >= corrections:
            raise ToolFailed("BadOutput", f"it named no unit in {corrections + 1} tries: {problems}", model)
        feedback.append(f"Your answer {json.dumps(reply.recorded())} cannot be used: {problems}. Answer again.")
