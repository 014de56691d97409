"""Splits a run into one case per call of a sub-agent, so that one campaign run can be diagnosed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from labwarden.errors import BadInput, suggest
from labwarden.traces.model import Outcome, Reading, Step, Trace


def split_by(traces: Iterable[Trace], agent: str) -> Reading:
    """Each case is named `RUN/PATH`, keeps its steps' indexes, and has the run's task."""
    reading = Reading()
    scopes: set[str] = set()
    without = 0
    for trace in traces:
        cases: dict[str, list[Step]] = defaultdict(list)
        for step in trace.steps:
            segments = step.path.split("/") if step.path else []
            names = [segment.partition("#")[0] for segment in segments[: None if step.kind == "agent" else -1]]
            scopes.update(names)
            if agent in names:
                cases["/".join(segments[: names.index(agent) + 1])].append(step)
        without += not cases
        for path, steps in cases.items():
            outcome: Outcome = "fail" if _failed(path, steps) else "pass"
            reading.traces.append(Trace(f"{trace.name}/{path}", steps, outcome, trace.task, trace.source))
    if not scopes:
        raise BadInput("--by needs traces that record sub-agents: spans, or steps with a path. Leave it out.")
    if not reading.traces:
        raise BadInput(f"No run calls a sub-agent named {agent!r}. {suggest(agent, scopes)}")
    if without:
        reading.notes.append(f"{without} runs never call {agent} and are left out.")
    return reading


def _failed(path: str, steps: list[Step]) -> bool:
    """The sub-agent raised, or some tool's last attempt did. An error that a retry cured is no failure."""
    last_attempt = {(step.agent, step.action): step for step in steps}
    return any(step.error for step in (*last_attempt.values(), *(s for s in steps if s.path == path)))
