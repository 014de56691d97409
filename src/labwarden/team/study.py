"""A study: one goal, its candidates, and the team that works on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from labwarden.errors import BadInput, suggest
from labwarden.runtime.effects import reason
from labwarden.runtime.knobs import knob
from labwarden.runtime.tools import Tool
from labwarden.team.board import Board, Card
from labwarden.team.consulting import Model
from labwarden.team.grounding import Grounding, Recommendation, record_outcome
from labwarden.team.nudges import Nudge, Schedule
from labwarden.team.plans import Abort, Plan
from labwarden.team.reviewing import Review
from labwarden.team.roles.analyst import Summary, analyst
from labwarden.team.roles.critic import Provider
from labwarden.team.roles.operator import Report, operator, roll_back
from labwarden.team.roles.planner import planner
from labwarden.team.roles.scout import scout
from labwarden.team.space import Args, Candidate, Features, Goal, Observation, field_of, is_number, plain_features
from labwarden.team.steering import Steering
from labwarden.team.surrogate import FEWEST_OBSERVATIONS


@dataclass
class Outcome:
    report: Report
    #: Whether the recommendation's claim held. None if it was not put to the test.
    held: bool | None = None
    #: The undo path ran, and these are the version that it restored and what the planner recommends now.
    reverted: bool = False
    restored: Plan | None = None
    instead: Recommendation | None = None


class Study:
    """Make it inside an agent. It holds what the roles hand to each other, and replays with the run."""

    def __init__(
        self,
        goal: Goal,
        candidates: Sequence[Candidate],
        tools: Sequence[Provider],
        *,
        observations: Sequence[Observation] = (),
        features: Features = plain_features,
        abort: Abort | None = None,
        board: str | None = None,
        model: Model | None = None,
    ) -> None:
        by_name = {tool.name: tool for tool in tools}
        for name in (name for name in (goal.tool, *goal.fallback) if name not in by_name):
            raise BadInput(f"The goal names {name!r}, which is not among the tools. {suggest(name, by_name)}")
        if twice := [name for name, count in Counter(one.name for one in candidates).items() if count > 1]:
            raise BadInput(f"Two candidates are called {twice[0]!r}. Rename one.")
        self.goal, self.tools, self.tool = goal, list(tools), by_name[goal.tool]
        self.features, self.model, self.board = features, model, Board(board) if board else None
        self.candidates = [self._in_tool_units(candidate) for candidate in candidates]
        self.observations, self.abort = list(observations), abort
        self.plans = Review(self.tools, goal, self.candidates, model)
        #: The last plan whose claim held, which is where an undo path leads.
        self.baseline: Plan | None = None
        self.schedule: Schedule | None = None
        self.spent: Counter[str] = Counter()
        #: Why `search` ended.
        self.stopped = ""
        self._cards: list[Card] = []
        self._unfit: set[str] = set()

    def _read(self, args: Args) -> Args:
        read = (
            self.tool.read_arguments(args) if isinstance(self.tool, Tool) else self.tool.signature.read_arguments(args)
        )
        return {name: read.get(name, value) for name, value in args.items()}

    def _in_tool_units(self, candidate: Candidate) -> Candidate:
        try:
            args = self._read(candidate.args)
            self.features(args)
        except ValueError as error:
            raise BadInput(f"The candidate {candidate.name!r} does not fit {self.tool.name}: {error}.") from None
        return candidate.model_copy(update={"args": args})

    @property
    def untried(self) -> list[Candidate]:
        """Without those that were dismissed from the board, or assigned to someone other than the planner."""
        withheld = {card.title for card in self._cards if card.state != "done" and not card.is_for_planner}
        gone = withheld | {observation.name for observation in self.observations}
        return [candidate for candidate in self.candidates if candidate.name not in gone]

    async def draw_from_board(self) -> list[str]:
        """Add its candidates to the study's. Gives the names of those to take first."""
        self._cards = await self.board.cards() if self.board else []
        for card in (card for card in self._cards if card.is_for_planner and card.args is not None):
            if card.title not in {*self._unfit, *(candidate.name for candidate in self.candidates)}:
                try:
                    posted = Candidate(name=card.title, args=card.args or {}, tags=card.tags)
                    self.candidates.append(self._in_tool_units(posted))
                except BadInput as error:
                    self._unfit.add(card.title)
                    reason(f"Card {card.id} is left on the board. {error}")
        return [card.title for card in self._cards if card.is_for_planner and (card.rank or card.assignee)]

    async def draft(self, size: int, first: Sequence[str] = (), schedule: Schedule | None = None) -> Recommendation:
        """What the planner would do next. It is not yet a version."""
        draft = await planner(
            self.goal,
            self.untried,
            self.tools,
            self.observations,
            size=size,
            first=first,
            schedule=schedule,
            baseline=self.baseline,
            version=self.plans.next_version,
            features=self.features,
            model=self.model,
        )
        draft.plan.abort = self.abort or draft.plan.abort
        return draft

    async def recommend(self, size: int = 4, first: Sequence[str] = ()) -> Recommendation:
        """The next plan, with its grounding. `first` names candidates to take whatever the surrogate says."""
        known = [candidate.name for candidate in self.candidates]
        for name in (name for name in first if name not in known):
            raise BadInput(f"There is no candidate {name!r}. {suggest(name, known)}")
        draft = await self.draft(size, [*first, *await self.draw_from_board()], self.schedule)
        draft.plan = self.plans.keep(draft.plan, "planner", "a recommendation", draft.grounding)
        return draft

    async def carry_out(self, recommendation: Recommendation, approvals: int = 1) -> Outcome:
        """Critique, approval and execution. A result past its bound takes the undo path, and plans again."""

        async def ground(version: Plan) -> Grounding | None:
            """A revision may have dropped the very step that the first grounding was about."""
            nonlocal recommendation
            if version.steps != recommendation.plan.steps:
                pool = {candidate.name for candidate in self.untried}
                if not (names := [step.id for step in version.steps if step.id in pool]):
                    return None
                recommendation = await self.draft(len(names), names)
            return recommendation.grounding

        plan = await self.plans.approve(recommendation.plan, approvals, ground)
        outcome = await self._settle(plan, recommendation, await operator(plan, self.tools, model=self.model))
        if outcome.reverted and self.untried:
            outcome.instead = await self.recommend(len(recommendation.plan.steps))
        return outcome

    async def _observe(self, plan: Plan, report: Report) -> None:
        self.spent.update(report.cost)
        for step in (step for step in plan.steps if report[step.id].status != "skipped"):
            done = report[step.id]
            value = field_of(done.result, self.goal.measure)
            error = done.error or (
                None if is_number(value) else f"its {self.goal.measure or 'result'} is {value!r:.60}"
            )
            args = done.args if error else self._read(done.args)
            measured = None if error else float(value)
            self.observations.append(Observation(name=step.id, args=args, tags=step.tags, value=measured, error=error))
            for card in (card for card in self._cards if card.title == step.id and card.is_for_planner):
                assert self.board is not None
                await self.board.finish(card, error or self.goal.show(value))

    def _test_claim(self, recommendation: Recommendation, report: Report) -> bool | None:
        """A claim is tested only if its step ran as it was recommended."""
        lead, undo = recommendation.plan.steps[0], recommendation.grounding.undo
        done = next((step for step in report.steps if step.id == lead.id and step.args == lead.args), None)
        if done is None or done.status in ("skipped", "refused"):
            return None
        if undo.predicted is None or undo.bound is None or done.status != "ok":
            return done.status == "ok"
        value = field_of(done.result, self.goal.measure)
        return is_number(value) and bool(abs(value - undo.predicted) <= undo.bound)

    async def _settle(self, plan: Plan, recommendation: Recommendation, report: Report) -> Outcome:
        await self._observe(plan, report)
        grounding = recommendation.grounding
        outcome = Outcome(report, self._test_claim(recommendation, report))
        if outcome.held is not None:
            ran = [step for step in report.steps if step.status in ("ok", "failed")]
            counts = {"steps": len(ran), "succeeded": sum(step.status == "ok" for step in ran)}
            claim = {"tool": self.goal.tool, "confidence": grounding.confidence, "held": outcome.held}
            await record_outcome(**claim, **counts, seconds=sum(step.seconds for step in ran))
        if outcome.held is False and grounding.undo.bound is not None:
            reason(why := f"It did not hold that {grounding.claim}, so the undo path runs.")
            outcome.reverted = True
            if report.rollback is None and any(step.changed_world for step in report.steps):
                report.rollback = await roll_back(report, self.tools)
            if (version := grounding.undo.revert_to) is not None:
                outcome.restored = self.baseline = self.plans.versions[version]
                self.plans.keep(self.baseline, "undo path", f"Back to v{version}. {why}")
        elif not report.aborted:
            self.baseline = plan
        return outcome

    async def summarise(self, plot: bool = False) -> Summary:
        """The Analyst's summary. With a board, the Scout posts its anomalies there, and the widest gaps."""
        shared = {"features": self.features, "model": self.model}
        summary = await analyst(self.goal, self.observations, plot=plot, **shared)  # type: ignore[arg-type]
        if self.board:
            seen = {"observations": self.observations, "candidates": self.untried, "anomalies": summary.anomalies}
            await scout(**seen, board=self.board.name, **shared)  # type: ignore[arg-type]
        return summary

    async def search(self, nudge: Nudge | None = None, *, batch: int = 4, evaluations: int = 40) -> None:
        """Evaluate batch after batch under a schedule that a person approves, hearing nudges between batches.

        It stops by the budget, and by the knobs `max_evaluations` and `min_improvement`.
        """
        steering, before = Steering(self), len(self.observations)

        async def stopping_rules() -> tuple[int, float]:
            return await knob("max_evaluations", evaluations, min=0), await knob("min_improvement", 0.0, min=0)

        await stopping_rules()  # a knob can be turned once it has been read
        await steering.begin(nudge or Nudge())
        while True:
            await steering.listen()
            assert self.schedule is not None
            most, least = await stopping_rules()
            room = most - (len(self.observations) - before)
            first = await self.draw_from_board()
            if room < 1 or not self.untried:
                self.stopped = "it reached its limit of evaluations" if self.untried else "no candidate is left"
                break
            known = sum(observation.value is not None for observation in self.observations)
            size = min(room, max(batch, FEWEST_OBSERVATIONS - known))
            draft = await self.draft(size, first, self.schedule)
            asked_for = draft.plan.steps[0].id in first
            if draft.most_improvement is not None and draft.most_improvement < least and not asked_for:
                self.stopped = f"no candidate is expected to improve on the best by {self.goal.show(least)}"
                break
            if (plan := await steering.fit(draft)) is None:
                continue
            if isinstance(plan, str):
                self.stopped = plan
                break
            report = await operator(plan, self.tools, under=self.schedule, model=self.model)
            await self._settle(plan, draft, report)
            if report.aborted:
                self.stopped = f"{plan.title} was aborted: {report.aborted}"
                break
        reason(f"The search stops: {self.stopped}.")
