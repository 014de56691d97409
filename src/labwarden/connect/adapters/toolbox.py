"""The gated twins of a framework's tools. The framework validates and runs; the gate judges the validated values."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping

from labwarden.define.definitions import source_version
from labwarden.define.foreign import SchemaSignature, jsonable, path_name
from labwarden.define.tools import Tool, ToolOptions
from labwarden.errors import BadInput, Refused, ToolFailed, suggest
from labwarden.runtime.calls import context
from labwarden.runtime.calls.context import carried
from labwarden.runtime.replay.call import ToolCall, current_scope
from labwarden.trust.actions import Effect, Schema
from labwarden.values.canonical import Row, digest

#: An effect, the options of `@lw.tool`, or None for a tool that is only agent code, such as a hand-off.
ToolSpec = Effect | ToolOptions | None
#: Runs the framework's tool. It is given the arguments if a person or a fork changed them, and else None.
Run = Callable[[Row | None], Awaitable[object]]


async def _run_carried(**arguments: object) -> object:
    call = context.current_context().call
    return await carried()(None if call.inputs_hash == call.asked else arguments)


def is_for_the_model(error: Exception) -> bool:
    """Our own verdicts go back to the model as the tool's result. A tool's exception is raised, as it was before."""
    ours = ("NotDone", "CheckFailed", "Timeout", "GivenUp", "SourceRefused")
    return isinstance(error, Refused) or (isinstance(error, ToolFailed) and error.kind in ours)


class Toolbox:
    def __init__(self, specs: Mapping[str, ToolSpec]) -> None:
        self._specs = specs
        self._tools: dict[str, Tool[object]] = {}
        self._met: set[str] = set()

    def twin(self, name: str, schema: Schema, function: Callable[..., object] | None) -> Tool[object] | None:
        self._met.add(name)
        if (spec := self._specs.get(name, {})) is None:
            return None
        known = self._tools.get(name)
        if known is None or known.schema != schema:
            version = source_version(function) if function else known.version if known else digest(schema)[7:19]
            given: ToolOptions = {"effect": spec} if isinstance(spec, str) else spec
            for option in given.keys() & {"executor", "name"}:
                raise BadInput(f"The adopted tool {name} takes no {option}=. For that, write it with @lw.tool.")
            options: ToolOptions = {"name": path_name(name), "version": version, **given}
            known = self._tools[name] = Tool(_run_carried, SchemaSignature(name, schema), **options)
        return known

    def check_names(self) -> None:
        for name in self._specs.keys() - self._met:
            raise BadInput(f"The agent has no tool {name!r}. {suggest(name, self._met)}")

    def version(self) -> str:
        return digest(sorted([name, tool.version] for name, tool in self._tools.items()))[7:19]

    @staticmethod
    async def call(tool: Tool[object], arguments: Mapping[str, object], run: Run) -> object:
        call = ToolCall(current_scope(f"The tool {tool.name}"), tool, (), jsonable(arguments))
        call.carried = run
        return await call.wait()
