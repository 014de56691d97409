"""A person's edit of a plan or a schedule, checked as it is typed and with none of the run's code loaded."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from labwarden.define.tools import Tool
from labwarden.errors import BadInput, suggest
from labwarden.ledger.journal import Actor, Journal
from labwarden.runtime.replay.call import current_scope
from labwarden.team.nudges import Schedule, Vocabulary
from labwarden.team.plans import Plan, Step, notes_of
from labwarden.team.roles.critic import Provider
from labwarden.team.space import Goal
from labwarden.team.validation import InvalidFields, read
from labwarden.trust.bounds import Misfit, fit_bounds
from labwarden.trust.contract import Bounds
from labwarden.trust.edits import read_edit
from labwarden.trust.requests import Request
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import plain


def terms(tools: Sequence[Provider], goal: Goal | None) -> Row:
    """What a plan's request carries for `check`, as a call's request carries its tool's schema and bounds."""
    scope = current_scope("team.review")
    operator, offers = Actor("operator", "operator", scope.actor), {}
    for tool in tools:
        policy = scope.session.permissions.gate.policy(tool, operator) if isinstance(tool, Tool) else None
        offers[tool.name] = {
            "schema": tool.signature.schema,
            "bounds": [asdict(bound) for bound in policy.bounds] if policy else [],
            "refusal": policy and policy.refusal and policy.refusal[1],
        }
    return {"tools": offers, "control": bool(goal and goal.control), "cover": goal.cover if goal else []}


def check(request: Request, edit: Json, journal: Journal) -> None:
    """Refuse an edit that the run would throw away. A plan that is not the team's has only its schema to meet."""
    details, edited = request.fields.get("details"), {**request.fields["args"], **plain(edit)}
    kind = request.fields["schema"].get("title") if isinstance(details, Mapping) else None
    if kind == "Schedule" and (studies := notes_of(journal, "study")):
        Vocabulary(**studies[-1]).check(read(Schedule, edited, "The edit").as_nudge(), "The edit")
    elif kind == "Plan" and details and "critique" in details:
        shown, plan = Plan.model_validate(request.fields["args"]), read(Plan, edited, "The edit")
        problems = _of_version(shown, plan, journal) if plan.version != shown.version else {}
        if problems := problems or _of_steps(shown, plan, details.get("editable")):
            raise InvalidFields("The edit", problems)


def _of_version(shown: Plan, plan: Plan, journal: Journal) -> dict[str, str]:
    if plan.digest != shown.digest:
        problem = "another version replaces the whole plan, so your other changes would be lost"
        return {"version": f"{problem}. Change only this, or leave it at {shown.version}: an edit gets its own number"}
    plans = [entry["plan"] for entry in notes_of(journal, "version")]
    known = sorted({one["version"] for one in plans})
    return {} if plan.version in known else {"version": f"choose from {', '.join(map(str, known))}"}


def _of_steps(shown: Plan, plan: Plan, terms: Mapping[str, Any] | None) -> dict[str, str]:
    """Steps that were not edited are the Planner's to mend, as when the edit only tightens the plan's limits."""
    if terms is None:  # the first release asked, and the Critic checks it when the run goes on
        return {}
    problems = {}
    for number, step in ((number, step) for number, step in enumerate(plan.steps) if step not in shown.steps):
        try:
            for name in (step.tool, *step.fallback):
                _check_step(plan, step, name, terms["tools"])
        except (BadInput, Misfit) as error:
            problems[f"steps.{number}"] = f"{step.id}: {error}"
    if terms["control"] and not any(step.control for step in plan.steps):
        problems["steps"] = "the goal needs a control, so keep that step"
    if missing := set(terms["cover"]) - {tag for step in plan.steps if not step.control for tag in step.tags}:
        problems["steps"] = f"the goal needs a step that covers {', '.join(sorted(missing))}, so keep one"
    return problems


def _check_step(plan: Plan, step: Step, tool: str, offers: Mapping[str, Any]) -> None:
    if tool not in offers:
        raise BadInput(f"there is no tool {tool!r}. {suggest(tool, offers)}")
    if refusal := offers[tool]["refusal"]:
        raise BadInput(refusal)
    schema = offers[tool]["schema"]
    if missing := [name for name in schema["required"] if name not in (*step.args, *step.inputs)]:
        raise BadInput(f"{tool} needs {', '.join(missing)}.")
    own = fit_bounds(Bounds(limits=plan.limits), schema, lambda *_: "the plan", ".", lenient=True)
    read_edit({"tool": tool, "schema": schema, "bounds": [*offers[tool]["bounds"], *map(asdict, own)]}, step.args)
