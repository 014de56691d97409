"""A study: one goal, its candidates, and the team that works on it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from labwarden.define.tools import Tool
from labwarden.errors import BadInput, suggest
from labwarden.runtime.effects.knobs import knob
from labwarden.runtime.effects.notes import reason
from labwarden.runtime.revisions import revision
from labwarden.team import recording
from labwarden.team.consulting import Model
from labwarden.team.drawing import Drawing
from labwarden.team.grounding import Grounding, Recommendation, record_claim
from labwarden.team.nudges import Nudge, Schedule
from labwarden.team.plans import Abort, Plan
from labwarden.team.reviewing import Review, true_of
from labwarden.team.roles.analyst import Summary, analyst
from labwarden.team.roles.archivist import earlier_results
from labwarden.team.roles.critic import Provider, cost_of
from labwarden.team.roles.operator import Report, operator, roll_back
from labwarden.team.roles.planner import planner, step_for
from labwarden.team.roles.scout import scout
from labwarden.team.space import Args, Candidate, Features, Goal, Observation, field_of, is_number, plain_features
from labwarden.team.steering import Steering
from labwarden.team.surrogate import FEWEST_OBSERVATIONS
from labwarden.team.validation import Data


class Outcome(Data):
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
        self.goal, self._tools, self._tool = goal, list(tools), by_name[goal.tool]
        self._features, self._model, self._drawing = features, model, Drawing(self, board)
        self.candidates = [self._in_tool_units(candidate) for candidate in candidates]
        self.observations, self._abort = list(observations), abort
        self._review = Review(self._tools, goal, self.candidates, model, lambda: self._drawing.permitted(self.schedule))
        #: The last plan whose claim held, which is where an undo path leads.
        self._baseline: Plan | None = None
        self.schedule: Schedule | None = None
        self.spent: Counter[str] = Counter()
        #: Why `search` ended.
        self.stopped = ""

    def _read(self, args: Args) -> Args:
        read = (
            self._tool.read_arguments(args)
            if isinstance(self._tool, Tool)
            else self._tool.signature.read_arguments(args)
        )
        return {name: read.get(name, value) for name, value in args.items()}

    def _in_tool_units(self, candidate: Candidate) -> Candidate:
        try:
            args = self._read(candidate.args)
            self._features(args)
        except ValueError as error:
            raise BadInput(f"The candidate {candidate.name!r} does not fit {self._tool.name}: {error}.") from None
        return candidate.model_copy(update={"args": args})

    @property
    def untried(self) -> list[Candidate]:
        """Without those that the schedule excludes, or that the board has dismissed or given to someone else."""
        return self._drawing.allowed(self.schedule)

    async def recall(self) -> list[Observation]:
        """Take up what other runs found for these candidates with this version of the tool, so as not to repeat it."""
        if not isinstance(self._tool, Tool):
            raise BadInput(f"{self._tool.name} is an agent, and only a tool's results can be recalled.")
        pool, recalled = self.untried, []
        for number, result in (await earlier_results(self._tool, [one.args for one in pool])).items():
            if is_number(value := field_of(result, self.goal.measure)):
                recalled.append(Observation(**dict(pool[number]), value=float(value)))
        self.observations += recalled
        reason(f"Earlier runs have the results of {len(recalled)} of the {len(pool)} untried candidates.")
        return recalled

    async def _draft(self, size: int, first: Sequence[str] = (), schedule: Schedule | None = None) -> Recommendation:
        """What the planner would do next. It is not yet a version."""
        drawing = self._drawing
        pool = {one.name: one for one in drawing.allowed(schedule or self.schedule, first)}
        draft = await planner(
            self.goal,
            [drawing.as_run(one) for one in pool.values()],
            self._tools,
            self.observations,
            size=size,
            first=first,
            schedule=schedule,
            baseline=self._baseline,
            version=self._review.next_version,
            features=self._features,
            model=self._model,
        )
        if drawing.preferred:  # the planner predicted for these as they will run, and must not correct them twice
            draft.plan.steps = [
                drawing.preferred.get(s.id) or step_for(self.goal, pool[s.id]) for s in draft.plan.steps
            ]
            draft.grounding = true_of(draft.plan, draft.grounding)
            draft.grounding.cost = cost_of(draft.plan.steps, self._tools)
        draft.plan.abort = self._abort or draft.plan.abort
        return draft

    async def recommend(self, size: int = 4, *, first: Sequence[str] = ()) -> Recommendation:
        """The next plan, with its grounding. `first` names candidates to take whatever the surrogate says."""
        known = [candidate.name for candidate in self.candidates]
        for name in (name for name in first if name not in known):
            raise BadInput(f"There is no candidate {name!r}. {suggest(name, known)}")
        draft = await self._draft(size, [*first, *await self._drawing.refresh()], self.schedule)
        draft.plan = self._review.keep(draft.plan, "planner", "a recommendation", draft.grounding)
        return draft

    async def carry_out(self, recommendation: Recommendation, *, approvals: int = 1) -> Outcome:
        """Critique, approval and execution. A result past its bound takes the undo path, and plans again."""

        async def ground(version: Plan) -> Grounding | None:
            """A revision may have dropped the very step that the first grounding was about."""
            nonlocal recommendation
            if version.steps != recommendation.plan.steps:
                pool = {one.name for one in self._drawing.allowed(self.schedule, [step.id for step in version.steps])}
                if not (names := [step.id for step in version.steps if step.id in pool]):
                    return None
                recommendation = await self._draft(len(names), names)
            return recommendation.grounding

        plan = await self._review.approve(recommendation.plan, approvals, ground)
        outcome = await self._settle(plan, recommendation, await operator(plan, self._tools, model=self._model))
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
            name = step.id if revision() == 1 else done.title
            self.observations.append(Observation(name=name, args=args, tags=step.tags, value=measured, error=error))
            await self._drawing.finish(step.id, self.observations[-1])

    def _outcome_text(self, seen: Observation) -> str:
        return seen.error or "it failed" if seen.value is None else self.goal._show(seen.value)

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
        outcome = Outcome(report=report, held=self._test_claim(recommendation, report))
        if outcome.held is not None:
            ran = [step for step in report.steps if step.status in ("ok", "failed")]
            succeeded, seconds = sum(step.status == "ok" for step in ran), sum(step.seconds for step in ran)
            await record_claim(self.goal.tool, grounding.confidence, outcome.held, len(ran), succeeded, seconds)
        if outcome.held is False and grounding.undo.bound is not None:
            reason(why := f"It did not hold that {grounding.claim}, so the undo path runs.")
            outcome.reverted = True
            if report.rollback is None and any(step.changed_world for step in report.steps):
                report.rollback = await roll_back(report, self._tools)
            if (version := grounding.undo.revert_to) is not None:
                outcome.restored = self._baseline = self._review.versions[version]
                self._review.keep(self._baseline, "undo path", f"Back to v{version}. {why}")
        elif not report.aborted:
            self._baseline = plan
        return outcome

    async def summarize(self, *, plot: bool = False) -> Summary:
        """The Analyst's summary. With a board, the Scout posts its anomalies there, and the widest gaps."""
        summary = await analyst(self.goal, self.observations, plot=plot, features=self._features, model=self._model)
        if board := self._drawing.board:
            await scout(
                observations=self.observations,
                candidates=self.untried,
                anomalies=summary.anomalies,
                board=board.name,
                features=self._features,
                model=self._model,
            )
        return summary

    async def search(self, nudge: Nudge | None = None, *, batch: int = 4, evaluations: int = 40) -> None:
        """Evaluate batch after batch under a schedule that a person approves, hearing nudges between batches.

        It stops by the budget, and by the knobs `max_evaluations` and `min_improvement`.
        """
        if batch < 1:
            raise BadInput(f"A batch has 1 evaluation or more, not {batch}.")
        steering = Steering(self, evaluations, batch)
        await knob("min_improvement", 0.0, min=0)  # a knob can be turned once it has been read
        await steering.begin(nudge or Nudge())
        while True:
            await steering.listen()
            assert self.schedule is not None
            room, least = await steering.room(), await knob("min_improvement", 0.0, min=0)
            first = await self._drawing.refresh()
            if room < 1 or not self.untried:
                self.stopped = "it reached its limit of evaluations" if self.untried else "no candidate is left"
                break
            known = sum(observation.value is not None for observation in self.observations)
            size = min(room, max(batch, FEWEST_OBSERVATIONS - known))
            draft = await self._draft(size, first, self.schedule)
            asked_for = draft.plan.steps[0].id in first
            if draft.most_improvement is not None and draft.most_improvement < least and not asked_for:
                self.stopped = f"no candidate is expected to improve on the best by {self.goal._show(least)}"
                break
            if (plan := await steering.fit(draft)) is None:
                continue
            if isinstance(plan, str):
                self.stopped = plan
                break
            report = await operator(plan, self._tools, under=self.schedule, model=self._model)
            await self._settle(plan, draft, report)
            if report.aborted:
                self.stopped = f"{plan.title} was aborted: {report.aborted}"
                break
        reason(f"The search stops: {self.stopped}.")
        recording.note("searched", self.stopped)
