"""The proposal-critique loop: the Critic checks each version, the Planner mends it, and a person decides."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence

from labwarden.errors import BadInput, Refused
from labwarden.runtime.effects.questions import ask, edits, propose
from labwarden.runtime.revisions import revision
from labwarden.team import adjusting, editing, recording
from labwarden.team.consulting import Model
from labwarden.team.grounding import Grounding
from labwarden.team.plans import Plan, Step, diff, plan_lines
from labwarden.team.roles.critic import Critique, Provider, critic
from labwarden.team.roles.planner import apply_preferences, revise
from labwarden.team.space import Blocked, Candidate, Goal
from labwarden.team.validation import read
from labwarden.values.canonical import Row
from labwarden.values.wording import amounts

_MOST_REVISIONS = 5


class Review:
    """The versions of one plan. Each is recorded, so that `labwarden plan list` can show it."""

    def __init__(
        self,
        tools: Sequence[Provider],
        goal: Goal | None = None,
        candidates: Sequence[Candidate] = (),
        model: Model | None = None,
        permitted: Callable[[], Sequence[Candidate]] = tuple,
    ) -> None:
        """`permitted` gives those of the candidates that people have not ruled out."""
        self.tools, self.goal, self.candidates, self.model = tools, goal, candidates, model
        self._permitted = permitted
        self.versions: dict[int, Plan] = {}

    @property
    def next_version(self) -> int:
        return max(self.versions, default=0) + 1

    def keep(self, plan: Plan, by: str, why: str, grounding: Grounding | None = None) -> Plan:
        """Record it as the next version."""
        plan = plan.model_copy(update={"version": self.next_version}, deep=True)
        self.versions[plan.version] = plan
        recording.note("version", {"plan": plan, "by": by, "why": why, "grounding": grounding})
        return plan.model_copy(deep=True)

    async def critique(self, plan: Plan) -> Critique:
        return await critic(plan, self.tools, goal=self.goal, candidates=self.candidates, model=self.model)

    async def mend(self, plan: Plan, critique: Critique | None = None) -> tuple[Plan, Critique, list[str]]:
        """A version with nothing blocking, its critique, and what was found on the way. Or else `Refused`."""
        critique, found = critique or await self.critique(plan), list[str]()
        blocked: list[Blocked] = []
        for _ in range(_MOST_REVISIONS):
            if not critique.blocking:
                break
            if revision() == 1:
                revised, said = await revise(plan, critique, self.tools, self.goal, self.candidates), list[str]()
            else:
                blocked += _past_limits(plan, critique)
                revised, said = await self._revise(plan, critique, blocked)
            if revised.digest == plan.digest:
                break
            found += [f"critic on v{plan.version}: {finding.text}" for finding in critique.blocking]
            plan = self.keep(revised, "planner", " ".join([*(finding.text for finding in critique.blocking), *said]))
            critique = await self.critique(plan)
        if critique.blocking:
            raise Refused("plan", _why_not(plan, critique))
        return plan, critique, found

    async def _revise(self, plan: Plan, critique: Critique, blocked: Sequence[Blocked]) -> tuple[Plan, list[str]]:
        """What the Planner adds or mends follows the board and the preferences, as its first draft did."""
        permitted = list(self._permitted())
        revised = await revise(plan, critique, self.tools, self.goal, permitted)
        revised, said = await apply_preferences(revised, self.tools, plan.steps, blocked)
        names = {one.name for one in permitted}
        needless = [one.args for one in self.candidates if one.name not in names]
        needless += [step.args for step in revised.steps if step in plan.steps]
        steps: list[Step] = []
        for step in revised.steps:  # a candidate that was mended into another, or into one ruled out, is not run
            is_spare = self.candidates and step not in plan.steps and not step.control and step.args in needless
            if not is_spare or any(step.id in other.after for other in revised.steps):
                steps.append(step)
                needless.append(step.args)
        return revised.model_copy(update={"steps": steps}) if steps else plan, [f"{line}." for line in said]

    async def select(self, plans: Sequence[Plan]) -> Plan:
        """Have a person pick one of several recorded drafts, each with its critique."""
        text = []
        for plan in plans:
            changes = plan_lines(plan) if plan is plans[0] else diff(plans[0], plan)
            text += [f"v{plan.version}: {plan.objective}", *changes, *(await self.critique(plan)).lines()]
        choices = [f"v{plan.version}" for plan in plans]
        return plans[
            choices.index(await ask("Which draft should we take further?", choices=choices, details={"text": text}))
        ]

    def _units(self, plan: Plan) -> dict[str, dict[str, str]]:
        """By tool and argument, since a plan's own numbers are bare."""
        used = (tool for tool in self.tools if any(step.tool == tool.name for step in plan.steps))
        shapes = {tool.name: tool.signature.schema.get("properties", {}) for tool in used}
        return {tool: {name: it["unit"] for name, it in args.items() if "unit" in it} for tool, args in shapes.items()}

    async def approve(
        self, plan: Plan, approvals: int = 1, ground: Callable[[Plan], Awaitable[Grounding | None]] | None = None
    ) -> Plan:
        """Gives the version that a person approved, or raises `Refused`. `ground` explains each version shown."""
        if plan != self.versions.get(plan.version):
            plan = self.keep(plan, "author", "changed before review")
        shown, critique, said = plan, None, list[str]()
        while True:
            try:
                plan, critique, found = await self.mend(plan, critique)
            except Refused as refusal:
                if plan is shown:
                    raise
                plan, critique, said = shown, None, [f"Your edit was not taken. {refusal}"]
                continue
            details = _details(shown, plan, critique, await ground(plan) if ground else None, said, found)
            details |= {"units": self._units(plan), "editable": editing.terms(self.tools, self.goal)}
            shown, said = plan, []
            try:
                approved = await propose(f"Approve {plan.title}?", plan, details=details, approvals=approvals)
            except Refused as refusal:
                if refusal.code != "arguments":
                    raise
                said = [f"Your edit was not taken. {refusal}"]
                continue
            if approved.version != plan.version:  # editing the version selects an earlier one
                if approved.version in self.versions:
                    chosen = self.versions[approved.version]
                    plan, critique = self.keep(chosen, ", ".join(edits()[-1].by), f"v{chosen.version} again"), None
                else:
                    said = [f"There is no version {approved.version}."]
                continue
            earlier = {(step.id, step.tool): step for step in plan.steps}
            approved.steps = [s._changed_from(earlier.get((s.id, s.tool), s), "person") for s in approved.steps]
            if approved.digest != plan.digest:
                plan = self.keep(approved, ", ".join(edits()[-1].by), edits()[-1].reason or "edited on approval")
                if (critique := await self.critique(plan)).blocking:
                    continue
            recording.note("approved", {"name": plan.name, "version": plan.version})
            return plan


