"""Logs of coding agents: SWE-agent trajectories and HyperAgent logs."""

from __future__ import annotations

import re

from labwarden.traces.files import TraceFile, as_text
from labwarden.traces.model import Step, Trace
from labwarden.traces.outcomes import parse_outcome
from labwarden.traces.wording import error_in_text, message_type
from labwarden.values.canonical import Row

HYPERAGENT_RECORD = re.compile(r"^(?:[\d\-:,. T]{19,26} - )?HyperAgent_(\S+) - [A-Z]+ - ", re.MULTILINE)
_SPEAKER = re.compile(r"([A-Z][\w-]*(?: [A-Z][\w-]*){0,2}?)(?:'s Response| Response|->([\w-]+))?:\s?")
_TOOL_CALL = re.compile(r"\b(\w+)\._run\(")
_SHELL_BLOCK = re.compile(r"```(?:bash|sh|shell)\b")


def read_swe_agent(record: Row, file: TraceFile, line: int | None) -> Trace:
    agent = next((as_text(turn["agent"]) for turn in record.get("history") or [] if turn.get("agent")), "main")
    steps = []
    for index, turn in enumerate(record["trajectory"]):
        command, output = as_text(turn["action"]).strip(), as_text(turn.get("observation"))
        thought = as_text(turn.get("thought") or turn.get("response"))
        if command:
            tool = command.split(None, 1)[0]
            steps.append(Step(index, agent, tool, "call", thought, {"command": command}, output, error_in_text(output)))
        else:
            steps.append(Step(index, agent, message_type(thought), "message", thought))
    return Trace("", steps, parse_outcome(record.get("outcome"), file, line), task=file.stem)


def read_hyperagent(record: Row, file: TraceFile, line: int | None) -> Trace:
    log = record["trajectory"]
    trace = read_hyperagent_log(log if isinstance(log, str) else "\n".join(log), file)
    problem = record.get("problem_statement") or ""
    trace.question = problem if isinstance(problem, str) else "\n".join(problem)
    trace.task = as_text(record.get("instance_id")) or trace.task
    return trace


def read_hyperagent_log(log: str, file: TraceFile) -> Trace:
    _, *pieces = HYPERAGENT_RECORD.split(log)
    steps: list[Step] = []
    unspoken = 0
    for record in pieces[1::2]:
        if speaker := _SPEAKER.match(record):
            steps.append(_hyperagent_step(len(steps), speaker, record[speaker.end() :].strip()))
        elif not record.startswith("Initialized"):
            unspoken += 1
    if unspoken:
        file.note(f"skipped {unspoken} log records that have no speaker.")
    return Trace("", steps, task=pieces[0] if pieces else None)


def _hyperagent_step(index: int, speaker: re.Match[str], text: str) -> Step:
    agent, addressee = speaker.groups()
    if agent.endswith("Interpreter"):
        return Step(index, agent, "report", "observation", text, error=error_in_text(text))
    if addressee:
        return Step(index, agent, "report", "message", text)
    if tool := _TOOL_CALL.search(text):
        return Step(index, agent, tool[1], "call", text)
    if "Subgoal:" in text:
        return Step(index, agent, "instruction", "message", text)
    if _SHELL_BLOCK.search(text):
        return Step(index, agent, "bash", "call", text)
    return Step(index, agent, message_type(text), "message", text)
