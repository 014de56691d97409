"""The Critic stress-tests a plan for limits, cost, controls, coverage and confounds before a person sees it."""

from __future__ import annotations

import itertools
import statistics
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from labwarden.define.agents import Agent, agent
from labwarden.define.tools import Tool
from labwarden.errors import Refused, suggest
from labwarden.ledger.journal import Actor
from labwarden.runtime.effects.notes import reason
from labwarden.runtime.replay.call import Call
from labwarden.team import recording
from labwarden.team.consulting import Model, advise
from labwarden.team.plans import Plan, Step
from labwarden.team.space import Candidate, Goal, is_number
from labwarden.team.validation import Data
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.bounds import Bound, Misfit, fit_bounds
from labwarden.trust.budget import exceeds, lowest
from labwarden.trust.contract import Bounds
from labwarden.trust.facts import Facts
from labwarden.trust.gate import Gate
from labwarden.trust.verdict import Subject, judge
from labwarden.values.encoding import encode_loosely
from labwarden.values.wording import amounts

#: What can carry out a step: a tool, local or remote, or another agent.
Provider = Tool[Any] | Agent[..., Any]
_COSTLY = 0.5  # of what is left of a budget
_IN_STEP = 0.95  # a correlation at which two arguments are confounded
_FEWEST_TRIALS = 4  # for a design to be judged


class Finding(Data):
    kind: Literal["arguments", "limit", "cost", "control", "coverage", "bias", "confound", "model"]
    text: str
    blocking: bool = False
    """The plan is not put to a person until this is mended."""
    step: str | None = None
    fix: dict[str, Any] = {}
    """What would mend it: a step's arguments, the budget to fit, or the tag to add."""


class Critique(Data):
    name: str
    version: int
    cost: dict[str, float]
    findings: list[Finding]

    @property
    def blocking(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.blocking]

    def lines(self) -> list[str]:
        return [f"{'must fix' if f.blocking else 'note'} ({f.kind}): {f.text}" for f in self.findings]


def cost_of(steps: Sequence[Step], tools: Sequence[Provider]) -> dict[str, float]:
    """The estimate for steps whose arguments are known."""
    by_name, cost = {tool.name: tool for tool in tools}, Counter[str]()
    for step in steps:
        if isinstance(tool := by_name.get(step.tool), Tool):
            try:
                cost.update(tool.estimate(tool.read_arguments(step.args) if callable(tool.cost) else {}))
            except (ValueError, TypeError):
                continue
    return dict(cost)


def _beyond(step: Step, name: str, bound: Bound, args: Mapping[str, object]) -> Iterator[Finding]:
    try:
        if bound.field.partition(".")[0] not in step.inputs:
            bound.check(name, args, step.args)
    except Refused as refusal:
        fix = {}
        if bound.kind == "limits" and is_number(value := args.get(bound.field)):
            low, high = bound.allowed
            fix = {bound.field: high if high is not None and value > high else low}
        problem = str(refusal).removeprefix(f"{name} refused: ").rpartition("). ")[0]
        yield Finding(kind="limit", text=f"{step.id}: {problem}).", blocking=True, step=step.id, fix=fix)


def _check_step(plan: Plan, step: Step, tool: Provider, gate: Gate, actor: Actor | None) -> Iterator[Finding]:
    def unfit(kind: Any, problem: object) -> Finding:
        return Finding(kind=kind, text=f"{step.id}: {str(problem).rstrip('.')}.", blocking=True, step=step.id)

    for name in {*step.args, *step.inputs} - set(tool.signature.names) if step.inputs else ():
        yield unfit("arguments", f"{tool.name} has no argument {name!r}")
    try:
        read = tool.read_arguments if isinstance(tool, Tool) else tool.signature.read_arguments
        args = step.args if step.inputs else read(step.args)
        own = fit_bounds(Bounds(limits=plan.limits), tool.signature.schema, lambda *_: "the plan", ".", lenient=True)
    except (ValueError, Misfit) as error:
        yield unfit("arguments", error)
        return
    policy = gate.policy(tool, actor or Actor("operator")) if isinstance(tool, Tool) else None
    if policy and policy.refusal and actor:
        yield unfit("limit", policy.refusal[1])
    bounds = [bound for bound in (*(policy.bounds if policy else ()), *own) if bound.field.partition(".")[0] in args]
    first: dict[str, Finding] = {}
    for bound in bounds:
        for finding in _beyond(step, tool.name, bound, args):
            first.setdefault(bound.field, finding)
    yield from first.values()
    if policy and isinstance(tool, Tool) and not (first or step.inputs or policy.refusal):
        # The plan's cost is judged as a whole, so each step is judged as if nothing had been spent.
        call = Subject(
            gate, policy, "", "", tool.name, "operator", encode_loosely(args), args, lambda: cost_of([step], [tool])
        )
        verdict = judge(call, Facts(None), time.time())
        if (refusal := verdict.refusal or verdict.late_refusal) and refusal.code != "budget":
            yield unfit("limit", refusal)


def _check_cost(plan: Plan, cost: Mapping[str, float], left: Mapping[str, float]) -> Iterator[Finding]:
    for unit, amount in cost.items():
        most = min(limits.get(unit, float("inf")) for limits in (left, plan.budget))
        if exceeds(amount, most):
            text = f"It costs {amounts({unit: amount})}, and only {most:.6g} can be spent."
            yield Finding(kind="cost", text=text, blocking=True, fix={unit: most})
        elif amount > _COSTLY * most:
            yield Finding(kind="cost", text=f"It costs {amounts({unit: amount})}, of {most:.6g} that can be spent.")


