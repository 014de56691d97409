"""Between pydantic-ai's objects and the plain messages and replies that the ledger holds."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import exceptions
from pydantic_ai import messages as ai
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage

from labwarden.define.foreign import jsonable
from labwarden.runtime.models.call import Reply, read_tool_arguments
from labwarden.runtime.models.failures import BadReply, Declined, Rejected, Timeout, Unavailable, error_for_status
from labwarden.runtime.models.schema import for_model
from labwarden.runtime.models.state import PATH
from labwarden.runtime.revisions import revision
from labwarden.values.canonical import Row

_VOLATILE = ("timestamp", "tool_call_id", "id", "part_kind", "metadata", "provider_details")
# Headers may hold keys, and none of these changes what the model is asked.
_TRANSPORT = ("timeout", "request_timeout", "max_retries", "extra_headers")


def contents_of(message: ai.ModelMessage) -> list[object]:
    return [getattr(part, "content", None) or getattr(part, "args", None) for part in message.parts]


def describe_message(message: ai.ModelMessage) -> Iterator[Row]:
    if isinstance(message, ai.ModelResponse):
        yield reply_of(message).as_message()
        return
    for part in message.parts:
        if isinstance(part, ai.SystemPromptPart):
            yield {"role": "system", "content": part.content}
        elif isinstance(part, ai.UserPromptPart):
            yield {"role": "user", **_user_content(part.content)}
        elif isinstance(part, ai.ToolReturnPart):
            outcome = {} if part.outcome == "success" else {"outcome": part.outcome}
            has_files = part.files and revision() > 1
            content = _user_content(part.content_items()) if has_files else {"content": jsonable(part.content)}
            yield {"role": "tool", "name": part.tool_name, **content, **outcome}
        else:
            fields = {name: value for name, value in vars(part).items() if name not in _VOLATILE}
            yield {"role": part.part_kind, "content": jsonable(fields)}


def _user_content(content: str | Sequence[object]) -> Row:
    if isinstance(content, str):
        return {"content": content}
    files = [_file(item) for item in content if isinstance(item, ai.BinaryContent)]
    rest = [jsonable(item) for item in content if not isinstance(item, ai.BinaryContent)]
    return {"content": rest, **({"files": files} if files else {})}


def _file(content: ai.BinaryContent) -> Row:
    return {"media_type": content.media_type, "data": content.data}


def describe_request(settings: Mapping[str, object], parameters: ModelRequestParameters) -> Row:
    tools = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters_json_schema}
        for tool in (*parameters.function_tools, *parameters.output_tools)
    ]
    return {
        "instructions": ai.InstructionPart.join(parameters.instruction_parts or []),
        "tools": tools,
        "output": parameters.output_object and parameters.output_object.json_schema,
        "settings": jsonable({name: value for name, value in settings.items() if name not in _TRANSPORT}),
    }


def shown_to_model(parameters: ModelRequestParameters) -> ModelRequestParameters:
    if not (parameters.function_tools or parameters.output_tools or parameters.output_object):
        return parameters

    def shown(tools: list[ToolDefinition]) -> list[ToolDefinition]:
        return [replace(tool, parameters_json_schema=for_model(tool.parameters_json_schema)) for tool in tools]

    output = parameters.output_object
    return replace(
        parameters,
        function_tools=shown(parameters.function_tools),
        output_tools=shown(parameters.output_tools),
        output_object=output and replace(output, json_schema=for_model(output.json_schema)),
    )


def reply_of(response: ai.ModelResponse) -> Reply:
    """What an agent and the ledger get of a response, which leaves out its thinking."""
    calls = [{"name": call.tool_name, "args": read_tool_arguments(call.args)} for call in response.tool_calls]
    return Reply(response.text or "", calls, [_file(file) for file in response.files])


def response_of(reply: Reply, model_name: str) -> ai.ModelResponse:
    parts: list[ai.ModelResponsePart] = [ai.TextPart(reply.text)] if reply.text else []
    parts += [ai.FilePart(ai.BinaryContent.narrow_type(ai.BinaryContent(**file))) for file in reply.files]
    parts += [ai.ToolCallPart(call["name"], call["args"], call["id"]) for call in reply.tool_calls]
    counts: Any = {f"{side}_tokens": count for side, count in (reply.usage or {}).items()}
    finish: Any = reply.cut_off or ("tool_call" if reply.tool_calls else "stop")
    return ai.ModelResponse(
        parts, usage=RequestUsage(**counts), model_name=model_name, finish_reason=finish, metadata={PATH: reply.path}
    )


def translated(error: Exception, where: str) -> Exception:
    """One of our kinds, which decide whether the request is sent again and what it is charged."""
    if isinstance(error, exceptions.FallbackExceptionGroup):
        return translated(error.exceptions[-1], where)
    if isinstance(error, exceptions.ModelTimeoutError | exceptions.ModelRequestTimeout):
        return Timeout(f"{where} did not answer in time")
    if isinstance(error, exceptions.ModelQuotaExceededError):
        return Rejected(f"{where} says that the account's quota is used up: {error}")
    if isinstance(error, exceptions.ContentFilterError):
        return Declined(f"{where} declined to answer: {error.message}")
    if isinstance(error, exceptions.ModelHTTPError):
        return error_for_status(
            error.status_code, f"{where} answered {error.status_code}: {error.body}", error.retry_after
        )
    if isinstance(error, exceptions.ModelConnectionError):
        return Unavailable(f"{where} cannot be reached. Check that the server is up. ({error})")
    # gRPC providers, and errors in the middle of a reply, have no HTTP status.
    if isinstance(error, exceptions.ModelRateLimitError):
        return error_for_status(429, f"{where} says: {error.message}", error.retry_after)
    if isinstance(error, exceptions.ModelUnavailableError | exceptions.ModelServerError):
        return Unavailable(f"{where} says: {error.message}")
    if isinstance(error, exceptions.UserError | exceptions.ModelRequestRejectedError):
        return Rejected(str(error))
    if isinstance(error, exceptions.UnexpectedModelBehavior | exceptions.ModelAPIError):
        # The rest of the message quotes the body, which may hold the model's reasoning.
        return BadReply(f"{where} sent no usable reply: {error.message.splitlines()[0][:200]}")
    return error
