"""What a span means under the GenAI conventions and OpenInference."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Literal

from labwarden.traces.files import as_arguments, as_text, json_or_text
from labwarden.traces.formats.otlp import Span
from labwarden.values.canonical import Json, Row

Role = Literal["agent", "model", "tool", "send"]
Part = Row

_MODEL_OPERATIONS = ("chat", "inference", "text_completion", "generate_content")
_FLAT_OUTPUT = re.compile(
    r"(?:llm\.output_messages|gen_ai\.completion)\.(\d+)\.(?:message\.)?"
    r"(?:tool_calls\.(\d+)\.(?:tool_call\.)?(?:function\.)?(id|name|arguments)|content|contents\..*\.text)"
)


def role_of(span: Span) -> Role | None:
    operation = span.first("gen_ai.operation.name")
    kind = str(span.first("openinference.span.kind", "traceloop.span.kind")).upper()
    if operation == "execute_tool" or kind in ("TOOL", "RETRIEVER"):
        return "tool"
    if operation in _MODEL_OPERATIONS or kind == "LLM" or (not operation and span.first("gen_ai.request.model")):
        return "model"
    if operation == "invoke_agent" or span.first("llmmas.agent.id"):
        return "agent"
    if kind == "AGENT":
        # OpenAI Agents wraps a run in an AGENT span with no attributes of its own.
        return "agent" if len(span.attributes) > 1 or _wraps_no_agent(span) else None
    if kind == "CHAIN" and span.name == named_agent(span):
        return "agent"
    return "send" if span.first("llmmas.source_agent.id") and span.name.startswith("send") else None


def named_agent(span: Span) -> str | None:
    name = span.first("gen_ai.agent.name", "agent.name", "graph.node.id", "llmmas.agent.id")
    if name is None and "metadata" in span.attributes:
        metadata = json_or_text(span.attributes["metadata"])
        if isinstance(metadata, dict):
            outermost_node = str(metadata.get("langgraph_checkpoint_ns", "")).partition(":")[0]
            name = metadata.get("lc_agent_name") or outermost_node or metadata.get("langgraph_node")
    return as_text(name) or None


def agent_name(span: Span) -> str:
    return named_agent(span) or span.name.removeprefix("invoke_agent ").removesuffix(".run")


def tool_name(span: Span) -> str:
    name = as_text(span.first("gen_ai.tool.name", "tool.name")) or span.name.removeprefix("execute_tool ")
    return "handoff" if name.startswith("handoff to ") else name


def tool_arguments(span: Span) -> Row | None:
    if span.name.startswith("handoff to "):
        return {"to": span.name.removeprefix("handoff to ")}
    args = as_arguments(span.first("gen_ai.tool.call.arguments", "input.value"))
    if args and isinstance(args.get("kwargs"), dict) and "args" in args:  # smolagents records Python's call
        return {**{str(at): value for at, value in enumerate(args["args"] or [])}, **args["kwargs"]}
    return args


def tool_result(span: Span) -> Json:
    result = json_or_text(span.first("gen_ai.tool.call.result", "output.value"))
    if isinstance(result, dict) and result.get("type") == "tool" and isinstance(result.get("data"), dict):
        return json_or_text(result["data"].get("content"))  # LangChain's ToolMessage
    return result


def parts(span: Span, attribute: str) -> Iterator[Part]:
    messages = json_or_text(span.first(attribute))
    for message in messages if isinstance(messages, list) else []:
        if isinstance(message, dict):
            found = message.get("parts") or [{"type": "text", "content": message.get("content")}]
            yield from (part for part in found if isinstance(part, dict))


def output_of(span: Span) -> tuple[str, list[Part]]:
    """What a model or agent said, and the tool calls that it asked for."""
    output = list(parts(span, "gen_ai.output.messages"))
    texts = [as_text(part.get("content", part.get("text"))) for part in output if part.get("type") == "text"]
    calls = [part for part in output if part.get("type") == "tool_call"]
    if not output:
        flat_calls: dict[tuple[str, str], Part] = {}
        for key, value in span.attributes.items():
            if match := _FLAT_OUTPUT.fullmatch(key):
                if match[3]:
                    flat_calls.setdefault((match[1], match[2]), {})[match[3]] = value
                else:
                    texts.append(as_text(value))
        calls = list(flat_calls.values())
    if not texts and not calls:
        texts = [as_text(span.first("llmmas.llm.output.preview", "final_result", "output.value"))]
    return "\n".join(filter(None, texts)), [call for call in calls if call.get("name")]


def own_tokens(span: Span) -> int | None:
    """A total stands for its parts, and input and output for their cached and reasoning shares."""
    total = span.first("gen_ai.usage.total_tokens", "llm.token_count.total")
    counts = (
        [total]
        if total is not None
        else [
            span.first("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
            span.first("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
        ]
    )
    known = [int(count) for count in counts if count is not None]
    return sum(known) if known else None


def _wraps_no_agent(span: Span) -> bool:
    return all(role_of(child) != "agent" and _wraps_no_agent(child) for child in span.children)
