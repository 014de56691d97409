"""The Operator carries out exactly the approved version of a plan, and can stop it and take it back."""

from __future__ import annotations

import asyncio
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import PrivateAttr

from labwarden.account.calls import cost_of as cost_with_attempts
from labwarden.account.changes import Change, as_it_ran
from labwarden.define.agents import agent
from labwarden.define.signature import accepted
from labwarden.define.tools import Tool
from labwarden.errors import Error, Refused, ToolFailed, suggest
from labwarden.ledger.kinds.run import OutcomeFields
from labwarden.runtime.effects.notes import checkpoint, label, reason
from labwarden.runtime.effects.questions import edits
from labwarden.runtime.replay.call import Call, ToolCall, current_scope
from labwarden.runtime.undo import undo_tool
from labwarden.team import adjusting, recording
from labwarden.team.consulting import Model, advise
from labwarden.team.grounding import duration
from labwarden.team.nudges import Schedule
from labwarden.team.plans import ABORT_VARIABLES, Plan, Step
from labwarden.team.roles.critic import Provider, cost_of
from labwarden.team.roles.scout import outliers
from labwarden.team.space import Args, field_of, is_number
from labwarden.team.validation import Data
from labwarden.trust.actions import WORLD_CHANGING, unit_of
from labwarden.trust.budget import added_up
from labwarden.values.cel import Condition, ConditionError
from labwarden.values.decoding import decode, plain
from labwarden.values.encoding import encode_loosely

_FEWEST_TO_COMPARE = 8  # results, before one is called an anomaly


class Attempt(Data):
    provider: str
    path: str
    error: str | None = None
    refused: bool = False


@dataclass(frozen=True)
class _Changes:
    of: Mapping[str, Change] = field(compare=False)


def _differ(one: object, other: object) -> bool:
    return one is not other and plain(encode_loosely(one)) != plain(encode_loosely(other))


def _changes(step: Step, provider: Provider, ran: Args) -> _Changes:
    first = step.args if step._origin.args is None else step._origin.args
    try:
        was, now = (args | provider.signature.convert_units(args) for args in (first, ran))
    except ValueError:
        return _Changes({})
    names = [name for name in ran if name not in step.inputs and _differ(was.get(name), now[name])]
    schema = provider.signature.schema
    return _Changes({name: Change(was.get(name), now[name], "person", unit_of(schema, name)) for name in names})


class StepReport(Data):
    id: str
    status: Literal["ok", "failed", "refused", "skipped"]
    args: Args = {}
    """As it ran, with any edit by an approver."""
    result: Any = None
    error: str | None = None
    attempts: list[Attempt] = []
    cost: dict[str, float] = {}
    seconds: float = 0.0
    changed_world: bool = False
    _changes: _Changes = PrivateAttr(default_factory=lambda: _Changes({}))

    @property
    def title(self) -> str:
        """Its id, corrected where that names an argument which was edited, mended or set by a preference."""
        return as_it_ran(self.id, self._changes.of)

    @property
    def edited(self) -> str:
        """Those arguments, as in `temperature 500 → 450 K`. A report read back from the ledger has only `args`."""
        return ", ".join(f"{name} {change}" for name, change in self._changes.of.items())


class Rollback(Data):
    undone: list[str] = []
    #: By step, why it could not be taken back.
    not_undone: dict[str, str] = {}


class Report(Data):
    plan: str
    steps: list[StepReport]
    """In the order that they ended."""
    aborted: str | None = None
    rollback: Rollback | None = None
    anomalies: dict[str, str] = {}
    """By step, a number in its result that lies far from those of its tool's other steps."""

    def __getitem__(self, step: str) -> StepReport:
        return {report.id: report for report in self.steps}[step]

    @property
    def cost(self) -> dict[str, float]:
        return added_up(step.cost for step in self.steps)


@agent(role="operator", name="step", version="fc4e4914ac9b")  # the first release's: it makes the same calls
async def _step(step: Step, args: Args, providers: Sequence[Provider], outcome: Any) -> Any:
    """Raises if every provider fails, so that the grid and `locate --by step` count it as a failure."""
    label(step.id)
    here = current_scope("step").path
    for provider in providers:
        attempt = Attempt(provider=provider.name, path=f"{here}/{provider.name}#0")
        outcome.attempts.append(attempt)
        if isinstance(provider, Tool):
            adjusting.note_changes(provider, step, args)
        try:
            return await provider(**args)
        except (ToolFailed, Refused) as error:
            attempt.error, attempt.refused = str(error), isinstance(error, Refused)
            if attempt.refused or provider is providers[-1]:  # another provider is no way around a refusal
                raise
            reason(f"{provider.name} failed, so {step.id} falls back to the next provider: {error}")
        finally:
            outcome.changes.update(pair for edit in edits() for pair in edit.changes.items())
    return None


