"""What a contract would have said of calls that are on record. Nothing runs, and nothing is stored."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from labwarden.errors import Refused
from labwarden.ledger.records import Fields
from labwarden.trust.actions import Actor, Effect, Schema, ToolFacts
from labwarden.trust.admission import SLACK
from labwarden.trust.bounds import source_problem
from labwarden.trust.contract import parse_rate
from labwarden.trust.escalation import Rules
from labwarden.trust.gate import Gate, Policy
from labwarden.trust.schedule import next_opening
from labwarden.values.canonical import Json
from labwarden.values.decoding import decode, plain
from labwarden.values.units import show

_BY_ALARM = {"notify": "notifies", "pause": "pauses", "ask": "asks", "abort": "aborts", "abort-and-undo": "aborts"}


@dataclass(eq=False)
class RememberedTool:
    """A tool whose code is gone, as the ledger knows it."""

    name: str
    declared_effect: Effect | None
    schema: Schema
    undoes: str | None = None
    cost: Any = None
    rehearse: Any = True  # unknown, so a rule that needs a stand-in is taken at its word


@dataclass
class PastCall:
    run: str
    campaign: str
    actor: Actor
    tool: ToolFacts
    #: The call's record, which is its result if it has one.
    entry: Fields
    args: Json
    result: Json
    cost: dict[str, float]

    @property
    def started(self) -> float:
        return float(self.entry["at"] - self.entry.get("walltime_s", 0))


class Verdict(NamedTuple):
    """Kinds: refused, aborts, pauses, asks, proposal, rehearsed, waits, notifies."""

    kind: str
    why: str
    #: What sets this verdict apart from another of its kind.
    detail: Any = None


class Trial:
    """Give it calls in the order that they started. Every request is taken to be approved at once."""

    def __init__(self) -> None:
        self._spent = defaultdict[str, Counter[str]](Counter)
        self._outcomes = defaultdict[tuple[str, str], list[bool]](list)
        self._steps = Counter[tuple[str, str]]()
        self._streaks = Counter[tuple[str, str]]()
        self._starts = defaultdict[str, list[float]](list)
        self._ends = defaultdict[str, list[float]](list)

    def judge(self, gate: Gate, call: PastCall) -> list[Verdict]:
        """An empty list means that the call simply runs."""
        policy = gate.policy(call.tool, call.actor)
        try:
            self._refuse(gate, policy, call)
        except Refused as refused:
            return [Verdict("refused", str(refused), refused.code)]
        verdicts = list(self._alarms(gate, policy.before, call, is_after=False))
        if policy.rules.mode == "dry-run":
            return [*verdicts, Verdict("rehearsed", "only its stand-in runs")]
        verdicts += [*self._asks(policy, call), *self._waits(gate, policy, call)]
        self._spent[call.campaign].update(call.cost)
        if call.entry.get("executed"):
            succeeded = call.entry["status"] == "ok"
            self._outcomes[call.run, policy.tool].append(succeeded)
            for actor, _ in policy.earners:
                self._streaks[actor.name, actor.version] = (self._streaks[actor.name, actor.version] + 1) * succeeded
            sources = [(source["uri"], source["digest"]) for source in call.entry.get("sources", ())]
            if problem := source_problem(policy.rules, sources, bool(call.result)):
                verdicts.append(Verdict("refused", problem, "source"))
            verdicts += self._alarms(gate, policy.after, call, is_after=True)
        return verdicts

    def _refuse(self, gate: Gate, policy: Policy, call: PastCall) -> None:
        policy.check(decode(call.args) if policy.bounds else {})
        if policy.rules.options and "pick" not in call.entry:
            raise Refused("options", "the agent offered no options")
        if not all(self._outcomes[call.run, policy.tool][: policy.rules.canary or 0]):
            raise Refused("canary", "its canary call failed")
        if any(next_opening(windows, call.started, gate.timezone) is None for windows in policy.windows):
            raise Refused("window", "it has no time window left")
        for unit, amount in call.cost.items():
            if unit in gate.budget and self._spent[call.campaign][unit] + amount > gate.budget[unit] * SLACK:
                raise Refused("budget", f"it does not fit the budget of {show(gate.budget[unit], unit)}")

    def _asks(self, policy: Policy, call: PastCall) -> Iterator[Verdict]:
        need = policy.need
        for actor, wanted in policy.earners:
            if self._streaks[actor.name, actor.version] < wanted:
                need = need.plus(f"{actor.name} proposes until {wanted} calls in a row succeed", proposal=True)
        if need.approvals:
            approvers = policy.rules.approvers and sorted(policy.rules.approvers)
            why = "; ".join(need.why) + (f", from {', '.join(approvers)}" if approvers else "")
            yield Verdict("proposal" if need.proposal else "asks", why, (need.approvals, str(approvers)))
        for key, every in policy.check_ins.items():
            if (steps := self._steps[call.run, key]) and steps % every == 0:
                yield Verdict("asks", f"{key} checks in after every {every} calls", "check-in")
            self._steps[call.run, key] += 1

    def _waits(self, gate: Gate, policy: Policy, call: PastCall) -> Iterator[Verdict]:
        rules, now, starts = policy.rules, call.started, self._starts[policy.tool]
        if any(next_opening(windows, now, gate.timezone) != now for windows in policy.windows):
            yield Verdict("waits", "its time window is closed", "window")
        if rules.rate:
            most, period = parse_rate(rules.rate)
            if len(starts) >= most and starts[-most] > now - period:
                yield Verdict("waits", f"it is limited to {rules.rate}", "rate")
        ends = self._ends[policy.tool] = [end for end in self._ends[policy.tool] if end > now]
        if rules.max_concurrent and len(ends) >= rules.max_concurrent:
            yield Verdict("waits", f"it takes {rules.max_concurrent} at a time", "places")
        starts.append(now)
        ends.append(call.entry["at"])

    def _alarms(self, gate: Gate, rules: Rules | None, call: PastCall, is_after: bool) -> Iterator[Verdict]:
        if rules is None:
            return
        outcomes, spent = self._outcomes[call.run, call.tool.name], self._spent[call.campaign]
        failures = outcomes.count(False)
        facts = {
            "tool": call.tool.name,
            "agent": call.actor.name,
            "args": plain(call.args),
            "cost": call.cost,
            "budget": gate.budget,
            "spend": {unit: float(spent[unit]) for unit in {*gate.budget, *spent, *call.cost}},
            "calls": len(outcomes),
            "failures": failures,
            "failure_rate": failures / len(outcomes) if outcomes else 0.0,
        }
        if is_after:
            facts |= {"result": plain(call.result), "error": call.entry.get("error")}
        for alarm in rules.alarms(facts, has_result="result" in call.entry):
            yield Verdict(_BY_ALARM[alarm.do], alarm.why, (alarm.do, is_after))
