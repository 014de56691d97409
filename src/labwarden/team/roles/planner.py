"""The Planner turns a goal into a versioned plan, says what that rests on, and mends what the Critic finds."""

from __future__ import annotations

import functools
import math
import statistics
from collections.abc import Container, Sequence

from labwarden.define.agents import agent
from labwarden.define.tools import Tool
from labwarden.errors import BadInput
from labwarden.runtime.effects.clock import random
from labwarden.runtime.effects.knobs import knob
from labwarden.runtime.effects.notes import reason
from labwarden.runtime.revisions import revision
from labwarden.team import adjusting, recording, surrogate
from labwarden.team.consulting import Model, advise
from labwarden.team.grounding import Grounding, Recommendation, TrackRecord, UndoPath, track_record
from labwarden.team.nudges import Schedule
from labwarden.team.plans import Plan, Step
from labwarden.team.roles.critic import Critique, Provider, cost_of
from labwarden.team.space import Blocked, Candidate, Features, Goal, Observation, is_number, matrix, plain_features
from labwarden.team.surrogate import Problem, Selection
from labwarden.team.validation import Data

_DEVIATION = 0.15  # of the prediction, where the goal gives no bound


def step_for(goal: Goal, candidate: Candidate, control: bool = False) -> Step:
    return Step(
        id=candidate.name,
        tool=goal.tool,
        args=candidate.args,
        tags=candidate.tags,
        fallback=goal.fallback,
        control=control,
    )


def steer(problem: Problem, goal: Goal, pool: Sequence[Candidate], schedule: Schedule) -> None:
    problem.favoured = [n for n, candidate in enumerate(pool) if set(candidate.tags) & set(schedule.prioritize)]
    share = schedule.focus * problem.size if problem.favoured else 0
    problem.focus = round(share) if revision() == 1 else math.ceil(share - 1e-9)
    problem.diversity = [([repr(c.args.get(name)) for c in pool], n) for name, n in schedule.diversity.items()]
    problem.adapt_above = schedule.adapt_above
    for penalty in schedule.penalize:
        low = -math.inf if penalty.below is None else penalty.below
        high = math.inf if penalty.above is None else penalty.above
        if penalty.field == (goal.measure or "result"):
            low, high = (low, high) if goal._sign > 0 else (-high, -low)
            problem.wanted = max(low, problem.wanted[0]), min(high, problem.wanted[1])
        else:
            values = enumerate(candidate.args.get(penalty.field) for candidate in pool)
            problem.penalized += [n for n, value in values if is_number(value) and not low <= value <= high]


def _outside(lead: Candidate, known: Sequence[Observation], features: Features) -> list[str]:
    seen, described = [features(observation.args) for observation in known], features(lead.args)
    beyond = []
    for name, value in described.items():
        low, high = (end(row.get(name, 0) for row in seen) for end in (min, max))
        if not low <= value <= high:
            beyond.append(f"{lead.name} has {name} {value:g}, and I have seen only {low:g} to {high:g}")
    return beyond


def _chance(mean: float, deviation: float, low: float, high: float) -> float:
    belief = statistics.NormalDist(mean, max(deviation, 1e-300))
    return belief.cdf(high) - belief.cdf(low)