class _Outcome:
    """What a step did besides return or raise."""

    def __init__(self) -> None:
        self.attempts: list[Attempt] = []
        self.changes: Args = {}


class _Execution:
    def __init__(self, plan: Plan, tools: Sequence[Provider], model: Model | None) -> None:
        self.plan, self.tools, self.model = plan, {tool.name: tool for tool in tools}, model
        for name in (name for step in plan.steps for name in (step.tool, *step.fallback) if name not in self.tools):
            raise Refused("plan", f"{plan.title} needs the tool {name!r}, so nothing ran. {suggest(name, self.tools)}")
        self.report = Report(plan=plan.title, steps=[])
        self._ended = {step.id: asyncio.Event() for step in plan.steps}
        #: By tool and field, each step's number.
        self._numbers: defaultdict[tuple[str, str], dict[str, float]] = defaultdict(dict)
        self._places = asyncio.Semaphore(plan.parallel)
        # A status line lasts until its call has a result, so it hangs on the call that closes the plan.
        self._status_path = current_scope("operator").next_path("plan")

    async def run(self) -> Report:
        checkpoint(self.plan.title)
        await asyncio.gather(*map(self._take, self.plan.steps))
        await self._close()
        return self.report

    async def _close(self) -> None:
        async def perform(call: Call) -> OutcomeFields:
            return call.session.success(None)

        args = {"plan": self.plan.title, "steps": recording.fingerprint([(s.id, s.status) for s in self.report.steps])}
        call = Call(current_scope("operator"), "lookup", "report", args, perform)
        call.path = self._status_path
        await call.wait()

    async def _take(self, step: Step) -> None:
        for name in step.after:
            await self._ended[name].wait()
        async with self._places:
            lacking = [name for name in step.after if self.report[name].status != "ok"]
            if why := self.report.aborted or (lacking and f"it needs {lacking[0]}, which did not succeed"):
                self.report.steps.append(StepReport(id=step.id, status="skipped", error=str(why)))
            else:
                await self._perform(step)
        self._ended[step.id].set()

    async def _perform(self, step: Step) -> None:
        args = step.args | {k: field_of(self.report[name].result, at) for k, (name, at) in step.inputs.items()}
        outcome, done = _Outcome(), StepReport(id=step.id, status="ok")
        try:
            done.result = await _step(
                step, args, [self.tools[n] for n in dict.fromkeys([step.tool, *step.fallback])], outcome
            )
        except (ToolFailed, Refused) as error:
            done.status, done.error = "refused" if isinstance(error, Refused) else "failed", str(error)
        done.args, done.attempts = args | outcome.changes, outcome.attempts
        done._changes = _changes(step, self.tools[step.tool], done.args)
        self.report.steps.append(done)
        self.report.aborted = self.report.aborted or self._threshold(done)
        self._watch(step, done)
        paths = [attempt.path for attempt in done.attempts]
        account = await recording.look_up("progress", {"calls": paths}, lambda call: self._account(call, paths))
        done.cost, done.seconds, done.changed_world = account
        if done.status == "failed" and not self.report.aborted:
            task = "A step failed. Answer true if the rest of the plan should stop."
            if await advise(
                self.model, "operator", task, bool, {"plan": self.plan, "step": step.id, "error": done.error}
            ):
                self.report.aborted = f"the model stopped the plan after {step.id} failed"

    def _watch(self, step: Step, done: StepReport) -> None:
        """Flag anomalies as the results come. Only the plan's abort rule stops anything."""
        result = plain(encode_loosely(done.result))
        for name, value in result.items() if isinstance(result, Mapping) else [("result", result)]:
            if not is_number(value):
                continue
            numbers = self._numbers[step.tool, name]
            numbers[step.id] = float(value)
            steps, values = list(numbers), list(numbers.values())
            for number, score in outliers(values).items() if len(values) >= _FEWEST_TO_COMPARE else ():
                if steps[number] not in self.report.anomalies:
                    why = f"its {name} of {values[number]:.4g} is {score:+.1f} robust standard deviations from the rest"
                    self.report.anomalies[steps[number]] = why
                    reason(f"Anomaly in {steps[number]}: {why}.")

    def _threshold(self, done: StepReport) -> str | None:
        abort, failures = self.plan.abort, sum(step.status in ("failed", "refused") for step in self.report.steps)
        if abort.max_failures is not None and failures > abort.max_failures:
            return f"{failures} step(s) failed, and the plan allows {abort.max_failures}"
        try:
            data = plain(encode_loosely({"result": done.result, "args": done.args}))
            crossed = abort.when and done.status == "ok" and Condition(abort.when, ABORT_VARIABLES).holds(data)
        except ConditionError as error:
            return f"`{abort.when}` could not be evaluated for {done.id}: {error}"
        return f"{done.id} met `{abort.when}`" if crossed else None

    def _account(self, call: Call, paths: Sequence[str]) -> tuple[dict[str, float], float, bool]:
        """What a step's calls cost and took. It also brings the status line up to date."""
        results = call.session.journal.results
        delegated = tuple(f"{path}/" for path in paths if path not in results)
        entries = [results[path] for path in paths if path in results]
        entries += [entry for path, entry in results.items() if path.startswith(delegated)] if delegated else []
        seconds = sum(entry.get("walltime_s", 0.0) for entry in entries)
        ended, steps = len(self.report.steps), len(self.plan.steps)
        usual = (seconds + sum(step.seconds for step in self.report.steps)) / ended
        eta = duration(usual * math.ceil((steps - ended) / self.plan.parallel))
        note = f"{self.plan.title}: {ended} of {steps} steps" + (f", about {eta} left" if ended < steps else "")
        if flagged := list(self.report.anomalies):
            note += f"; anomalies in {', '.join(flagged[:3])}{', …' if flagged[3:] else ''}"
        call.session.recorder.add(
            {"kind": "progress", "path": self._status_path, "fraction": ended / steps, "note": note}
        )
        acted = (entry for entry in entries if entry.get("executed") and not entry.get("not_done"))
        cost = added_up(map(cost_with_attempts, entries))
        return cost, seconds, any(entry.get("effect") in WORLD_CHANGING for entry in acted)


