"""Runs a LangGraph graph or a LangChain runnable.

A compiled graph keeps its models and tools in closures, so the hooks are on LangChain's two base classes. They do
nothing outside an adopted agent.
"""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException

from labwarden.connect.adapters import greenlets
from labwarden.connect.adapters.langchain_models import Models, describe_message
from labwarden.connect.adapters.toolbox import Toolbox, is_for_the_model
from labwarden.define.foreign import with_note
from labwarden.define.tools import Tool
from labwarden.errors import Refused, ToolFailed
from labwarden.runtime.models.call import ModelOptions
from labwarden.runtime.models.hooks import need_hooks
from labwarden.runtime.replay.call import edit_just_delivered
from labwarden.values.canonical import Json, Row

_TOOL_HOOKS = ("_run", "_arun", "_to_args_and_kwargs", "_filter_injected_args")
_MODEL_HOOKS = ("_generate_with_cache", "_agenerate_with_cache", "_should_stream", "_get_ls_params")
_adoption: ContextVar[tuple[Toolbox, Models] | None] = ContextVar("adoption", default=None)


def _twin(toolbox: Toolbox, tool: BaseTool) -> Tool[object] | None:
    shape: Any = tool.tool_call_schema
    schema = shape if isinstance(shape, dict) else shape.model_json_schema()
    function = getattr(tool, "coroutine", None) or getattr(tool, "func", None) or type(tool)._run
    return toolbox.twin(tool.name, schema, function)


def _gated_copy(tool: BaseTool, is_async: bool, call_id: str | None, edits: list[str]) -> BaseTool:
    """A copy for one call, whose body is the effect. Validation and formatting stay LangChain's.

    What the model must be told of a person's edit is added to `edits`.
    """
    if (adoption := _adoption.get()) is None or (twin := _twin(adoption[0], tool)) is None:
        return tool
    copy, names = tool.model_copy(), twin.signature.names

    async def gated(*args: Json, **kwargs: Json) -> object:
        async def run(changed: Row | None) -> object:
            given, named = args, kwargs
            if changed is not None:
                fields = getattr(tool.get_input_schema(), "model_fields", ())
                injected = {name: kwargs[name] for name in fields if name in kwargs}
                given, named = tool._to_args_and_kwargs(injected | changed, call_id)
                named = kwargs | named
            return await (tool._arun(*given, **named) if is_async else asyncio.to_thread(tool._run, *given, **named))

        visible = tool._filter_injected_args(kwargs)
        shown = dict(zip(names, args, strict=False)) | {
            name: value for name, value in visible.items() if name in names or name != "config"
        }
        try:
            return await adoption[0].call(twin, shown, run)
        except (Refused, ToolFailed) as error:
            if call_id is not None and is_for_the_model(error):  # with no id, code called it, and must not miss this
                copy.handle_tool_error = True
                raise ToolException(str(error)) from None
            if isinstance(error, ToolFailed) and error.kind == "ToolException":
                raise ToolException(error.message) from None
            raise
        finally:
            edits.extend(filter(None, [edit_just_delivered()]))

    def waited(*args: object, **kwargs: object) -> object:
        return greenlets.wait_for(gated(*args, **kwargs), f"The tool {tool.name}")

    name, body = ("_arun", gated) if is_async else ("_run", waited)
    object.__setattr__(copy, name, functools.wraps(getattr(tool, name))(body))
    return copy


def _noted(output: object, edits: list[str]) -> object:
    """Only a tool message is for the model. Code that called the tool gets the bare value."""
    for note in edits:
        update = getattr(output, "update", None)  # of LangGraph's Command
        for message in update.get("messages", ()) if isinstance(update, dict) else [output]:
            if isinstance(message, ToolMessage):
                said = message.content
                message.content = (
                    with_note(said, note) if isinstance(said, str) else [*said, {"type": "text", "text": note}]
                )
    return output


