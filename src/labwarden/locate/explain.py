"""Turns a finding into a suspect: a sentence, the steps where it holds, and who first set the value."""

from __future__ import annotations

import contextlib
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from labwarden.locate.causes import Finding, Search
from labwarden.locate.families import Condition
from labwarden.locate.results import Place, Role, Suspect
from labwarden.locate.significance import Mask
from labwarden.traces import Step, Trace
from labwarden.traces.files import as_text
from labwarden.values.units import split_quantity

MOST_PLACES = 200
_SAMPLE = 25


def failing_steps(finding: Finding, search: Search) -> dict[int, int]:
    """For each failed run with the condition, the position of the step at which it holds."""
    family, size = finding.candidate.family, finding.candidate.size
    runs, steps = family.runs[:size], family.steps[:size]
    order = np.argsort(runs)
    order = order[search.failed[runs[order]]]
    return dict(zip(runs[order].tolist(), (steps - search.columns.starts[runs])[order].tolist(), strict=True))


def suspect_of(finding: Finding, search: Search, traces: Sequence[Trace]) -> Suspect:
    family, columns = finding.candidate.family, search.columns
    condition = family.condition(finding.candidate.cut)
    where = list(failing_steps(finding, search).items())
    is_cause = finding in search.causes
    is_testable = finding.significant and (family.kind == "args" or (is_cause and family.kind == "result"))
    sample = where[: MOST_PLACES if is_cause or is_testable else 3]
    places = [Place._of(traces[run], traces[run].steps[at]) for run, at in sample]
    agent, action = columns.pairs[family.pair]
    subject = f"{agent}/{action}"
    if family.kind != "missing":
        pairs = Counter(int(columns.pair[columns.starts[run] + at]) for run, at in where[:MOST_PLACES])
        agent = columns.pairs[pairs.most_common(1)[0][0]][0]
        subject = f"{agent}/{action}" if len(pairs) == 1 else f"{action} (by several agents)"
    role: Role = "cause" if is_cause else "lead"
    if finding.follows:
        role = "symptom" if search.comes_later(finding) else "companion"
    suspect = Suspect(
        agent,
        action,
        condition,
        round(finding.score, 4),
        finding.significant,
        "",
        role,
        float(f"{max(finding.p_value, 1e-300):.2g}"),
        len(where),
        int((finding.holds & ~search.failed).sum()),
        finding.error,
        places=places,
    )
    suspect._claim = describe(subject, condition)
    _count(suspect, finding, search)
    if role == "cause" and condition and family.kind == "args":
        origins = [_origin(traces[run], at, condition.field) for run, at in where[:_SAMPLE]]
        commonest, votes = Counter(setter for setter, _ in origins).most_common(1)[0]
        if 2 * votes > len(origins):
            suspect.set_by, suspect.set_at = next(origin for origin in origins if origin[0] == commonest)
            suspect.summary += f"; first set by {suspect.set_by} ({suspect.set_at})"
    if is_testable and condition:
        passing = np.flatnonzero(~search.failed & ~finding.holds)[:MOST_PLACES].tolist()
        suspect.passing_value = _typical([traces[run] for run in passing], (agent, action), condition.field)
    return suspect


def _count(suspect: Suspect, finding: Finding, search: Search) -> None:
    """Each rate is of one population of runs, which its sentence names."""
    holds, failed, strata, among = finding.holds, search.failed, search.strata, search.could_meet(finding)

    def counts(having: Mask, of: Mask) -> dict[str, int]:
        groups = {"failures": having & failed, "failed": failed, "passes": having & ~failed, "passed": ~failed}
        return {name: int((runs & of).sum()) for name, runs in groups.items()}

    own, rates = counts(holds, among), "{failures} of {failed} failures and {passes} of {passed} passes".format
    suspect.failed, suspect.passed = own["failed"], own["passed"]
    claim = (
        f"{own['failures']} of {own['failed']} failures {suspect._claim}, and {own['passes']} of {own['passed']} passes"
    )
    suspect.summary = claim
    if not among.all():
        suspect.overall = counts(holds | ~among, np.ones_like(among))
        suspect.summary += f", in the tasks that ever have that step (in all tasks, {rates(**suspect.overall)})"
    # Totals mislead when a condition is commoner in easy tasks, so then say what those tasks predict.
    failing, meeting = (np.bincount(strata, runs)[strata] / np.bincount(strata)[strata] for runs in (failed, holds))
    expected = failing[holds].sum()
    if suspect.failures - holds.sum() * failed[among].mean() <= (suspect.failures - expected) / 2:
        suspect.within_tasks = counts(holds, (failing % 1 > 0) & (meeting % 1 > 0))
        suspect.summary += (
            f"; but these runs had easier tasks, which predict only {expected:.1f} failures among them. In tasks "
            f"whose runs differ both in this and in outcome, it is {rates(**suspect.within_tasks)}"
        )


