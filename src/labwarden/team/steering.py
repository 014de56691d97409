"""Mixed-initiative steering: a search hears nudges between batches, and answers with a schedule to approve."""

from __future__ import annotations

from typing import TYPE_CHECKING

from labwarden.errors import BadInput, Refused, ToolFailed
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import NudgeRecord
from labwarden.runtime.effects.knobs import knob
from labwarden.runtime.effects.notes import reason
from labwarden.runtime.effects.questions import ask, propose
from labwarden.runtime.replay.call import Call
from labwarden.runtime.revisions import revision
from labwarden.team import recording
from labwarden.team.consulting import consult
from labwarden.team.grounding import Recommendation, track_record
from labwarden.team.nudges import Nudge, Schedule, Vocabulary
from labwarden.team.plans import Plan
from labwarden.team.roles.critic import budget_left, cost_of, critic
from labwarden.team.roles.planner import step_for
from labwarden.team.space import Observation
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import decode
from labwarden.values.wording import amounts

if TYPE_CHECKING:
    from labwarden.team.study import Study

_QUEUE = 6  # candidates shown with a schedule


def rules_in_force(journal: Journal) -> list[str]:
    approved = (entry for entry in journal.results.values() if (entry["type"], entry["status"]) == ("plan", "ok"))
    values = [decode(journal.unpack(entry["result"])) for entry in approved]
    return next((value._rules() for value in reversed(values) if isinstance(value, Schedule)), [])


