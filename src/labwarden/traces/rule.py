"""Outcomes from a CEL expression over a run."""

from __future__ import annotations

from collections.abc import Iterable

from labwarden.errors import BadInput
from labwarden.traces.model import Step, Trace
from labwarden.values.canonical import Row
from labwarden.values.cel import Condition, ConditionError

VARIABLES = ("run", "task", "outcome", "steps", "errors", "result")


def apply_rule(traces: Iterable[Trace], fail_when: str) -> None:
    """A run fails where the expression is true and passes where it is false. Anything else is an error."""
    try:
        condition = Condition(fail_when, VARIABLES)
    except ConditionError as error:
        raise BadInput(f"--fail-when {fail_when!r} is not valid: {error}.") from None
    for trace in traces:
        try:
            trace.outcome = "fail" if condition.holds(_variables(trace)) else "pass"
        except ConditionError as error:
            raise BadInput(
                f"--fail-when cannot be decided for run {trace.name!r} ({trace.source}): {error}. "
                "Guard fields that some runs lack, as in has(result.energy) && result.energy > 0."
            ) from None


def _variables(trace: Trace) -> Row:
    steps = [_step(step) for step in trace.steps]
    return {
        "run": trace.name,
        "task": trace.task or "",
        "outcome": trace.outcome or "",
        "steps": steps,
        "errors": [step["error"] for step in steps if step["error"]],
        "result": next((step["result"] for step in reversed(steps) if step["result"] != {}), {}),
    }


def _step(step: Step) -> Row:
    return {
        "index": step.index,
        "agent": step.agent,
        "action": step.action,
        "content": step.content,
        "args": dict(step.args or {}),
        "result": {} if step.result is None else step.result,
        "error": step.error or "",
    }