def describe(pair: str, condition: Condition | None) -> str:
    """The middle of "54 of 60 failures ..."."""
    if condition is None:
        return f"had the step {pair}"
    if condition.field == "count":
        return f"repeated {pair} {condition.value} times or more" if condition.value else f"had no {pair} step"
    if condition.field == "order":
        return f"had {pair} before {condition.value}"
    if condition.field == "position":
        when = "in the first" if condition.op == "<" else "only in the last"
        return f"had {pair} {when} third of the run"
    if condition.field == "error":
        return f"had the error {condition.value!r} in {pair}"
    return f"had {show(condition).removeprefix('args.')} in {pair}"


def show(condition: Condition | None) -> str:
    if condition is None:
        return ""
    value = condition.value
    text = "null" if value is None else str(value).lower() if isinstance(value, bool) else value
    return f"{condition.field} {condition.op} {text} {condition.unit or ''}".rstrip()


def value_of(step: Step, field: str) -> Any:
    group, _, name = field.partition(".")
    return _lookup(step.args if group == "args" else step.result, name)


def _lookup(value: object, name: str) -> Any:
    if not name:
        return value
    if not isinstance(value, dict):
        return len(value) if name == "length" and isinstance(value, list | tuple) else None
    head, _, rest = name.partition(".")
    return value[name] if name in value else _lookup(value.get(head), rest)


def _origin(trace: Trace, at: int, field: str) -> tuple[str, Place]:
    """The first step that holds the same value under the same name, or speaks of both."""
    steps = trace.steps[: at + 1]
    value, name = value_of(steps[-1], field), field.rpartition(".")[2]
    spoken = re.compile(rf"(?<![\w.]){re.escape(str(value).removesuffix('.0'))}(?!\w|\.\d*[1-9])")
    for step in steps:
        if _holds(step.args, name, value):
            callers = (step.path or "").split("/")[:-1] if step.kind == "agent" else []
            return callers[-1].partition("#")[0] if callers else step.agent, Place._of(trace, step)
        returned = step.kind != "agent" and _holds(step.result, name, value)
        if returned or (name.lower() in step.content.lower() and spoken.search(step.content)):
            return step.agent, Place._of(trace, step)
    return steps[-1].agent, Place._of(trace, steps[-1])


def _holds(record: object, name: str, value: object, depth: int = 3) -> bool:
    if not isinstance(record, dict) or not depth:
        return False
    if name in record and _is_same(record[name], value):
        return True
    return any(_holds(child, name, value, depth - 1) for child in record.values())


def _is_same(earlier: object, value: object) -> bool:
    """A bare number gains its unit when it reaches a tool that declares one."""
    if type(earlier) in (int, float) and isinstance(value, str):
        return value.partition(" ")[0] == f"{earlier:.15g}"
    return (earlier == value) is True


def _typical(traces: Sequence[Trace], pair: tuple[str, str], field: str) -> Any:
    """The median of numbers in one unit, otherwise the commonest value. Either way, one that really passed."""
    steps = [step for trace in traces for step in trace.steps if step.action == pair[1]]
    own = [step for step in steps if step.agent == pair[0]] or steps
    values = [value for step in own if (value := value_of(step, field)) is not None]
    if not values:
        return None
    with contextlib.suppress(ValueError):
        measures = [split_quantity(str(value)) for value in values]
        if len({unit for _, unit in measures}) == 1:
            return values[sorted(range(len(values)), key=measures.__getitem__)[len(values) // 2]]
    commonest = Counter(map(str, values)).most_common(1)[0][0]
    return next(value for value in values if str(value) == commonest)


def excerpt(step: Step, most: int = 600) -> str:
    parts = [step.args and as_text(step.args), step.content.strip()]
    if step.result is not None and step.kind != "agent":
        parts.append(f"-> {as_text(step.result)}")
    if step.error:
        parts.insert(0, f"[{step.error}]")
    text = " ".join(part for part in parts if part)
    return text if len(text) <= most else f"{text[:most]}… ({len(text) - most:,} more characters)"