class Steering:
    def __init__(self, study: Study, evaluations: int, batch: int) -> None:
        self.study, self.heard, self._batch = study, 0, batch
        self._evaluations, self._before = evaluations, len(study.observations)
        self.typical = cost_of([step_for(study.goal, one) for one in study.candidates[:1]], study._tools)
        self.vocabulary = Vocabulary.of(study.goal, study.candidates, self.typical, study._model is not None)

    async def room(self) -> int:
        """How many more evaluations the search's stopping rule allows."""
        most: int = await knob("max_evaluations", self._evaluations, min=0)
        return most - (len(self.study.observations) - self._before)

    async def begin(self, nudge: Nudge) -> None:
        self.vocabulary.check(nudge)
        recording.note("study", self.vocabulary)
        await self._offer(Nudge(budget=self.study.goal.budget)._then(nudge))

    async def listen(self) -> None:
        """A nudge that cannot be used, or whose schedule is denied, leaves the last schedule in force."""

        def read(call: Call) -> list[Json]:
            sent = call.session.chain.of_kind(NudgeRecord, call.session.journal.run)
            return [record["nudge"] for record in sent[self.heard :]]

        while news := await recording.look_up("nudges", {"after": self.heard}, read):
            self.heard += len(news)
            assert self.study.schedule is not None
            wanted = standing = self.study.schedule.as_nudge()
            for given in news:
                wanted = wanted._then(await self._interpret(given) if isinstance(given, str) else Nudge(**given))
            try:
                if wanted != standing:
                    await self._offer(wanted)
            except Refused as refusal:
                reason(f"The last schedule stays. {refusal}")

    async def _interpret(self, words: str) -> Nudge:
        def check(nudge: Nudge) -> None:
            try:
                self.vocabulary.check(nudge)
            except BadInput as error:
                raise ValueError(str(error)) from None

        assert self.study._model is not None
        task, facts = f"Put this nudge into fields, and leave the others null: {words}", self.vocabulary
        try:
            nudge = await consult(self.study._model, task, Nudge, facts=facts, check=check)
            question = f"Just to confirm, by {words!r} you mean: {'; '.join(nudge._restated()) or 'no change'}?"
            if await ask(question, choices=["yes", "no"]) == "yes":
                return nudge
            reason(f"The nudge {words!r} was misread, and is dropped.")
        except (ToolFailed, Refused) as error:
            reason(f"The nudge {words!r} is dropped: {error}")
        return Nudge()

    async def _offer(self, wanted: Nudge) -> None:
        study, said = self.study, list[str]()
        left = await recording.look_up("budget", {"spent": dict(study.spent)}, budget_left)
        most = {unit: left[unit] + study.spent[unit] for unit in self.vocabulary.units if unit in left}
        budget = {unit: min(amount, most.get(unit, amount)) for unit, amount in (most | (wanted.budget or {})).items()}
        if cut := {unit: amount for unit, amount in budget.items() if amount < (wanted.budget or {}).get(unit, 0)}:
            said.append(f"The contract leaves room for only {amounts(cut)}.")
        reserve = {unit: amount / 10 for unit, amount in budget.items()} | (wanted.reserve or {})
        if unbounded := [unit for unit in reserve if unit not in budget]:
            said.append(f"There is no budget in {unbounded[0]} to hold a reserve from.")
        given = {name: value for name, value in wanted if value}
        given |= {"budget": budget, "reserve": {u: min(a, budget[u]) for u, a in reserve.items() if u in budget}}
        schedule = Schedule.model_validate(given | ({"focus": study.schedule.focus} if study.schedule else {}))
        while True:
            details = await self._describe(schedule, said)
            try:
                approved = await propose("Approve this schedule?", schedule, details=details)
                self.vocabulary.check(approved.as_nudge())
            except (Refused, BadInput) as error:
                if isinstance(error, Refused) and error.code != "arguments":
                    raise
                said = [f"Your edit was not taken. {' '.join(str(error).split())}"]
            else:
                study.schedule = approved
                return

    async def _describe(self, schedule: Schedule, said: list[str]) -> Row:
        study = self.study
        usable = {unit: max(0, amount - study.spent[unit]) for unit, amount in schedule.usable.items()}
        shares = {"any candidate": 1.0}
        if schedule.prioritize:
            rest = "exploring the rest" if revision() == 1 else "exploring the rest, at most"
            shares = {"/".join(schedule.prioritize): schedule.focus, rest: 1 - schedule.focus}
        allocation = {name: {unit: share * amount for unit, amount in usable.items()} for name, share in shares.items()}
        rules = schedule._rules()
        if short := [name for name, fewest in schedule.diversity.items() if fewest > self._batch]:
            said = [*said, f"A batch has only {self._batch} places, so it has at most that many values of {short[0]}."]
        text = [*said, *rules]
        text += [f"{shares[name]:.0%} to {name}: {amounts(part) or 'no limit'}" for name, part in allocation.items()]
        affordable = [usable[unit] // cost for unit, cost in self.typical.items() if cost and unit in usable]
        first = await study._drawing.refresh()
        allowed = study._drawing.allowed(schedule)
        most, past = max(0, min(len(allowed), await self.room())), await track_record(study.goal.tool)
        count = int(min([most, *affordable]))
        reach = f"{most} more evaluations at most" + (f", and the budget covers about {count}" if count < most else "")
        outlook = [f"{reach}; expected time: {past.time_for(count)}"]
        if schedule.prioritize and revision() > 1:
            outlook.append(
                f"At least {schedule.focus:.0%} of each batch is prioritized, while such candidates are left."
            )
        if schedule.adapt_above:
            outlook.append(f"I will explore more while uncertainty is above {study.goal._show(schedule.adapt_above)}.")
        draft = await study._draft(_QUEUE, first, schedule) if allowed else None
        queue = [step.id for step in draft.plan.steps] if draft and draft.most_improvement is not None else []
        outlook.append(f"best next: {', '.join(queue)}" if queue else "The first batch is random, within these rules.")
        return {"text": text + outlook, "warnings": said, "rules": rules, "allocation": allocation, "outlook": outlook}

    async def fit(self, draft: Recommendation) -> Plan | str | None:
        """A batch runs unseen, so it is only ever cut: to the schedule's budget, and by what the Critic blocks.

        Gives the plan; or why the search must stop; or None if every step was blocked, and is marked as failed.
        """
        study = self.study
        assert study.schedule is not None
        budget = {unit: max(0, amount - study.spent[unit]) for unit, amount in study.schedule.usable.items()}
        critique = await critic(draft.plan.model_copy(update={"budget": budget}), study._tools)
        blocked = {finding.step: finding.text for finding in critique.blocking if finding.step}
        for step in (step for step in draft.plan.steps if step.id in blocked):
            study.observations.append(Observation(name=step.id, args=step.args, tags=step.tags, error=blocked[step.id]))
        if not (steps := [step for step in draft.plan.steps if step.id not in blocked]):
            return None
        for unit, most in (entry for f in critique.blocking if f.kind == "cost" for entry in f.fix.items()):
            while cost_of(steps, study._tools).get(unit, 0) > most + 1e-9:
                steps.pop()
        if not steps:
            return "its budget is spent, apart from the reserve"
        plan = draft.plan.model_copy(update={"steps": steps, "budget": budget})
        return study._review.keep(plan, "planner", "a batch under the schedule", draft.grounding)