def _check_coverage(plan: Plan, goal: Goal | None, candidates: Sequence[Candidate]) -> Iterator[Finding]:
    trials = [step for step in plan.steps if not step.control]
    planned, offered = (Counter(tag for one in side for tag in one.tags) for side in (trials, candidates))
    required = goal.cover if goal else []
    for tag in (tag for tag in required if tag not in planned):
        yield Finding(kind="coverage", text=f"No step covers {tag}.", blocking=True, fix={"tag": tag})
    if len(trials) < _FEWEST_TRIALS:
        return
    if missed := [tag for tag, count in offered.items() if tag not in (*planned, *required) and count > 1]:
        yield Finding(kind="coverage", text=f"It leaves out {', '.join(missed)}.")
    for tag, count in planned.items():
        if candidates and count >= 0.75 * len(trials) and count / len(trials) >= offered[tag] / len(candidates) + 0.25:
            text = f"{count} of {len(trials)} steps are {tag}, against {offered[tag]} of {len(candidates)} candidates."
            yield Finding(kind="bias", text=text)
    for name in dict.fromkeys(name for candidate in candidates for name in candidate.args):
        tried, known = ([a for one in side if is_number(a := one.args.get(name))] for side in (trials, candidates))
        if tried and known and max(tried) - min(tried) < 0.25 * (max(known) - min(known)):
            text = f"{name} spans only {min(tried):g} to {max(tried):g}, of {min(known):g} to {max(known):g}."
            yield Finding(kind="coverage", text=text)


def _move_together(a: Sequence[Any], b: Sequence[Any]) -> bool:
    if all(map(is_number, [*a, *b])):
        return min(len(set(a)), len(set(b))) > 1 and abs(statistics.correlation(a, b)) >= _IN_STEP
    a_levels, b_levels, pairs = (len(set(map(repr, column))) for column in (a, b, zip(a, b, strict=True)))
    return 1 < a_levels == b_levels == pairs <= len(a) / 2  # a name for each sample pairs off with anything


def _check_confounds(plan: Plan) -> Iterator[Finding]:
    for tool in dict.fromkeys(step.tool for step in plan.steps):
        rows = [step.args for step in plan.steps if step.tool == tool]
        if len(rows) < _FEWEST_TRIALS:
            continue
        columns = {name: [row[name] for row in rows] for name in rows[0] if all(name in row for row in rows)}
        for a, b in itertools.combinations(columns, 2):
            if _move_together(columns[a], columns[b]):
                yield Finding(
                    kind="confound", text=f"{a} and {b} change together, so their effects cannot be told apart."
                )


def examine(
    plan: Plan,
    tools: Sequence[Provider],
    gate: Gate,
    left: Mapping[str, float],
    goal: Goal | None = None,
    candidates: Sequence[Candidate] = (),
    actor: Actor | None = None,
) -> Critique:
    """`left` is what can still be spent, and `actor` the operator that would carry the plan out."""
    by_name, cost = {tool.name: tool for tool in tools}, cost_of(plan.steps, tools)
    findings: list[Finding] = []
    for step in plan.steps:
        for name in (step.tool, *step.fallback):
            if name in by_name:
                findings += [f for f in _check_step(plan, step, by_name[name], gate, actor) if f not in findings]
            else:
                text = f"{step.id}: there is no tool {name!r}. {suggest(name, by_name)}"
                findings.append(Finding(kind="arguments", text=text, blocking=True, step=step.id))
    findings += _check_cost(plan, cost, left)
    used = [tool for step in plan.steps if isinstance(tool := by_name.get(step.tool), Tool)]
    is_experiment = sum(gate.policy(tool, Actor("operator")).effect in WORLD_CHANGING for tool in used) > 1
    control = goal and goal.control
    if (control or is_experiment) and not any(step.control for step in plan.steps):
        text = f"There is no control{f', such as {control.name},' if control else ''} to compare the results with."
        findings.append(Finding(kind="control", text=text, blocking=bool(control)))
    findings += [*_check_coverage(plan, goal, candidates), *_check_confounds(plan)]
    return Critique(name=plan.name, version=plan.version, cost=cost, findings=findings)


def budget_left(call: Call) -> dict[str, float]:
    """Under the contract, and under whatever has narrowed this run."""
    session, journal = call.session, call.session.journal
    purses = session.permissions.gate.purses(Facts(session.store), journal.run, journal.campaign)
    return {unit: max(left, 0) for unit, left in lowest(*(purse.left for purse in purses)).items()}


@agent(role="critic")
async def critic(
    plan: Plan,
    tools: Sequence[Provider],
    *,
    goal: Goal | None = None,
    candidates: Sequence[Candidate] = (),
    model: Model | None = None,
) -> Critique:
    """Check a plan against the run's contract and budget as they are now. A model may add notes, never clear one."""

    def read(call: Call) -> Critique:
        operator = Actor("operator", "operator", call.scope.actor.caller)
        return examine(plan, tools, call.session.warden.gate, budget_left(call), goal, candidates, operator)

    critique = await recording.look_up("examine", {"plan": plan.digest, "version": plan.version}, read)
    task = "List further risks, confounds or doubtful assumptions in this plan, a sentence each."
    risks = await advise(model, "critic", task, list[str], {"plan": plan, "already found": critique.lines()})
    critique.findings += [Finding(kind="model", text=risk) for risk in risks or ()]
    reason(f"{plan.title}: {len(critique.blocking)} to fix, {len(critique.findings) - len(critique.blocking)} notes.")
    recording.note("critique", critique)
    return critique
