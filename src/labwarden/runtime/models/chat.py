"""A conversation with a model, with typed answers and gated tools."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import functools
import inspect
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, overload

from pydantic import TypeAdapter, ValidationError
from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from labwarden.define.foreign import with_note
from labwarden.define.tools import Tool
from labwarden.errors import BadInput, Refused, ToolFailed, suggest
from labwarden.runtime.models.call import Transcript
from labwarden.runtime.models.messages import describe_message, response_of
from labwarden.runtime.replay.call import Scope, current_scope, edit_just_delivered
from labwarden.runtime.revisions import revision
from labwarden.values.canonical import Row
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode_loosely
from labwarden.values.units import units_required

if TYPE_CHECKING:
    from labwarden.runtime.models.model import Model

T = TypeVar("T")
Prompt = str | Sequence[ai.UserContent]
_FENCED = re.compile(r"```(?:json)?\s*(.*?)```", re.DOTALL)


class ChatOptions(TypedDict, total=False):
    instructions: str | None
    tools: Sequence[Tool[object]]
    settings: Mapping[str, object] | None
    max_steps: int


@contextlib.contextmanager
def naming_units() -> Iterator[None]:
    token = units_required.set(True)
    try:
        yield
    finally:
        units_required.reset(token)


class _Output:
    """Providers want an object, so any other type travels as `{"response": ...}`."""

    def __init__(self, kind: Any) -> None:
        self._adapter: TypeAdapter[object] = TypeAdapter(kind)
        schema = self._adapter.json_schema()
        self._is_wrapped = schema.get("type") != "object"
        if self._is_wrapped:
            shared = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {"response": schema}, "required": ["response"], **shared}
        self.definition = OutputObjectDefinition(schema, re.sub(r"\W", "_", schema.get("title", "answer")))

    def read(self, text: str) -> object:
        """Raises `ValueError`, with what to tell the model."""
        fenced = None if text.lstrip().startswith("{") else _FENCED.search(text)
        try:
            value = json.loads(fenced[1] if fenced else text)
        except (ValueError, RecursionError):
            raise ValueError("it is not valid JSON") from None
        if self._is_wrapped and isinstance(value, dict) and value.keys() == {"response"}:
            value = value["response"]
        try:
            with naming_units():
                return self._adapter.validate_json(json.dumps(value))
        except ValidationError as error:
            problems = [(".".join(map(str, one["loc"])), one["msg"]) for one in error.errors()[:5]]
            said = (f"{field or 'the value'}: {problem.removeprefix('Value error, ')}" for field, problem in problems)
            raise ValueError("; ".join(said)) from None


_output_for = functools.lru_cache(maxsize=256)(_Output)


def _as_file(item: object) -> ai.BinaryContent | None:
    """An image, a sound or a document in a tool's result: pydantic-ai's own, or a content block of MCP."""
    if isinstance(item, dict) and item.get("type") in ("image", "audio", "resource"):
        block = item.get("resource", item)
        with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError):
            data = base64.b64decode(block.get("data") or block["blob"], validate=True)
            item = ai.BinaryContent(data, media_type=block["mimeType"])
    return ai.BinaryContent.narrow_type(item) if isinstance(item, ai.BinaryContent) else None


def _told(result: object, note: str | None) -> object:
    items = result if isinstance(result, list) else [result]
    files = [_as_file(item) for item in items]
    if revision() == 1 or not any(files):
        return with_note(plain(encode_loosely(result)), note)
    return [file or plain(encode_loosely(item)) for file, item in zip(files, items, strict=True)] + [note] * bool(note)


class Chat:
    """`await chat("...")` adds a turn. Each message is hashed and stored once, however long the chat grows."""

    def __init__(
        self,
        model: Model,
        instructions: str | None,
        tools: Sequence[Tool[object]],
        settings: Mapping[str, object] | None,
        max_steps: int,
    ) -> None:
        tools = list(dict.fromkeys(tools))
        for tool in tools:
            if not isinstance(tool, Tool):
                raise BadInput(f"{getattr(tool, '__name__', tool)!r} is not a tool. Mark it with @lw.tool.")
        if len({tool.name for tool in tools}) < len(tools):
            raise BadInput("Two of the model's tools have one name. Give one another `name=`, or a server a `prefix=`.")
        self._model, self._settings, self._max_steps = model, settings or {}, max_steps
        self._instructions = instructions
        self._tools = {tool.name: tool for tool in tools}
        self._offered = [
            ToolDefinition(name=tool.name, parameters_json_schema=tool.schema, description=inspect.getdoc(tool))
            for tool in tools
        ]
        self._history: list[ai.ModelMessage] = []
        self._transcript = Transcript()
        self._turn = asyncio.Lock()

    @property
    def messages(self) -> list[Row]:
        """The conversation so far, as the ledger holds it."""
        return [plain(message) for message in self._transcript.conversation]

    def _add(self, scope: Scope, message: ai.ModelMessage) -> None:
        self._history.append(message)
        self._transcript = self._transcript.plus(scope.session, describe_message(message))

    @overload
    async def __call__(self, prompt: Prompt) -> str: ...
    @overload
    async def __call__(self, prompt: Prompt, output: type[T]) -> T: ...
    @overload
    async def __call__(self, prompt: Prompt, output: object) -> Any: ...
    async def __call__(self, prompt: Prompt, output: object = str) -> object:
        scope = current_scope(f"The model {self._model.name}")
        if not isinstance(prompt, str | list | tuple):
            raise BadInput(f"A prompt is text, or a list of texts and images, not a {type(prompt).__name__}.")
        async with self._turn:
            self._add(scope, ai.ModelRequest([ai.UserPromptPart(prompt)]))
            return await self._answer(scope, None if output is str else _output_for(output))

    async def _answer(self, scope: Scope, output: _Output | None) -> object:
        model, corrections = self._model, 0
        parameters = ModelRequestParameters(
            function_tools=self._offered,
            output_mode="prompted" if output else "text",
            output_object=output.definition if output else None,
            instruction_parts=[ai.InstructionPart(self._instructions)] if self._instructions else None,
        )
        for _ in range(self._max_steps):
            reply = await model._exchange(scope, self._history, self._transcript, self._settings, parameters, True)
            # The reply joins the history with its results, since providers reject a tool call that has none.
            results = await asyncio.gather(*map(self._call_tool, reply.tool_calls))
            self._add(scope, response_of(reply, model.name))
            if results:
                self._add(scope, ai.ModelRequest(results))
                continue
            try:
                if not reply.text.strip():
                    raise ValueError("it is empty")
                return output.read(reply.text) if output else reply.text
            except ValueError as error:  # only an older record holds a cut-off reply as a result
                problem = f"{error}{'; it was cut off at max_tokens' if reply.cut_off == 'length' else ''}"
            if (corrections := corrections + 1) > model._corrections:
                raise ToolFailed(
                    "BadOutput", f"no usable answer in {corrections} tries. The last: {problem}", model.name
                )
            feedback = f"That answer cannot be used: {problem}. Answer again."
            self._add(scope, ai.ModelRequest([ai.UserPromptPart(feedback)]))
        raise ToolFailed(
            "TooManySteps", f"it gave no answer in {self._max_steps} requests. Raise max_steps.", model.name
        )

    async def _call_tool(self, asked: Row) -> ai.ToolReturnPart:
        name, args, call_id = asked["name"], asked["args"], asked["id"]
        if name not in self._tools:
            return ai.ToolReturnPart(
                name, f"There is no such tool. {suggest(name, self._tools)}", call_id, outcome="failed"
            )
        if not isinstance(args, dict):
            return ai.ToolReturnPart(name, "The arguments must be one JSON object.", call_id, outcome="failed")
        outcome: Literal["success", "failed"]
        try:
            with naming_units():
                call = self._tools[name](**args)
            result, outcome = await call, "success"
        except (Refused, ToolFailed) as error:
            result, outcome = str(error), "failed"
        return ai.ToolReturnPart(name, _told(result, edit_just_delivered()), call_id, outcome=outcome)
