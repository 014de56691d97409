"""Between the conversation that an agent holds and the one that a pydantic-ai model is sent.

The agent's has no reasoning, our tool names and ids, and a typed answer as text. None of what differs is hashed, so
pydantic-ai may choose anew for each request, and a run still replays.
"""

from __future__ import annotations

import contextlib
import json
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from pydantic_ai import messages as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from labwarden.runtime.models.call import ModelCall, Reply
from labwarden.runtime.models.messages import reply_of
from labwarden.runtime.models.state import PATH
from labwarden.trust.actions import Schema

_Part = TypeVar("_Part", bound=ai.ToolCallPart | ai.ToolReturnPart | ai.RetryPromptPart)
_OWN_SERVERS = ("openai", "ollama", "vllm")


def _fitted(name: str) -> str:
    """MCP allows dots and 128 characters. Providers do not, and Gemini wants no digit first."""
    fitted = re.sub(r"[^\w-]|^(?=[\d-])", "_", name, flags=re.ASCII)
    return name if fitted == name and len(name) <= 64 else f"{fitted[:55]}_{zlib.crc32(name.encode()):08x}"


def _renamed(part: _Part, **more: Any) -> _Part:
    return replace(part, tool_name=_fitted(part.tool_name or ""), **more)


def _has_open_object(schema: object) -> bool:
    if isinstance(schema, dict) and schema.get("additionalProperties", False) is not False:
        return True
    parts = schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ()
    return any(map(_has_open_object, parts))


class Wire:
    def __init__(self, call: ModelCall, model: Model, parameters: ModelRequestParameters, is_chat: bool) -> None:
        self._call, self._answer_tool = call, ""
        self._names = {_fitted(tool.name): tool.name for tool in parameters.function_tools}
        self.parameters = replace(
            parameters, function_tools=[replace(tool, name=_fitted(tool.name)) for tool in parameters.function_tools]
        )
        if "instructions" in call.changes:
            self.parameters.instruction_parts = [ai.InstructionPart(call.changes["instructions"])]
        if (output := parameters.output_object) is None:
            return
        if is_chat and not getattr(model, "custom_output_text", None):  # a scripted model that gives only text
            self._offer_output_modes(model, output.json_schema)
        # pydantic-ai would hold Claude to a schema in which a `dict` can only be empty. A tool's schema stays open.
        is_claude = "claude" in model.model_name.lower()
        if self.parameters.output_mode == "auto" and is_claude and _has_open_object(output.json_schema):
            self.parameters = replace(self.parameters, output_mode="tool", allow_text_output=True)

    def _offer_output_modes(self, model: Model, schema: Schema) -> None:
        """The model's profile picks a tool, a schema or a prompt, as it does for `pydantic_ai.Agent`."""
        # It cannot know a small model on one's own server, which may call no tool but can be held to a schema.
        if not self._names and model.system in _OWN_SERVERS and model.profile.get("supports_json_schema_output"):
            self.parameters = replace(self.parameters, output_mode="native")
            return
        self._answer_tool, purpose = "final_result", "Give your final answer with this tool."
        while self._answer_tool in self._names:
            self._answer_tool += "_"
        tool = ToolDefinition(name=self._answer_tool, parameters_json_schema=schema, description=purpose, kind="output")
        self.parameters = replace(self.parameters, output_mode="auto", output_tools=[tool])

    def history(self, messages: list[ai.ModelMessage]) -> list[ai.ModelMessage]:
        is_as_held = not (self._call.state.known or self._call.changes or self._names)
        return messages if is_as_held else list(self._history(messages))

    def _history(self, messages: Sequence[ai.ModelMessage]) -> Iterator[ai.ModelMessage]:
        state = self._call.state
        receipts: list[ai.ModelRequestPart] = []
        for message in messages:
            if isinstance(message, ai.ModelRequest):
                parts = [*receipts, *(sent for part in message.parts if (sent := self._request_part(part)))]
                overruled = "instructions" in self._call.changes
                yield replace(message, parts=parts, instructions=None if overruled else message.instructions)
                receipts = []
            elif whole := state.recall((message.metadata or {}).get(PATH), reply_of(message).recorded()):
                (response,) = ai.ModelMessagesTypeAdapter.validate_python([whole])
                assert isinstance(response, ai.ModelResponse)
                held = {_fitted(call.tool_name) for call in message.tool_calls}
                asked = [call for call in response.tool_calls if call.tool_name in held]
                ours, theirs = ([call.tool_call_id for call in calls] for calls in (message.tool_calls, asked))
                for call, chosen in zip(asked, state.choose_ids(ours, theirs), strict=True):
                    call.tool_call_id = chosen
                # A typed answer that came as a tool call needs a result like any other.
                answers = (call for call in response.tool_calls if call.tool_name not in held)
                receipts = [ai.ToolReturnPart(call.tool_name, "Received.", call.tool_call_id) for call in answers]
                yield response
            else:
                said = (_renamed(p) if isinstance(p, ai.ToolCallPart) else p for p in message.parts)
                yield replace(message, parts=list(said))

    def _request_part(self, part: ai.ModelRequestPart) -> ai.ModelRequestPart | None:
        if isinstance(part, ai.ToolReturnPart | ai.RetryPromptPart) and part.tool_name:
            return _renamed(part, tool_call_id=self._call.state.id_as_sent(part.tool_call_id))
        if isinstance(part, ai.UserPromptPart):
            return replace(part, content=self._call.reworded(part.content))
        return None if isinstance(part, ai.SystemPromptPart) and "instructions" in self._call.changes else part

    def reply(self, response: ai.ModelResponse) -> Reply:
        reply, used = reply_of(response), response.usage
        answers = [call["args"] for call in reply.tool_calls if call["name"] == self._answer_tool]
        if answers and self._answer_tool:
            reply.text = answers[0] if isinstance(answers[0], str) else json.dumps(answers[0], ensure_ascii=False)
            reply.tool_calls = [call for call in reply.tool_calls if call["name"] != self._answer_tool]
        for call in reply.tool_calls:
            call["name"] = self._names.get(call["name"], call["name"])
        reply.provider, reply.refusal = response.provider_name, (response.provider_details or {}).get("refusal")
        if response.finish_reason not in (None, "stop", "tool_call") or response.state != "complete":
            reply.cut_off = response.finish_reason or "error"
        if used.total_tokens:
            reply.usage = {"input": used.input_tokens, "output": used.output_tokens}
        with contextlib.suppress(LookupError, ValueError):
            if used.cost is not None or (used.total_tokens and not self._call.tariff.is_free):
                reply.usd = float(response.cost().total_price if used.cost is None else used.cost)
        if not all(isinstance(p, ai.TextPart) and not (p.id or p.provider_details) for p in response.parts):
            (reply.whole,) = ai.ModelMessagesTypeAdapter.dump_python([response], mode="json", exclude_none=True)
        return reply
