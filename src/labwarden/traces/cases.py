"""Splits a run into one case per call of a sub-agent, so that one campaign run can be diagnosed."""

from __future__ import annotations

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable

from labwarden.errors import BadInput, suggest
from labwarden.ledger.outcomes import NOT_PERMITTED
from labwarden.traces.model import Outcome, Reading, Step, Trace

_MANY_CALLS = 6
_NO_FAULT = {f"Refused: {code}" for code in (*NOT_PERMITTED, "budget", "window", "canary", "stopped")}


def split_by(traces: Iterable[Trace], agent: str) -> Reading:
    """Each case is named `RUN/PATH`, keeps its steps' indexes, and has the run's task."""
    reading = Reading()
    scopes: set[str] = set()
    without = unfinished = 0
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
            outcome = outcome_of_steps(steps, [step.error for step in steps if step.path == path])
            case = Trace(f"{trace.name}/{path}", steps, outcome, trace.task, trace.source, stopped=outcome is None)
            case.id = trace.id and f"{trace.id}/{path}"
            if path in trace.unfinished:
                unfinished += 1
            else:
                reading.traces.append(case)
    if not scopes:
        raise BadInput("Comparing an agent's calls (--by) needs sub-agents in the traces: spans, or steps with a path.")
    if unfinished and not reading.traces:
        raise BadInput(f"No call of {agent} has ended yet. Resume the run, then look again.")
    if not reading.traces:
        raise BadInput(f"No run calls a sub-agent named {agent!r}. {suggest(agent, scopes)}")
    if without:
        reading.notes.append(f"{without} runs never call {agent} and are left out.")
    if unfinished:
        reading.notes.append(f"{unfinished} calls of {agent} have not ended and are left out.")
    return reading


def outcome_of_steps(steps: Iterable[Step], raised: Iterable[str | None] = ()) -> Outcome | None:
    """It failed if the last attempt of some tool or sub-agent did. An error that a retry cured is no failure.

    Work that was only kept from going on has no outcome. A call that broke a limit is its agent's fault.
    """
    last_attempt = {(step.agent, step.action): step.error for step in steps}
    errors = set(filter(None, [*raised, *last_attempt.values()]))
    return "fail" if errors - _NO_FAULT else None if errors else "pass"


def worth_splitting(traces: Iterable[Trace]) -> str | None:
    """The outermost sub-agent that some run called many times, and that failed in some of those calls."""
    for trace in traces:
        calls = Counter(step.agent for step in trace.steps if step.kind == "agent" and step.path)
        for agent in (agent for agent, number in calls.items() if number >= _MANY_CALLS):
            with contextlib.suppress(BadInput):
                if {case.outcome for case in split_by([trace], agent).traces} >= {"pass", "fail"}:
                    return agent
    return None
