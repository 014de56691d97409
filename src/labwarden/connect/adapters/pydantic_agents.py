"""Runs a pydantic-ai agent with its model replaced by `lw.model`, and its toolsets wrapped."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from pydantic_ai import RunContext, ToolReturn, exceptions
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.toolsets import AbstractToolset, FunctionToolset, ToolsetTool, WrapperToolset

from labwarden.connect.adapters.toolbox import Toolbox, is_for_the_model
from labwarden.define.foreign import jsonable, with_note
from labwarden.errors import BadInput, Refused, ToolFailed
from labwarden.runtime.models.call import ModelOptions
from labwarden.runtime.models.model import Model
from labwarden.runtime.replay.call import edit_just_delivered
from labwarden.values.canonical import Row


@dataclass
class _GatedToolset(WrapperToolset[object]):
    toolbox: Toolbox

    async def call_tool(self, name: str, tool_args: Row, ctx: RunContext[object], tool: ToolsetTool[object]) -> object:
        schema = tool.tool_def.parameters_json_schema

        async def run(changed: Row | None) -> object:
            args = tool_args if changed is None else tool.args_validator.validate_python(changed)
            return await self.wrapped.call_tool(name, args, ctx, tool)

        if (twin := self.toolbox.twin(name, schema, None)) is None:
            return await run(None)
        shown = jsonable(tool_args)
        if len(shown) == 1 and "properties" in schema and shown.keys().isdisjoint(schema["properties"]):
            (only,) = shown.values()  # a lone model parameter, whose fields are the schema's
            shown = only if isinstance(only, dict) else shown
        try:
            result = await self.toolbox.call(twin, shown, run)
        except (Refused, ToolFailed) as error:
            if isinstance(error, ToolFailed) and error.kind in ("ModelRetry", "ToolFailed"):
                raise getattr(exceptions, error.kind)(with_note(error.message, edit_just_delivered())) from None
            if is_for_the_model(error):
                raise exceptions.ToolFailed(with_note(str(error), edit_just_delivered())) from None
            raise
        if isinstance(result, ToolReturn):
            return replace(result, return_value=with_note(result.return_value, edit_just_delivered()))
        return with_note(result, edit_just_delivered())


@dataclass
class _Gate(AbstractCapability[object]):
    toolbox: Toolbox

    def get_wrapper_toolset(self, toolset: AbstractToolset[object]) -> AbstractToolset[object]:
        return _GatedToolset(toolset, self.toolbox)


def runner(
    agent: Any, toolbox: Toolbox, model_options: ModelOptions, run_options: Mapping[str, Any]
) -> Callable[[str], Awaitable[object]]:
    if "model" in run_options:
        raise BadInput("Give the pydantic-ai agent its model where it is made, not under run_options.")
    if agent.model is None:
        raise BadInput("The pydantic-ai agent has no model. Give it one where it is made.")
    model = agent.model if isinstance(agent.model, Model) and not model_options else Model(agent.model, **model_options)

    def register(toolset: AbstractToolset[object]) -> None:
        for name, tool in toolset.tools.items() if isinstance(toolset, FunctionToolset) else ():
            toolbox.twin(name, tool.tool_def.parameters_json_schema, tool.function)

    for toolset in (*agent.toolsets, *run_options.get("toolsets", ())):
        toolset.apply(register)
    options = {**run_options, "model": model, "capabilities": [*run_options.get("capabilities", ()), _Gate(toolbox)]}

    async def run(prompt: str) -> object:
        return (await agent.run(prompt, **options)).output

    return run
