"""A LangChain chat model's request as a model effect, recorded in the same form as `lw.model` uses."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.exceptions import ModelError, ModelRateLimitError, ModelRefusalError
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from labwarden.connect.web import seconds_to_wait
from labwarden.errors import BadInput
from labwarden.ledger.records import Fields
from labwarden.runtime.foreign import jsonable
from labwarden.runtime.lasting_loop import on_lasting_loop
from labwarden.runtime.models.call import (
    CORRECTIONS,
    RETRIES,
    TIMEOUT,
    ModelCall,
    ModelOptions,
    ModelTool,
    Rejected,
    Reply,
    Timeout,
    Unavailable,
    error_for_status,
    read_tool_arguments,
    transcribe,
)
from labwarden.runtime.models.prices import Tariff, Usage, check_price
from labwarden.runtime.models.schema import for_model, insist_on_units
from labwarden.runtime.scope import current_scope

_CUT_OFF = {"length": "length", "max_tokens": "length", "content_filter": "content_filter"}
_NOT_SETTINGS = ("tools", "response_format", "timeout", "extra_headers", "ls_structured_output_format")


def describe_message(message: BaseMessage) -> Iterator[Fields]:
    if isinstance(message, AIMessage):
        said = _reply_of(message).recorded()
        said = said if isinstance(said, dict) else {"text": said}
        yield {"role": "assistant", "content": said.pop("text", ""), **said}
    elif isinstance(message, ToolMessage):
        outcome = {"outcome": "failed"} if message.status == "error" else {}
        yield {"role": "tool", "name": message.name, "content": _without_ids(message.content), **outcome}
    else:
        yield {"role": "user" if message.type == "human" else message.type, "content": _without_ids(message.content)}


def _without_ids(content: Any) -> Any:
    if isinstance(content, str):
        return content
    return [{k: v for k, v in block.items() if k != "id"} if isinstance(block, dict) else block for block in content]


def _reply_of(message: AIMessage) -> Reply:
    """Reasoning blocks are not text, so they are left out."""
    asked: list[Any] = [*message.tool_calls, *message.invalid_tool_calls]
    reply = Reply(str(message.text), [{"name": c["name"] or "", "args": read_tool_arguments(c["args"])} for c in asked])
    if used := message.usage_metadata:
        cached = used.get("input_token_details", {})
        counts = (cached.get("cache_read", 0), cached.get("cache_creation", 0))
        reply.usage = Usage(used["input_tokens"], used["output_tokens"], *counts)
    return reply


def _message_of(reply: Reply, is_parsed: bool) -> AIMessage:
    used = reply.usage or Usage(0, 0)
    counts = {"input_tokens": used.input_tokens, "output_tokens": used.output_tokens}
    parsed = read_tool_arguments(reply.text) if is_parsed and reply.text else None
    return AIMessage(
        reply.text,
        tool_calls=[call for call in reply.tool_calls if isinstance(call["args"], dict)],
        invalid_tool_calls=[call for call in reply.tool_calls if not isinstance(call["args"], dict)],
        response_metadata={"finish_reason": reply.cut_off or ("tool_calls" if reply.tool_calls else "stop")},
        usage_metadata={**counts, "total_tokens": sum(counts.values())},
        additional_kwargs={"parsed": parsed} if isinstance(parsed, dict) else {},
    )


def _describe_tool(tool: Any) -> Fields:
    described = tool.get("function", tool) if isinstance(tool, dict) else {}
    schema = described.get("parameters", described.get("input_schema"))
    if schema is None:
        raise BadInput(
            f"The model is offered {json.dumps(jsonable(tool))[:80]}, which would act where the gate cannot see. "
            "Give it a function as a tool instead."
        )
    return {"name": described["name"], "description": described.get("description"), "parameters": schema}


def _as_schema(response_format: Any) -> Any:
    if not isinstance(response_format, type):
        return response_format
    schema = response_format.model_json_schema()  # type: ignore[attr-defined]
    return {"type": "json_schema", "json_schema": {"name": response_format.__name__, "schema": schema}}


def _translated(error: Exception, model: str) -> Exception:
    """Integrations that have not taken up LangChain's own errors raise those of their provider's client."""
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    if "Timeout" in kinds:
        return Timeout(f"{model} did not answer in time")
    if getattr(error, "code", None) == "insufficient_quota":
        return Rejected(f"{model} says that the account's quota is used up: {error}")
    if isinstance(status := getattr(error, "status_code", None), int):
        after = getattr(getattr(error, "response", None), "headers", {}).get("retry-after")
        return error_for_status(status, f"{model} answered {status}: {error}", seconds_to_wait(after))
    if "Connect" in kinds:
        return Unavailable(f"{model} cannot be reached. Check that the server is up. ({error})")
    if isinstance(error, ModelRateLimitError):
        return error_for_status(429, f"{model} says: {error}")
    if isinstance(error, ModelError) and not isinstance(error, ModelRefusalError):  # a refusal is paid for
        return (Unavailable if error.is_retryable else Rejected)(f"{model} says: {error}")
    return error


class Models:
    def __init__(self, options: ModelOptions) -> None:
        for option in options.keys() - {"name", "price", "retry", "timeout", "corrections"}:
            raise BadInput(f"A graph's model takes no {option}=. Set that on the LangChain model itself.")
        name, retry, timeout = (
            options.get("name", "model"),
            options.get("retry", RETRIES),
            options.get("timeout", TIMEOUT),
        )
        self._corrections, price = options.get("corrections", CORRECTIONS), check_price(options.get("price"))
        self._tool = functools.cache(lambda version: ModelTool(name, version, retry, timeout))
        self._tariff = functools.cache(lambda model, by, url, own: Tariff(model, by, url, price if own else None))

    async def generate(
        self, model: Any, messages: list[BaseMessage], stop: Any, kwargs: Mapping[str, Any]
    ) -> ChatResult:
        scope, about = current_scope("A chat model"), model._get_ls_params(stop=stop, **kwargs)
        provider, name = about.get("ls_provider", ""), about.get("ls_model_name") or model._llm_type
        url = getattr(model, "openai_api_base", None) or getattr(model, "base_url", None)
        tool = self._tool(f"{provider}:{name}")
        options = {**kwargs, **({"response_format": _as_schema(f)} if (f := kwargs.get("response_format")) else {})}
        tools = [_describe_tool(offered) for offered in options.get("tools") or ()]
        output = (options.get("response_format") or {}).get("json_schema", {}).get("schema")
        options |= {key: for_model(options[key]) for key in ("tools", "response_format") if options.get(key)}
        settings = {
            key[3:]: about[key] for key in ("ls_temperature", "ls_max_tokens", "ls_stop") if about.get(key) is not None
        }
        settings |= {key: value for key, value in options.items() if key not in _NOT_SETTINGS}
        described = jsonable({"tools": for_model(tools), "output": for_model(output), "settings": settings})

        def tariff(other: str | None) -> Tariff:
            return self._tariff((other or name).removeprefix(f"{provider}:"), provider, url, other is None)

        async def ask(feedback: list[str]) -> Reply:
            history = [*messages, *map(HumanMessage, feedback)]

            async def send(changes: Mapping[str, Any]) -> Reply:
                chosen, sent = model, history
                if "model" in changes:
                    field = "model_name" if "model_name" in type(model).model_fields else "model"
                    chosen = model.model_copy(update={field: changes["model"].removeprefix(f"{provider}:")})
                if "instructions" in changes:
                    sent = [SystemMessage(changes["instructions"]), *(m for m in history if m.type != "system")]
                request = chosen._agenerate_with_cache(sent, stop, **options | changes.get("settings", {}))
                try:
                    result = await on_lasting_loop(request)
                except Exception as error:
                    raise _translated(error, name) from None
                message = result.generations[0].message
                reply, about = _reply_of(message), message.response_metadata
                reply.cut_off = _CUT_OFF.get(str(about.get("finish_reason") or about.get("stop_reason")).lower())
                return reply

            transcript = transcribe(
                scope.session, history, describe_message, lambda m: [m.content, vars(m).get("tool_calls")]
            )
            prompt = "\n".join(str(message.text) for message in messages if message.type == "system")
            return await ModelCall(scope, tool, transcript, described, send, tariff, prompt).reply()

        schemas = {offered["name"]: offered["parameters"] for offered in tools}
        reply = await insist_on_units(ask, schemas, [output] if output else [], self._corrections, tool.name)
        return ChatResult(generations=[ChatGeneration(message=_message_of(reply, output is not None))])
