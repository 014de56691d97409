"""`lw.adopt`: an agent from pydantic-ai or LangGraph as one of ours, with its tool and model calls gated."""

from __future__ import annotations

import sys
import types
from collections.abc import Mapping
from typing import Any

from labwarden.connect import need_extra
from labwarden.connect.adapters.toolbox import Toolbox, ToolSpec
from labwarden.define.agents import Agent
from labwarden.errors import BadInput
from labwarden.runtime.models.call import ModelOptions
from labwarden.values.canonical import Json


async def _shape(prompt):  # type: ignore[no-untyped-def]
    """The signature of every adopted agent."""


def adopt(
    existing: object,
    *,
    name: str | None = None,
    role: str | None = None,
    tools: Mapping[str, ToolSpec] | None = None,
    model: ModelOptions | None = None,
    run_options: Mapping[str, object] | None = None,
) -> Agent[..., Any]:
    """`tools` gives each tool's effect or options, and `model` the options of `lw.model`.

    `run_options` go to the framework's own `run` or `ainvoke`, such as `deps` or `config`.
    """
    home, toolbox = sys._getframe(1).f_globals, Toolbox(tools or {})
    packages = {kind.__module__.partition(".")[0] for kind in type(existing).__mro__}
    if "pydantic_ai" in packages and hasattr(existing, "toolsets"):
        from labwarden.connect.adapters.pydantic_agents import runner

        run = runner(existing, toolbox, model or {}, run_options or {})
    elif "langchain_core" in packages:
        need_extra("langchain", "Adopting a graph", "greenlet")
        from labwarden.connect.adapters.langchain_agents import runner as graph_runner

        run = graph_runner(existing, toolbox, model or {}, run_options or {}, home)
    else:
        raise BadInput(
            f"lw.adopt takes a pydantic-ai agent or a compiled LangGraph graph, not a {type(existing).__name__}. "
            "For any other framework, wrap its tools with lab.guard."
        )
    toolbox.check_names()

    async def adopted(prompt: Json) -> object:
        return await run(prompt)

    # A run finds its agent again through the function's module, which must be the user's and not this one.
    shape = types.FunctionType(_shape.__code__, home)
    shape.__annotations__ = {"prompt": str if "pydantic_ai" in packages else str | dict[str, Any]}
    adopted.__wrapped__ = shape  # type: ignore[attr-defined]
    adopted.__module__, adopted.__doc__ = home.get("__name__", ""), getattr(existing, "description", None)
    return Agent(adopted, role, name or getattr(existing, "name", None) or "assistant", toolbox.version())