class _Drafter:
    def __init__(
        self, goal: Goal, pool: Sequence[Candidate], known: Sequence[Observation], selection: Selection
    ) -> None:
        self.goal, self.pool, self.known, self.selection = goal, pool, known, selection

    def forecast(self, row: int) -> str:
        mean, deviation, gain = self.selection.predicted[row]
        value = f"{self.goal._sign * mean:.3g} ± {self.goal._show(deviation)}"
        return f"{self.pool[row].name}: predicted {value}, expected improvement {gain:.2g}"

    def ground(
        self, plan: Plan, past: TrackRecord, baseline: int | None, features: Features, cost: dict[str, float]
    ) -> Grounding:
        goal, selection, lead = self.goal, self.selection, self.selection.picks[0]
        name, assumptions, basis = self.pool[lead].name, list(goal.assumptions), list(goal.basis)
        if selection.predicted:
            mean, deviation, _ = selection.predicted[lead]
            bound = goal.deviation or _DEVIATION * abs(mean)
            confidence = _chance(mean, deviation, mean - bound, mean + bound)
            spread = statistics.stdev(_chance(*said, mean - bound, mean + bound) for said in selection.ensemble[lead])
            claim = f"{name} comes within {goal._show(bound)} of {goal._show(goal._sign * mean)}"
            back = f"go back to v{baseline}" if baseline else "drop this plan"
            text = f"if it does not, take back any reversible steps, {back} and plan again"
            undo = UndoPath(text=text, step=name, predicted=goal._sign * mean, bound=bound, revert_to=baseline)
            rejected, outside = (
                list(map(self.forecast, selection.passed_over)),
                _outside(self.pool[lead], self.known, features),
            )
            assumptions.append(f"{goal.measure or 'The result'} varies smoothly between similar candidates.")
            basis.append(f"a Gaussian process (scikit-learn, Matérn 5/2) on {len(self.known)} results")
        else:
            confidence = (past.succeeded + 1) / (past.steps + 2)  # Laplace's rule of succession
            spread = math.sqrt(confidence * (1 - confidence) / (past.steps + 3))
            claim, undo = f"{name} runs and passes its check", UndoPath(text="an abort takes back any reversible steps")
            others = len(self.pool) - len(selection.picks)
            rejected = [f"{others} other candidates, which I have no grounds to rank yet"] if others else []
            outside = [f"with {len(self.known)} results I cannot predict {goal.measure or 'the result'}"]
            assumptions.append("Any candidate not asked for by name is as informative as another.")
            basis.append(f"{past.steps} earlier steps with {goal.tool} in this lab")
        return Grounding(
            claim=claim,
            confidence=round(confidence, 2),
            spread=round(spread, 2),
            calibration=past.hint(round(confidence, 2)),
            assumptions=assumptions,
            rejected=rejected or ["none: no other candidate is left"],
            time=past.time_for(len(plan.steps)),
            undo=undo,
            basis=basis,
            outside=outside,
            cost=cost,
        )


class _Choice(Data):
    names: list[str]
    why: str


async def _second_opinion(model: Model | None, drafter: _Drafter, problem: Problem) -> list[str]:
    """A model may choose otherwise among the surrogate's best, but never in place of what people asked for."""
    selection, fixed = drafter.selection, len(problem.first)
    shortlist = {drafter.pool[row].name: row for row in selection.picks[fixed:] + selection.passed_over}
    places = len(selection.picks) - fixed

    def check(choice: _Choice) -> None:
        if len(choice.names) != places or len(set(choice.names) & shortlist.keys()) != places:
            raise ValueError(f"name {places} different candidates from {', '.join(shortlist)}")
        picks = [*selection.picks[:fixed], *(shortlist[name] for name in choice.names)]
        if revision() > 1 and (broken := surrogate.broken_rule(problem, selection, picks)):
            own = ", ".join(drafter.pool[row].name for row in selection.picks[fixed:])
            raise ValueError(f"{broken}. These keep to the schedule: {own}")

    if not selection.passed_over or places < 1:
        return []
    facts = {"goal": drafter.goal.objective, "shortlist": list(map(drafter.forecast, shortlist.values()))}
    choice = await advise(model, "planner", f"Choose {places} to evaluate next.", _Choice, facts, check=check)
    if choice is None:
        return []
    selection.picks[fixed:] = [shortlist[name] for name in choice.names]
    selection.passed_over = [row for row in shortlist.values() if row not in selection.picks]
    return [f"The model's reason for its choice holds: {choice.why}"]


async def apply_preferences(
    plan: Plan, tools: Sequence[Provider], settled: Container[Step] = (), blocked: Container[Blocked] = ()
) -> tuple[Plan, list[str]]:
    """To every step but the `settled` ones. `blocked` are the tools, arguments and values that a limit rules out."""
    rules, by_name = await adjusting.recall(), {tool.name: tool for tool in tools}
    steps, said = [], list[str]()
    for step in plan.steps:
        if isinstance(tool := by_name.get(step.tool), Tool) and step not in settled:
            step, applied = adjusting.apply_to(rules, tool, step, blocked)
            said += applied
        steps.append(step)
    return plan.model_copy(update={"steps": steps}), list(dict.fromkeys(said))