@agent(role="operator")
async def roll_back(report: Report, tools: Sequence[Provider]) -> Rollback:
    """Take back a plan's reversible steps, newest first and through the gate."""
    by_name, rollback, stuck = {tool.name: tool for tool in tools}, Rollback(), None
    for step in (step for step in reversed(report.steps) if step.changed_world):
        tool = by_name[step.attempts[-1].provider]
        if stuck:  # earlier steps may depend on that one being taken back first
            rollback.not_undone[step.id] = f"{stuck} was not undone"
        elif not isinstance(tool, Tool) or tool.undo is None or tool.declared_effect == "irreversible":
            rollback.not_undone[step.id] = "it is irreversible, or its tool has no `undo=`"
        elif step.status != "ok":
            rollback.not_undone[step.id] = "it failed part-way, so what it changed is unknown"
        else:
            undo, given = undo_tool(tool), {**tool.read_arguments(step.args), "result": step.result}
            call = ToolCall(current_scope("roll_back"), undo, (), accepted(undo.function, given))
            call.extra["undoes_path"] = step.attempts[-1].path
            try:
                await call.wait()
                rollback.undone.append(step.id)
            except Error as error:
                stuck, rollback.not_undone[step.id] = step.id, str(error)
            for failed in (attempt for attempt in step.attempts[:-1] if isinstance(by_name[attempt.provider], Tool)):
                if getattr(by_name[failed.provider], "declared_effect", None) not in ("read", "sandboxed"):
                    rollback.not_undone[f"{step.id} on {failed.provider}"] = "it failed, and may have changed something"
    return rollback


async def run_steps(plan: Plan, tools: Sequence[Provider], *, model: Model | None = None) -> Report:
    """In any agent: carry out a plan that needs no approval of its own. Each call still goes through the gate."""
    report = await _Execution(plan, tools, model).run()
    if report.aborted:
        reason(f"Aborted {plan.title}: {report.aborted}.")
        report.rollback = await roll_back(report, tools)
    return report


def _was_approved(call: Call, wanted: Plan | Schedule) -> bool:
    journal = call.session.journal
    for entry in journal.results.values():
        if entry["type"] == "plan" and entry["status"] == "ok":
            found = decode(journal.unpack(entry["result"]), may_import=True)
            if type(found) is type(wanted) and _digest(found) == _digest(wanted):
                return True
    return False


def _digest(value: Plan | Schedule) -> str:
    return value.digest if isinstance(value, Plan) else recording.fingerprint(value.model_dump())


@agent(role="operator")
async def operator(
    plan: Plan, tools: Sequence[Provider], *, under: Schedule | None = None, model: Model | None = None
) -> Report:
    """Carry out a plan that a person approved in this run, or a batch `under` a schedule that they approved.

    A model may stop the plan after a failure, and can change nothing in it.
    """
    covering = under or plan
    if not await recording.look_up("approval", {"of": _digest(covering)}, lambda call: _was_approved(call, covering)):
        what = "Its schedule" if under else "This version"
        raise Refused("plan", f"{plan.title} did not run. {what} is not one that a person approved in this run.")
    if under and any(cost > under.usable.get(unit, cost) + 1e-9 for unit, cost in cost_of(plan.steps, tools).items()):
        raise Refused("plan", f"{plan.title} did not run. It costs more than its schedule allows.")
    return await run_steps(plan, tools, model=model)
