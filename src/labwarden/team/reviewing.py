"""The proposal-critique loop: the Critic checks each version, the Planner mends it, and a person decides."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from labwarden.errors import BadInput, Refused
from labwarden.runtime.effects import ask, edits, propose
from labwarden.team import recording
from labwarden.team.consulting import Model
from labwarden.team.grounding import Grounding
from labwarden.team.nudges import amounts
from labwarden.team.plans import Plan, diff, plan_lines
from labwarden.team.roles.critic import Critique, Provider, critic
from labwarden.team.roles.planner import apply_preferences, revise
from labwarden.team.space import Candidate, Goal
from labwarden.team.validation import read

_MOST_REVISIONS = 5


class Review:
    """The versions of one plan. Each is recorded, so that `labwarden plan list` can show it."""

    def __init__(
        self,
        tools: Sequence[Provider],
        goal: Goal | None = None,
        candidates: Sequence[Candidate] = (),
        model: Model | None = None,
    ) -> None:
        self.tools, self.goal, self.candidates, self.model = tools, goal, candidates, model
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
        for _ in range(_MOST_REVISIONS):
            if not critique.blocking:
                break
            revised = await revise(plan, critique, self.tools, self.goal, self.candidates)
            if revised.digest == plan.digest:
                break
            found += [f"critic on v{plan.version}: {finding.text}" for finding in critique.blocking]
            plan = self.keep(revised, "planner", " ".join(finding.text for finding in critique.blocking))
            critique = await self.critique(plan)
        if critique.blocking:
            raise Refused("plan", f"{plan.title} cannot run: {' '.join(f.text for f in critique.blocking)}")
        return plan, critique, found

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
            details["units"] = self._units(plan)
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
            if approved.digest != plan.digest:
                plan = self.keep(approved, ", ".join(edits()[-1].by), edits()[-1].reason or "edited on approval")
                if (critique := await self.critique(plan)).blocking:
                    continue
            recording.note("approved", {"name": plan.name, "version": plan.version})
            return plan


def _details(
    before: Plan, plan: Plan, critique: Critique, grounding: Grounding | None, said: list[str], found: list[str]
) -> dict[str, Any]:
    changes = diff(before, plan)
    text = [*said, *found]
    text += [f"changes from v{before.version}:", *(f"  {line}" for line in changes)] if changes else []
    text += [f"{plan.title}: {plan.objective}".rstrip(": "), *(f"  {line}" for line in plan_lines(plan))]
    if grounding is not None:
        grounding = grounding.model_copy(update={"cost": critique.cost})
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
    *drafts: Plan | Mapping[str, Any],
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