@agent(role="planner", version="a9b898aeda3e")  # the first release's, since `revision` tells their calls apart
async def planner(
    goal: Goal,
    candidates: Sequence[Candidate],
    tools: Sequence[Provider],
    observations: Sequence[Observation] = (),
    *,
    size: int = 4,
    first: Sequence[str] = (),
    schedule: Schedule | None = None,
    baseline: Plan | None = None,
    version: int = 1,
    features: Features = plain_features,
    model: Model | None = None,
) -> Recommendation:
    """Plan `size` evaluations: the candidates named in `first`, then those with the highest expected improvement.

    The knob `exploration` is the share that goes to the most uncertain instead. The plan takes its name, limits and
    abort rules from `baseline`, which is also where its undo path leads.
    """
    tried = {observation.name for observation in observations}
    pool = [candidate for candidate in candidates if candidate.name not in tried]
    known = [observation for observation in observations if observation.value is not None]
    if not pool or size < 1:
        raise BadInput("There is nothing to plan: give a size of 1 or more, and candidates that have not been tried.")
    rows, names = matrix([*pool, *known], features)[1], {candidate.name: n for n, candidate in enumerate(pool)}
    values, draw = [goal._sign * (observation.value or 0) for observation in known], random()
    problem = Problem(rows[: len(pool)], rows[len(pool) :], values, min(size, len(pool)), draw.getrandbits(32))
    problem.first = [names[name] for name in dict.fromkeys(first) if name in names]
    # Rounding at random gives small batches the right share on average.
    problem.explore = int(await knob("exploration", 0.0, min=0, max=1) * problem.size + draw.random())
    if schedule is not None:
        steer(problem, goal, pool, schedule)
    selection = await recording.compute("choose", functools.partial(surrogate.choose, revision=revision()), problem)

    drafter = _Drafter(goal, pool, known, selection)
    opinion = await _second_opinion(model, drafter, problem)
    steps = [step_for(goal, pool[row]) for row in selection.picks]
    template = baseline or Plan(objective=goal.objective, steps=steps, budget=goal.budget)
    plan, learned = await apply_preferences(template.model_copy(update={"steps": steps, "version": version}), tools)
    past, cost = await track_record(goal.tool), cost_of(plan.steps, tools)
    grounding = drafter.ground(plan, past, baseline.version if baseline else None, features, cost)
    grounding.assumptions += learned + opinion
    summary = f"{plan.title}: {', '.join(step.id for step in steps[:8])}{', …' if len(steps) > 8 else ''}."
    if selection.reweighted and selection.uncertainty:
        summary += (
            f" Uncertainty is {goal._show(selection.uncertainty)}, above the threshold, so half of these explore."
        )
    reason(summary, scores={pool[row].name: gain for row, (_, _, gain) in selection.predicted.items()})
    return Recommendation(plan=plan, grounding=grounding, most_improvement=selection.most_improvement)


def _mended(step: Step, critique: Critique, candidates: Sequence[Candidate]) -> Step:
    fixes = {k: v for f in critique.blocking if f.kind == "limit" and f.step == step.id for k, v in f.fix.items()}
    args = {**step.args, **fixes}
    twin = next((candidate for candidate in candidates if fixes and candidate.args == args), None)
    if twin:
        return Step.model_validate(dict(step) | {"args": args, "id": twin.name, "tags": twin.tags})
    return step.model_copy(update={"args": args})._changed_from(step, "planner")


@agent(role="planner")
async def revise(
    plan: Plan,
    critique: Critique,
    tools: Sequence[Provider],
    goal: Goal | None = None,
    candidates: Sequence[Candidate] = (),
) -> Plan:
    """The next version: arguments brought within limits, the control and missing families added, and cost cut."""
    needed = {name for step in plan.steps for name in step.after}
    mended = [_mended(step, critique, () if step.id in needed else candidates) for step in plan.steps]
    steps = [step for n, step in enumerate(mended) if step.id not in [earlier.id for earlier in mended[:n]]]
    for finding in critique.blocking if goal else ():
        assert goal is not None
        if finding.kind == "control" and goal.control:
            steps = [step_for(goal, goal.control, control=True), *(s for s in steps if s.id != goal.control.name)]
        elif finding.kind == "coverage":
            taken = {step.id for step in steps}
            family = [c for c in candidates if finding.fix["tag"] in c.tags and c.name not in taken]
            # The member most like a planned step makes the fairest comparison.
            family.sort(key=lambda c: -max(sum(c.args.get(k) == v for k, v in s.args.items()) for s in steps))
            steps += [step_for(goal, member) for member in family[:1]]

    def can_go(step: Step) -> bool:
        others = {tag for other in steps if other is not step and not other.control for tag in other.tags}
        return not step.control and step.id not in needed and not (goal and set(goal.cover) & set(step.tags) - others)

    for unit, most in (entry for f in critique.blocking if f.kind == "cost" for entry in f.fix.items()):
        while len(steps) > 1 and cost_of(steps, tools).get(unit, 0) > most + 1e-9 and any(map(can_go, steps)):
            steps.remove([*filter(can_go, steps)][-1])
    reason(f"Revised {plan.title} for: {', '.join(dict.fromkeys(finding.kind for finding in critique.blocking))}.")
    return plan.model_copy(update={"steps": steps, "version": plan.version + 1})
