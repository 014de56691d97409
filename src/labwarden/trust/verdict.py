"""The one verdict on a call: refuse, wait, ask or go. It stores nothing, waits for nothing and reads no clock.

A live run, a preview, what-if, the Critic and `contract test` differ only in where the facts come from. A live run
takes `judge` in its two halves: `permit` before people are asked, and `admit` in the transaction of the intent.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from labwarden.errors import Refused
from labwarden.ledger.kinds.run import Ending
from labwarden.ledger.records import timestamp
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.budget import Amounts, Purse
from labwarden.trust.contract import parse_rate
from labwarden.trust.escalation import Alarm, Rules
from labwarden.trust.facts import Facts
from labwarden.trust.gate import Gate, Need, Policy
from labwarden.trust.schedule import next_opening
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain

_BY_ALARM = {"notify": "notifies", "pause": "pauses", "ask": "asks", "abort": "aborts", "abort-and-undo": "aborts"}


@dataclass(slots=True)
class Subject:
    """A call, and what its run has done before it."""

    gate: Gate
    policy: Policy
    run: str
    campaign: str
    name: str
    agent: str
    #: Encoded, and then as the tool would get them.
    args: Json
    values: Mapping[str, object]
    #: Gives the estimate, or refuses. It is the user's code, so it sees only arguments that are within their bounds.
    price: Callable[[], Amounts]
    #: The arguments as they were written, for messages.
    typed: Mapping[str, object] | None = None
    #: Units that the tool is known to charge.
    charges: Collection[str] = ()
    offers_options: bool = False
    rehearsed: bool = False
    #: Whether each of the run's calls of this tool succeeded, and how many did not.
    outcomes: Sequence[bool] = ()
    failures: int = 0
    #: By contract entry, the calls made since a person last looked.
    unseen: Mapping[str, int] = field(default_factory=dict)
    #: The ancestor of a fork that has really made this call.
    repeats: str | None = None
    ask_each: bool = False

    def purses(self, facts: Facts) -> list[Purse]:
        return self.gate.purses(facts, self.run, self.campaign)


class Queued(NamedTuple):
    """The call may start later: at `until`, or when a call of one of `holders` (run ids) ends."""

    rule: str
    why: str
    until: float | None = None
    holders: tuple[str, ...] = ()


class Ground(NamedTuple):
    """Kinds: refused, aborts, pauses, asks, proposal, rehearsed, waits, notifies."""

    kind: str
    why: str
    #: What sets it apart from another of its kind.
    detail: object = None


@dataclass(slots=True)
class Verdict:
    need: Need
    estimate: Amounts = field(default_factory=dict)
    alarms: Sequence[Alarm] = ()
    #: Nobody is asked.
    refusal: Refused | None = None
    #: A live run meets this only once people have approved, since until then the facts may change.
    late_refusal: Refused | None = None
    #: The contract entry that must check in first.
    check_in: str | None = None
    queued: Queued | None = None

    def grounds(self, call: Subject) -> list[Ground]:
        """Everything that keeps the call from simply running."""
        if (refusal := self.refusal or self.late_refusal) and refusal.code != "aborted":
            return [Ground("refused", str(refusal), refusal.code)]
        need, rules, found = self.need, call.policy.rules, alarm_grounds(self.alarms, is_after=False)
        if call.rehearsed or refusal:
            return found + [Ground("rehearsed", "only its stand-in runs")] * (not refusal)
        found = [ground for ground in found if ground.kind != "asks"]
        if need.approvals:
            why = "; ".join(need.why) + (f", from {', '.join(sorted(rules.approvers))}" if rules.approvers else "")
            terms = (need.approvals, need.grantable, tuple(sorted(rules.approvers or ())))
            found.append(Ground("proposal" if need.proposal else "asks", why, terms))
        if self.check_in:
            why = f"{self.check_in} checks in after every {call.policy.check_ins[self.check_in]} calls"
            found.append(Ground("asks", why, "check-in"))
        return [*found, Ground("waits", self.queued.why, self.queued.rule)] if self.queued else found


def in_words(grounds: Sequence[Ground]) -> str:
    return ", ".join(dict.fromkeys(ground.kind for ground in grounds)) or "runs"


def alarm_grounds(alarms: Sequence[Alarm], is_after: bool) -> list[Ground]:
    return [Ground(_BY_ALARM[alarm.do], alarm.why, (alarm.do, is_after)) for alarm in alarms]


def judge(call: Subject, facts: Facts, now: float) -> Verdict:
    verdict = permit(call, facts)
    if not (verdict.refusal or verdict.late_refusal or call.rehearsed):
        try:
            verdict.queued = admit(call, verdict.estimate, facts, now)
        except Refused as refused:
            verdict.late_refusal = refused
    return verdict


def permit(call: Subject, facts: Facts) -> Verdict:
    """Whether the call is allowed, and whom it must ask."""
    policy, verdict = call.policy, Verdict(call.policy.need)
    try:
        policy.check(call.values, call.typed)
        if policy.rules.options and not call.offers_options:
            problem = "the contract wants a person to pick between two options. Offer them with lw.choose"
            raise Refused("options", f"{call.name} refused: {problem}.")
        verdict.estimate = call.price()
        if verdict.estimate:
            call.gate.check_units(call.name, verdict.estimate)
        if policy.before is not None:
            verdict.alarms = alarms_of(policy.before, call, verdict.estimate, facts)
        for alarm in verdict.alarms:
            if alarm.do.startswith("abort"):
                raise Refused("aborted", f"{call.name} refused, and the run aborted: {alarm.why}.")
    except Refused as refused:
        verdict.refusal = refused
        return verdict
    verdict.need = _need(call, verdict.alarms, facts)
    if not call.rehearsed:
        if policy.rules.canary and not all(call.outcomes[: policy.rules.canary]):
            problem = "its canary call failed. Mend the cause, then fork the run."
            verdict.late_refusal = Refused("canary", f"{call.name} refused: {problem}")
        if call.unseen:
            verdict.check_in = next((key for key, count in call.unseen.items() if count >= policy.check_ins[key]), None)
    return verdict


def unearned(policy: Policy, facts: Facts) -> list[str]:
    """Why the agents may only propose."""
    return [
        f"{actor.name} proposes until {wanted} calls in a row succeed; it has {earned}"
        for actor, wanted in policy.earners
        if (earned := facts.streak(actor)) < wanted
    ]


def _need(call: Subject, alarms: Sequence[Alarm], facts: Facts) -> Need:
    need = call.policy.need
    for alarm in alarms:
        if alarm.do == "ask":
            need = need.plus(alarm.why, grantable=False)
    for why in unearned(call.policy, facts) if call.policy.earners else ():
        need = need.plus(why, proposal=True)
    if call.repeats and call.policy.effect in WORLD_CHANGING:
        need = need.plus(f"run {call.repeats} has already called {call.name}, and this would do it again", False, False)
    if call.ask_each and call.policy.effect in WORLD_CHANGING:
        need = need.plus("this fork asks before each call that changes the world", grantable=False)
    return need


def alarms_of(
    rules: Rules | None, call: Subject, cost: Amounts, facts: Facts, ending: Ending | None = None
) -> list[Alarm]:
    """Before a call, or after it with its `ending`: any `error`, and the plain `result` if it gave one."""
    if rules is None:
        return []
    calls = len(call.outcomes) + (ending is not None)
    failures = call.failures + bool(ending and ending["error"])
    known: dict[str, object] = {"tool": call.name, "agent": call.agent, "cost": dict(cost), "budget": call.gate.budget}
    known |= {"calls": calls, "failures": failures, "failure_rate": failures / calls if calls else 0.0}
    if "args" in rules.uses:
        known["args"] = plain(call.args)
    if "spend" in rules.uses:
        purse = facts.purse("campaign", call.campaign, call.gate.budget)
        # Before a call, what is reserved counts too, or a batch that starts together would all see nothing spent.
        spent, more = purse.spent, cost if ending else purse.reserved
        units = {*purse.limits, *spent, *more, *cost}
        known["spend"] = {unit: float(spent.get(unit, 0) + more.get(unit, 0)) for unit in units}
    if ending is not None:
        error = ending["error"] and {"kind": ending["error"]["kind"], "message": ending["error"]["message"]}
        known |= {"error": error, "result": ending.get("result")}
    return rules.alarms(known, has_result=ending is None or "result" in ending)


def admit(call: Subject, estimate: Amounts, facts: Facts, now: float) -> Queued | None:
    """Whether there is room for the call now. Raises `Refused` if there never will be."""
    policy, rules, tool = call.policy, call.policy.rules, call.policy.tool
    unestimated = [unit for unit in call.charges if unit not in estimate]
    purses = call.purses(facts) if estimate or unestimated else []
    for purse in purses:
        purse.check(tool, estimate, unestimated)
    for purse in purses:
        if unit := purse.crowded(estimate):
            why = f"other calls have reserved the rest of the {unit} budget"
            return Queued("budget", why, holders=facts.holders(purse, unit))
    for windows in policy.windows:
        if (opens := next_opening(windows, now, call.gate.timezone)) is None:
            listed = ", ".join(windows) or "none"
            raise Refused("window", f"{tool} refused: it has no time window left ({listed}). Book one.")
        if opens > now:
            return Queued("window", f"the time window of {tool} opens at {timestamp(opens)}", until=opens)
    if rules.rate is not None:
        most, period = parse_rate(rules.rate)
        if len(starts := facts.starts(tool, now - period)) >= most:
            return Queued("rate", f"{tool} is limited to {rules.rate}", until=starts[-most] + period)
    if rules.max_concurrent is not None and len(taken := facts.places(tool, now)) >= rules.max_concurrent:
        return Queued("places", f"{tool} takes {rules.max_concurrent} at a time", holders=tuple(set(taken)))
    return None
