"""A LangChain chat model's request as a model effect, recorded in the same form as `lw.model` uses."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.exceptions import ModelError, ModelRateLimitError, ModelRefusalError
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from labwarden.connect.web import seconds_to_wait
from labwarden.define.foreign import jsonable
from labwarden.errors import BadInput
from labwarden.execute.lasting_loop import on_lasting_loop
from labwarden.runtime.models.call import (
    CORRECTIONS,
    RETRIES,
    TIMEOUT,
    ModelCall,
    ModelOptions,
    ModelTool,
    Reply,
    read_tool_arguments,
    transcribe,
)
from labwarden.runtime.models.failures import Declined, Rejected, Timeout, Unavailable, error_for_status, unfinished
from labwarden.runtime.models.prices import Tariff, check_price
from labwarden.runtime.models.schema import for_model, insist_on_units
from labwarden.runtime.models.state import PATH
from labwarden.runtime.replay.call import current_scope
from labwarden.values.canonical import Json, Row

# LangChain passes on each provider's own word for why a reply ended, and for what its tokens were.
_CUT_OFF = {
    "length": "length max_tokens max_output_tokens model_context_window_exceeded",
    "content_filter": "content_filter refusal safety recitation blocklist prohibited_content spii image_safety",
    "error": "error failed incomplete other insufficient_system_resource malformed_function_call unexpected_tool_call",
}
_PRICED = {
    "cache_read_tokens": ("input", "cache_read"),
    "cache_write_tokens": ("input", ("cache_creation", "ephemeral_5m_input_tokens", "ephemeral_1h_input_tokens")),
    "cache_write_1h_tokens": ("input", "ephemeral_1h_input_tokens"),
    "input_audio_tokens": ("input", "audio"),
    "output_audio_tokens": ("output", "audio"),
    "output_image_tokens": ("output", "image"),
}
_NOT_SETTINGS = ("tools", "response_format", "timeout", "extra_headers", "ls_structured_output_format")


def describe_message(message: BaseMessage) -> Iterator[Row]:
    if isinstance(message, AIMessage):
        yield _reply_of(message).as_message()
    elif isinstance(message, ToolMessage):
        outcome = {"outcome": "failed"} if message.status == "error" else {}
        yield {"role": "tool", "name": message.name, "content": _without_ids(message.content), **outcome}
    else:
        yield {"role": "user" if message.type == "human" else message.type, "content": _without_ids(message.content)}


def _without_ids(content: str | Sequence[object]) -> object:
    if isinstance(content, str):
        return content
    return [{k: v for k, v in block.items() if k != "id"} if isinstance(block, dict) else block for block in content]


def _calls(message: AIMessage) -> list[Any]:
    return [*message.tool_calls, *message.invalid_tool_calls]


def _reply_of(message: AIMessage) -> Reply:
    """Reasoning blocks are not text, so they are left out."""
    calls = [{"name": call["name"] or "", "args": read_tool_arguments(call["args"])} for call in _calls(message)]
    return Reply(str(message.text), calls)


def _live_reply(message: AIMessage, tariff: Tariff) -> Reply:
    reply, about = _reply_of(message), message.response_metadata
    blocks = [block for block in message.content if isinstance(block, dict)]
    reply.refusal = next(filter(None, (one.get("refusal") for one in (message.additional_kwargs, *blocks))), None)
    ends = [about.get(key) for key in ("finish_reason", "stop_reason", "done_reason", "status")]
    ends += [(about.get("incomplete_details") or {}).get("reason"), reply.refusal and "refusal"]
    ends += ["refusal"] * bool((about.get("prompt_feedback") or {}).get("block_reason"))
    said = {str(end).lower() for end in ends}
    reply.cut_off = next((finish for finish, words in _CUT_OFF.items() if said & set(words.split())), None)
    reply.provider = tariff.provider
    used: Json = message.usage_metadata
    if used:
        reply.usage = {"input": used["input_tokens"], "output": used["output_tokens"]}
        counts = {
            name: sum(count or 0 for key, count in used.get(f"{side}_token_details", {}).items() if key.endswith(kinds))
            for name, (side, kinds) in _PRICED.items()
        }
        raw = {**about, **(about.get("token_usage") or about.get("usage") or {})}
        counts |= {f"{side}_tokens": count for side, count in reply.usage.items()}
        reply.usd = raw["cost"] if isinstance(raw.get("cost"), int | float) else tariff.listed(raw, **counts)
    if message.content != reply.recorded() or any(message.additional_kwargs.values()):
        reply.whole = jsonable(message.model_dump())
    return reply


def _as_sent(call: ModelCall, messages: list[BaseMessage]) -> Iterator[BaseMessage]:
    """With each reply as the model gave it, and with what a fork has changed."""
    if "instructions" in call.changes:
        messages = [SystemMessage(call.changes["instructions"]), *(one for one in messages if one.type != "system")]
    for message in messages:
        if isinstance(message, ToolMessage):
            message = message.model_copy(update={"tool_call_id": call.state.id_as_sent(message.tool_call_id)})
        elif isinstance(message, HumanMessage):
            message = message.model_copy(update={"content": call.reworded(message.content)})
        elif isinstance(message, AIMessage) and (
            whole := call.state.recall(message.response_metadata.get(PATH), _reply_of(message).recorded())
        ):
            held, message = message, AIMessage(**whole | {"name": message.name})
            ours, theirs = ([asked["id"] or "" for asked in _calls(one)] for one in (held, message))
            for asked, chosen in zip(_calls(message), call.state.choose_ids(ours, theirs), strict=True):
                asked["id"] = chosen
        yield message


def _message_of(reply: Reply, is_parsed: bool) -> AIMessage:
    counts: Json = {f"{side}_tokens": (reply.usage or {}).get(side, 0) for side in ("input", "output")}
    finish = reply.cut_off or ("tool_calls" if reply.tool_calls else "stop")
    parsed = read_tool_arguments(reply.text) if is_parsed and reply.text else None
    return AIMessage(
        reply.text,
        tool_calls=[call for call in reply.tool_calls if isinstance(call["args"], dict)],
        invalid_tool_calls=[call for call in reply.tool_calls if not isinstance(call["args"], dict)],
        response_metadata={"finish_reason": finish, PATH: reply.path},
        usage_metadata=counts | {"total_tokens": sum(counts.values())},
        additional_kwargs={"parsed": parsed} if isinstance(parsed, dict) else {},
    )


def _describe_tool(tool: object) -> Row:
    described = tool.get("function", tool) if isinstance(tool, dict) else {}
    schema = described.get("parameters", described.get("input_schema"))
    if schema is None:
        raise BadInput(
            f"The model is offered {json.dumps(jsonable(tool))[:80]}, which would act where the gate cannot see. "
            "Give it a function as a tool instead."
        )
    return {"name": described["name"], "description": described.get("description"), "parameters": schema}


def _as_schema(response_format: Json) -> Json:
    if not isinstance(response_format, type):
        return response_format
    schema = response_format.model_json_schema()  # type: ignore[attr-defined]
    return {"type": "json_schema", "json_schema": {"name": response_format.__name__, "schema": schema}}


def _translated(error: Exception, model: str) -> Exception:
    """Integrations that have not taken up LangChain's own errors raise those of their provider's client."""
    kinds = " ".join(kind.__name__ for kind in type(error).__mro__)
    if "Timeout" in kinds:
        return Timeout(f"{model} did not answer in time")
    if "FinishReason" in kinds:  # OpenAI's client, when it parses a typed answer
        return unfinished("length" if "Length" in kinds else "content_filter", None)
    if getattr(error, "code", None) == "insufficient_quota":
        return Rejected(f"{model} says that the account's quota is used up: {error}")
    cause: Any = next((one for one in (error, error.__cause__) if hasattr(one, "response")), error)
    if isinstance(status := getattr(cause, "status_code", None) or getattr(cause, "code", None), int):
        after = getattr(getattr(cause, "response", None), "headers", {}).get("retry-after")
        return error_for_status(status, f"{model} answered {status}: {error}", seconds_to_wait(after))
    if "Connect" in kinds:
        return Unavailable(f"{model} cannot be reached. Check that the server is up. ({error})")
    if isinstance(error, ModelRateLimitError):
        return error_for_status(429, f"{model} says: {error}")
    if isinstance(error, ModelRefusalError):
        return Declined(f"{model} declined to answer: {error}")
    if isinstance(error, ModelError):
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
        self, model: Any, messages: list[BaseMessage], stop: object, kwargs: Mapping[str, Any]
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

            async def send(call: ModelCall) -> Reply:
                chosen, changes, sent = model, call.changes, list(_as_sent(call, history))
                if "model" in changes:
                    field = "model_name" if "model_name" in type(model).model_fields else "model"
                    chosen = model.model_copy(update={field: changes["model"].removeprefix(f"{provider}:")})
                request = chosen._agenerate_with_cache(sent, stop, **options | changes.get("settings", {}))
                try:
                    result = await on_lasting_loop(request)
                except Exception as error:
                    raise _translated(error, name) from None
                return _live_reply(result.generations[0].message, call.tariff)

            transcript = transcribe(
                scope.session, history, describe_message, lambda m: [m.content, vars(m).get("tool_calls")]
            )
            prompt = "\n".join(str(message.text) for message in messages if message.type == "system")
            return await ModelCall(scope, tool, transcript, described, send, tariff, prompt).reply()

        schemas = {offered["name"]: offered["parameters"] for offered in tools}
        reply = await insist_on_units(ask, schemas, [output] if output else [], self._corrections, tool.name)
        return ChatResult(generations=[ChatGeneration(message=_message_of(reply, output is not None))])
