"""Counterfactuals: the agent runs again on its record, under a supposition, and no tool is executed."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePath

from labwarden.debug.dry_fork import DryFork, NewCall
from labwarden.debug.preview import OriginalCosts
from labwarden.errors import BadInput, Refused, suggest
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import Mixed, error_of
from labwarden.ledger.kinds.run import OutcomeFields, ResultRecord
from labwarden.ledger.outcomes import NOT_PERMITTED
from labwarden.runtime.replay.call import Call, ToolCall
from labwarden.runtime.replay.reuse_rules import ReuseRules
from labwarden.runtime.requests import refused
from labwarden.runtime.session import Setup
from labwarden.runtime.variant import Perform
from labwarden.trust.budget import Purse
from labwarden.trust.facts import Facts
from labwarden.trust.verdict import Subject, Verdict
from labwarden.values.canonical import TAG, Json


def names_in(encoded: Json) -> Iterator[str]:
    """The ways in which a value can name a data set: as text, a source's URI, or a file's path or name."""
    if isinstance(encoded, str):
        yield encoded
    elif isinstance(encoded, list):
        for item in encoded:
            yield from names_in(item)
    elif isinstance(encoded, dict):
        if encoded.get(TAG) == "file":
            yield from (encoded["path"], PurePath(encoded["path"]).name)
        elif encoded.get(TAG) == "source":
            yield encoded["uri"]
        elif encoded.get(TAG) not in ("ndarray", "scalar", "bytes"):
            yield from names_in([item for key, item in encoded.items() if key not in (TAG, "class")])


def steps_with(journal: Journal, data_sets: Collection[str]) -> set[str]:
    """The paths of the calls that took or gave these data sets, and of the reasons that name them."""
    users: dict[str, set[str]] = {}
    items: Sequence[Mixed] = journal.items if data_sets else ()
    for item in items:
        if item["type"] in ("tool", "reason"):
            sources = [source["uri"] for source in item.get("sources", ())]
            held = journal.unpack([item.get("args"), item.get("result"), item.get("retrieved")])
            for name in (item["path"], *sources, *names_in(held)):
                users.setdefault(name, set()).add(item["path"])
    for name in set(data_sets) - users.keys():
        raise BadInput(
            f"Run {journal.run} used no data set {name!r}. {suggest(name, (n for n in users if len(n) < 300))}"
        )
    return {path for name in data_sets for path in users[name]}


@dataclass
class Supposition:
    #: By unit, what the run may spend.
    budget: dict[str, float] = field(default_factory=dict)
    unavailable: Collection[str] = ()
    invalid: Collection[str] = ()
    #: The parent's steps that touch an invalid data set.
    tainted: Collection[str] = ()
    #: The contract or a limit differs, so the gate judges each call again.
    regate: bool = False


class Supposing(DryFork):
    def __init__(self, setup: Setup, supposed: Supposition) -> None:
        super().__init__(setup, reuse=self)
        assert self.journal.parent is not None
        self.supposed = supposed
        self._cost_of = OriginalCosts(self.journal.parent)
        self.facts = Facts(None)  # the question is about the past, so what the lab has done since does not count
        self._purse = self.facts.purse("campaign", self.journal.campaign, supposed.budget)
        self._outcomes: dict[str, OutcomeFields] = {}

    @property
    def purses(self) -> list[Purse]:
        """A new call is charged to the supposed budget as soon as it is made."""
        return []

    def objection(self, call: Call, entry: ResultRecord, usual: ReuseRules) -> str | None:
        """Only the supposition sets a result aside: a newer tool or a purged file does not change the past."""
        if not isinstance(call, ToolCall):
            return usual.objection(call, entry) if call.kind in ("knob", "citation") else None
        code = error_of(entry).get("code")
        if code == "budget" and self.supposed.budget:
            return "the budget refused it in the run"
        regates = self.supposed.regate and code not in NOT_PERMITTED and not call.options
        if regates and (why := "the gate refused it" if code else self._refusal_of(call, entry)):
            return why
        return None if code else self._set_aside(call, entry)

    def verdict_on(self, call: ToolCall, now: float) -> tuple[Subject, Verdict]:
        """The budget is the supposition's to judge."""
        subject, verdict = super().verdict_on(call, now)
        if verdict.late_refusal and verdict.late_refusal.code == "budget":
            verdict.late_refusal = None
        return subject, verdict

    def _refusal_of(self, call: ToolCall, entry: ResultRecord) -> str | None:
        _, verdict = self.verdict_on(call, entry["at"])
        return "the contract now refuses it" if verdict.refusal or verdict.late_refusal else None

    def _set_aside(self, call: ToolCall, entry: ResultRecord) -> str | None:
        cost = self._cost_of(entry)
        if (outcome := self._obstacle(entry["name"], entry.get("estimate") or cost)) is None:
            self.facts.suppose_cost([self._purse], spent=cost, reserved={})
            if entry.get("executed") and not entry.get("rehearsed"):  # rules and canaries count it
                self.journal.count_outcome(entry)
            if entry["path"] not in self.supposed.tainted:
                return None
            outcome = _failure("InvalidData", f"{', '.join(self.supposed.invalid)} is invalid")
        self._outcomes[call.path] = outcome
        return error_of(outcome)["message"]

    def _obstacle(self, tool: str, estimate: Mapping[str, float]) -> OutcomeFields | None:
        if tool in self.supposed.unavailable:
            return _failure("Unavailable", f"{tool} is unavailable")
        try:
            self._purse.check(tool, {unit: amount for unit, amount in estimate.items() if amount})
        except Refused as refusal:
            return refused(refusal)
        return None

    async def perform(self, call: Call, proceed: Perform) -> OutcomeFields | None:
        if call.path in self._outcomes:
            return self._outcomes[call.path]
        try:
            return await super().perform(call, proceed)
        except Refused:
            self.new_calls.pop(call.path, None)
            raise

    def suppose_outcome(self, call: Call, new: NewCall) -> OutcomeFields | None:
        if (outcome := self._obstacle(call.name, new.cost)) is None:
            self.facts.suppose_cost([self._purse], spent=new.cost, reserved={})
        else:
            del self.new_calls[call.path]
        return outcome


def _failure(kind: str, message: str) -> OutcomeFields:
    return {"status": "failed", "error": {"kind": kind, "message": message}}


def read_budget(given: object, limits: Mapping[str, float]) -> dict[str, float]:
    """A share of the budget such as `0.5`, `"50%"` or `"half"`, or amounts by unit."""
    if isinstance(given, Mapping):
        for unit in given.keys() - limits.keys():
            raise BadInput(f"The run has no budget or cost in {unit!r}. {suggest(unit, limits)}")
        amounts = dict(given)
    else:
        text = {"half": "0.5", "double": "2"}.get(str(given).strip(), str(given).strip())
        try:
            share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        except ValueError:
            raise BadInput(f"{given!r} is not a budget. Give a share such as 50%, or UNIT=AMOUNT.") from None
        if not limits:
            raise BadInput("The run has no budget and cost nothing, so a budget changes nothing.")
        amounts = {unit: limit * share for unit, limit in limits.items()}
    if not all(isinstance(amount, int | float) and amount >= 0 for amount in amounts.values()):
        raise BadInput(f"{given!r} is not a budget. Give amounts of zero or more.")
    return amounts