@functools.cache
def _install_hooks() -> None:
    tool = need_hooks("langchain-core", "langchain_core.tools:BaseTool", *_TOOL_HOOKS)
    model = need_hooks("langchain-core", "langchain_core.language_models:BaseChatModel", *_MODEL_HOOKS)
    run, arun, generate, agenerate = tool.run, tool.arun, model._generate_with_cache, model._agenerate_with_cache

    def hooked_run(self: BaseTool, *args: object, **kwargs: Any) -> object:
        edits: list[str] = []
        return _noted(run(_gated_copy(self, False, kwargs.get("tool_call_id"), edits), *args, **kwargs), edits)

    async def hooked_arun(self: BaseTool, *args: object, **kwargs: Any) -> object:
        edits: list[str] = []
        return _noted(await arun(_gated_copy(self, True, kwargs.get("tool_call_id"), edits), *args, **kwargs), edits)

    async def hooked_agenerate(
        self: object, messages: list[BaseMessage], stop: object = None, run_manager: object = None, **kwargs: object
    ) -> object:
        if (adoption := _adoption.get()) is None:
            return await agenerate(self, messages, stop, run_manager, **kwargs)
        return await adoption[1].generate(self, messages, stop, kwargs)

    def hooked_generate(
        self: object, messages: list[BaseMessage], stop: object = None, run_manager: object = None, **kwargs: object
    ) -> object:
        if _adoption.get() is None:
            return generate(self, messages, stop, run_manager, **kwargs)
        return greenlets.wait_for(hooked_agenerate(self, messages, stop, **kwargs), "A chat model")

    def unless_adopted(should_stream: Callable[..., bool]) -> Callable[..., bool]:
        return lambda *args, **kwargs: _adoption.get() is None and should_stream(*args, **kwargs)

    tool.run, tool.arun = functools.wraps(run)(hooked_run), functools.wraps(arun)(hooked_arun)
    model._generate_with_cache, model._agenerate_with_cache = hooked_generate, hooked_agenerate
    model._should_stream = unless_adopted(model._should_stream)


def _tools_in(thing: object, depth: int = 0) -> Iterator[BaseTool]:
    if isinstance(thing, BaseTool):
        yield thing
    elif depth < 10:
        nodes = [getattr(node, "bound", None) for node in getattr(thing, "nodes", {}).values()]
        for part in (*nodes, *getattr(thing, "tools_by_name", {}).values(), *getattr(thing, "steps", ())):
            yield from _tools_in(part, depth + 1)


def _plain(value: object) -> object:
    """Messages carry random ids, which would differ on replay."""
    if isinstance(value, BaseMessage):
        return next(iter(describe_message(value)))
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list) else value


def runner(
    graph: Any,
    toolbox: Toolbox,
    model_options: ModelOptions,
    run_options: Mapping[str, object],
    home: Mapping[str, Any],
) -> Callable[[str], Awaitable[object]]:
    _install_hooks()
    adoption = (toolbox, Models(model_options))
    for tool in (*(value for value in home.values() if issubclass(type(value), BaseTool)), *_tools_in(graph)):
        _twin(toolbox, tool)
    takes_messages = "messages" in getattr(graph, "channels", ())

    async def invoke(prompt: object) -> object:
        _adoption.set(adoption)
        greenlets.allow_waiting()
        is_chat = takes_messages and isinstance(prompt, str)
        state = await graph.ainvoke({"messages": [("user", prompt)]} if is_chat else prompt, **run_options)
        if isinstance(state, dict) and "__interrupt__" in state:
            raise ToolFailed("Interrupt", "the graph called interrupt(). To wait for a person, use lw.ask", "the graph")
        if is_chat:
            answer = state.get("structured_response")
            return str(state["messages"][-1].text) if answer is None else answer
        return _plain(state)

    async def run(prompt: object) -> object:
        return await asyncio.ensure_future(invoke(prompt))  # its own task, so the hooks end with it

    return run
