"""What a contract would have said of calls that are on record. Nothing runs, and nothing is stored."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from labwarden.ledger.journal import Actor
from labwarden.ledger.kinds.run import Ending, OutcomeFields, ResultRecord
from labwarden.ledger.outcomes import error_code
from labwarden.trust.actions import Effect, Schema, ToolFacts
from labwarden.trust.bounds import source_problem
from labwarden.trust.facts import Facts, earns_trust
from labwarden.trust.gate import Gate, Policy
from labwarden.trust.verdict import Ground, Subject, alarm_grounds, alarms_of, judge
from labwarden.values.canonical import Json
from labwarden.values.decoding import decode, plain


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
    entry: ResultRecord
    args: Json
    result: Json
    cost: dict[str, float]
    #: When its agent made it. Calls that were made together know nothing of how each other ended.
    made: float

    @property
    def started(self) -> float:
        return self.entry["at"] - self.entry.get("walltime_s", 0)


class Trial:
    """Give it calls in the order that they were made. Every request is taken to be approved at once."""

    def __init__(self) -> None:
        self._facts = Facts(None)
        self._outcomes = defaultdict[tuple[str, str], list[bool]](list)
        self._unseen = Counter[tuple[str, str]]()
        self._endings: list[tuple[float, int, Policy, bool | None]] = []
        self._order = itertools.count()

    def judge(self, gate: Gate, past: PastCall) -> list[Ground]:
        """An empty list means that the call simply runs."""
        facts, entry, policy = self._facts, past.entry, gate.policy(past.tool, past.actor)
        while self._endings and self._endings[0][0] <= past.made:
            _, _, its_policy, earned = heapq.heappop(self._endings)
            facts.suppose_ending(its_policy.earners, earned)
        outcomes, values = self._outcomes[past.run, past.tool.name], decode(past.args) if policy.bounds else {}
        call = Subject(
            gate, policy, past.run, past.campaign, past.tool.name, past.actor.name, past.args, values,
            price=lambda: past.cost,
            offers_options="pick" in entry,
            rehearsed=policy.rules.mode == "dry-run",
            outcomes=outcomes,
            failures=outcomes.count(False),
            unseen={key: self._unseen[past.run, key] for key in policy.check_ins},
        )  # fmt: skip
        verdict = judge(call, facts, past.started)
        grounds = verdict.grounds(call)
        ending: OutcomeFields = entry
        if refusal := verdict.refusal or verdict.late_refusal:
            ending = {"status": "refused", "error": {"kind": "Refused", "code": refusal.code, "message": ""}}
        elif not entry.get("executed") and error_code(entry) != "denied":
            ending = {"status": "cancelled"}  # another contract refused it, so how it would have ended is not known
        earned = None if call.rehearsed else earns_trust(ending, edited="edit" in entry)
        heapq.heappush(self._endings, (entry["at"], next(self._order), policy, earned))
        if not call.rehearsed and not verdict.refusal and (refusal is None or refusal.code != "canary"):
            for key, count in call.unseen.items():
                self._unseen[past.run, key] = 1 if count >= policy.check_ins[key] else count + 1
        if refusal or call.rehearsed:
            return grounds
        if entry.get("executed"):
            grounds += self._afterwards(call, past)
            outcomes.append(entry["status"] == "ok")
        facts.suppose_start(past.run, policy.tool, past.started, entry["at"])
        facts.suppose_cost(call.purses(facts), spent=past.cost, reserved={})
        return grounds

    def _afterwards(self, call: Subject, past: PastCall) -> list[Ground]:
        sources = [(source["uri"], source["digest"]) for source in past.entry.get("sources", ())]
        problem = source_problem(call.policy.rules, sources, bool(past.result))
        ending: Ending = {"error": past.entry.get("error")}
        if "result" in past.entry:
            ending["result"] = plain(past.result)
        alarms = alarms_of(call.policy.after, call, past.cost, self._facts, ending)
        return ([Ground("refused", problem, "source")] if problem else []) + alarm_grounds(alarms, is_after=True)