def _why_not(plan: Plan, critique: Critique) -> str:
    if revision() == 1:  # an agent may have passed these words on to a call
        return f"{plan.title} cannot run: {' '.join(finding.text for finding in critique.blocking)}"
    problems = dict.fromkeys(found.text.removeprefix(f"{found.step}: ") for found in critique.blocking)
    return f"{plan.title} cannot run, so none of it was done: {' '.join(problems)}"


def true_of(plan: Plan, grounding: Grounding) -> Grounding:
    """The Planner says which preferences it applied to its draft, whose steps may have changed since."""
    others = [line for line in grounding.assumptions if not re.match(r"Preference \w+ set ", line)]
    return grounding.model_copy(update={"assumptions": others + adjusting.followed_in(plan)})


def _past_limits(plan: Plan, critique: Critique) -> list[Blocked]:
    steps = {step.id: step for step in plan.steps}
    found = [(steps[f.step], name) for f in critique.blocking if f.kind == "limit" and f.step for name in f.fix]
    return [(step.tool, name, step.args.get(name)) for step, name in found]


def _details(
    before: Plan, plan: Plan, critique: Critique, grounding: Grounding | None, said: list[str], found: list[str]
) -> Row:
    changes = diff(before, plan)
    text = [*said, *found]
    text += [f"changes from v{before.version}:", *(f"  {line}" for line in changes)] if changes else []
    text += [f"{plan.title}: {plan.objective}".rstrip(": "), *(f"  {line}" for line in plan_lines(plan))]
    if grounding is not None:
        grounding = true_of(plan, grounding).model_copy(update={"cost": critique.cost})
    text += [*critique.lines(), *(grounding.lines() if grounding else [f"cost: {amounts(critique.cost) or 'none'}"])]
    return {
        "text": text,
        "warnings": said,
        "mended": found,
        "critique": critique,
        "diff": changes,
        "grounding": grounding,
    }


async def review(
    *drafts: Plan | Mapping[str, object],
    tools: Sequence[Provider],
    goal: Goal | None = None,
    approvals: int = 1,
    model: Model | None = None,
) -> Plan:
    """In an agent: take your own plan, or a choice of several, through critique to a person's approval."""
    if not drafts:
        raise BadInput("There is nothing to review. Give a plan, or several to choose from.")
    loop = Review(tools, goal, model=model)
    plans = [loop.keep(read(Plan, draft, "The plan"), "author", "a draft") for draft in drafts]
    plan = plans[0] if len(plans) == 1 else await loop.select(plans)
    adjusted, said = await apply_preferences(plan, tools)
    if adjusted.digest != plan.digest:
        plan = loop.keep(adjusted, "planner", "; ".join(said))
    return await loop.approve(plan, approvals=approvals)
