"""OpenAI-style messages, and the tau-bench and Who&When logs that are built on them."""

from __future__ import annotations

import re

from labwarden.traces.files import TraceFile, as_arguments, as_text, json_or_text
from labwarden.traces.model import Kind, Step, Trace
from labwarden.traces.outcomes import parse_outcome
from labwarden.traces.wording import error_in_result, error_in_text, message_type
from labwarden.values.canonical import Json, Row

_ROLE_WITH_NOTE = re.compile(r"(.+?)\s*\((.*)\)")
_CODE_RUNNER = re.compile(r"computer.?terminal", re.IGNORECASE)  # AutoGen's executor, which is no model


def read_chat(record: Row, file: TraceFile, line: int | None) -> Trace:
    name = next((record[key] for key in ("run", "id") if record.get(key) is not None), "")
    trace = _conversation(record["messages"])
    trace.name, trace.task = as_text(name), as_text(record.get("task")) or None
    trace.outcome = parse_outcome(record.get("outcome"), file, line)
    return trace


def read_tau_bench(record: Row, file: TraceFile, line: int | None) -> Trace:
    trace = _conversation(record["traj"])
    trace.task = as_text(record["task_id"])
    trace.name = f"task-{trace.task}-trial-{record.get('trial', 0)}"
    if record.get("reward") is not None:
        trace.outcome = "pass" if float(record["reward"]) >= 1 - 1e-6 else "fail"
    return trace


def read_who_and_when(record: Row, file: TraceFile, line: int | None) -> Trace:
    steps = []
    for index, message in enumerate(record["history"]):
        agent, note = split_role(message.get("name") or message["role"])
        text = as_text(message.get("content"))
        kind: Kind = "message"
        if agent == "human":
            kind, action = "prompt", "instruction"
        elif _CODE_RUNNER.fullmatch(agent):
            kind, action = "observation", "report"
        elif note:
            action = "plan" if note == "thought" else "instruction" if note.startswith("->") else "report"
        else:
            action = message_type(text)
        steps.append(Step(index, agent, action, kind, text, error=error_in_text(text)))
    outcome = parse_outcome(record.get("is_correct", record.get("is_corrected")), file, line)
    task = as_text(record.get("question_ID")) or None
    return Trace("", steps, outcome, task, question=as_text(record.get("question")))


def split_role(role: str) -> tuple[str, str]:
    """`Orchestrator (thought)` is the agent Orchestrator, with a note."""
    match = _ROLE_WITH_NOTE.fullmatch(role.strip())
    return (match[1], match[2]) if match else (role.strip(), "")


def text_of(content: Json) -> str:
    if isinstance(content, list):
        texts = (part.get("text", part.get("refusal")) if isinstance(part, dict) else part for part in content)
        return "\n".join(as_text(text) for text in texts if text)
    return as_text(content)


def _conversation(messages: Json) -> Trace:
    steps: list[Step] = []
    unanswered: list[tuple[Json, Step]] = []
    question = None
    for index, message in enumerate(json_or_text(messages)):
        role, text = message["role"], text_of(message.get("content") or message.get("refusal"))
        agent = as_text(message.get("name") or role)
        parts = message["content"] if isinstance(message.get("content"), list) else []
        parts = [part for part in parts if isinstance(part, dict)]
        answers = [part for part in parts if part.get("type") == "tool_result"]
        if role in ("tool", "function") or answers:
            for answer in answers or [message]:
                steps.append(_observation(index, answer, unanswered))
        elif calls := _calls(message, parts):
            for call in calls:
                function = call.get("function") or call.get("custom") or call
                args = as_arguments(function.get("arguments", function.get("input")))
                steps.append(Step(index, agent, as_text(function["name"]), "call", text, args))
                unanswered.append((call.get("id"), steps[-1]))
        elif role in ("system", "developer") or (role == "user" and question is None):
            question = text if role == "user" else question
            steps.append(Step(index, agent, "instruction", "prompt", text))
        else:
            steps.append(Step(index, agent, message_type(text), "message", text))
    return Trace("", steps, question=question or "")


def _calls(message: Row, parts: list[Row]) -> list[Row]:
    legacy = [message["function_call"]] if message.get("function_call") else []
    inline = [part for part in parts if part.get("type") in ("tool_use", "tool_call")]
    return [*(message.get("tool_calls") or legacy), *inline]


def _observation(index: int, answer: Row, unanswered: list[tuple[Json, Step]]) -> Step:
    """A tool's answer is a step of its own, and also the result of the call that it answers."""
    text = text_of(answer.get("content"))
    result = json_or_text(text)
    error = error_in_result(result) or ("error" if answer.get("is_error") else None)
    wanted, tool = answer.get("tool_call_id", answer.get("tool_use_id")), answer.get("name")
    for position, (identifier, call) in enumerate(unanswered):
        if identifier == wanted or (wanted is None and tool in (None, call.action)):
            call.result, call.error, tool = result, error, call.action
            del unanswered[position]
            break
    return Step(index, "tool", as_text(tool or "report"), "observation", text, error=error)
