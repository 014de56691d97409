"""What a fork would run again, and at what cost, found without executing or storing anything."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass

from labwarden.account.calls import cost_of
from labwarden.debug.dry_fork import DryFork, NewCall
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import only
from labwarden.ledger.kinds.run import OutcomeFields, ResultRecord
from labwarden.runtime.replay.ancestry import changed_world, lineage
from labwarden.runtime.replay.call import Call
from labwarden.trust.budget import added_up
from labwarden.values.canonical import Json, Row

_OUTCOME = ("status", "result", "error", "outputs_digest")


def added(costs: Iterable[Mapping[str, float]]) -> dict[str, float]:
    return {unit: round(amount, 12) for unit, amount in added_up(costs).items()}


class OriginalCosts:
    """What each result cost when it was really made, however many forks ago."""

    def __init__(self, journal: Journal) -> None:
        self._made = {
            (run.run, entry["seq"]): entry
            for run in lineage(journal)
            for entry in run.results.values()
            if not entry.get("reused")
        }

    def __call__(self, entry: ResultRecord) -> dict[str, float]:
        made = self._made.get((entry["chain"], entry["seq"]), entry)
        return added([cost_of(made)])


@dataclass
class Preview:
    parent: str
    #: Calls that the fork makes whatever any new call gives.
    certain: list[NewCall]
    #: Calls that it makes too if the new calls give what the parent's did.
    likely: list[NewCall]
    #: The parent's later calls, which run again only if a new result changes their inputs.
    may: list[NewCall]
    #: Tool calls that are certain to be reused.
    reused: int
    #: What the campaign's budget has left, by unit.
    budget_left: dict[str, float]
    #: The fork's result, if it needs no new call.
    result: Json = None
    #: Why the fork would fail, if that is certain.
    error: str | None = None
    #: Model calls that are certain to be reused.
    reused_model_calls: int = 0

    @property
    def _reuse(self) -> str:
        """Of both kinds, as `certain` is."""
        total, models = self.reused + self.reused_model_calls, self.reused_model_calls
        return f"{total:,}" + (
            f" ({models:,} of them {'a model call' if models == 1 else 'model calls'})" if models else ""
        )

    @property
    def cost(self) -> dict[str, dict[str, float]]:
        likely = self.certain + self.likely
        groups = {"certain": self.certain, "likely": likely, "with_all": likely + self.may}
        return {name: added(call.cost for call in calls) for name, calls in groups.items()}

    def to_json(self) -> Row:
        return {
            "run": None,
            "status": "preview",
            "result": self.result,
            "error": self.error,
            "waiting": [],
            "parent": self.parent,
            "executed": 0,
            "reused": self.reused,
            "reused_model_calls": self.reused_model_calls,
            **{group: [asdict(call) for call in getattr(self, group)] for group in ("certain", "likely", "may")},
            "cost": self.cost,
            "budget_left": self.budget_left,
        }


class Guessing(DryFork):
    """Tells the agent that each new call gave what the parent's call at that path did."""

    def suppose_outcome(self, call: Call, new: NewCall) -> OutcomeFields | None:
        assert self.journal.parent is not None
        entry = self.journal.parent.results.get(call.path)
        if entry is None or entry["type"] != call.kind or entry["status"] == "cancelled":
            return None
        outcome: OutcomeFields = only(entry, _OUTCOME)
        return {**outcome, "executed": True, "rehearsed": True} if new.rehearsed else {**outcome, "executed": True}


def summarise(sure: DryFork, guessed: Mapping[str, NewCall], budget_left: dict[str, float]) -> Preview:
    """`sure` left every new call unanswered, and `guessed` has those of a run that went on past them."""
    journal, parent = sure.journal, sure.journal.parent
    assert parent is not None and sure.session.fork is not None
    likely = [call for path, call in guessed.items() if path not in sure.new_calls]
    listed = {*sure.new_calls, *guessed, *journal.start.get("results", ())}
    original_cost, is_live = OriginalCosts(parent), journal.start["mode"] == "live"
    may = []
    for position, entry in enumerate(parent.items if not journal.ended else ()):
        if entry["kind"] == "note" or entry["type"] not in ("tool", "model"):
            continue
        if position in sure.session.fork.taken or entry["path"] in listed:
            continue
        if journal.has_returned(entry["path"].rpartition("/")[0]):
            continue  # its agent has returned without making it
        rehearsed = changed_world(entry) and not is_live
        args = None if entry["type"] == "model" else parent.plain(entry["args"])
        why = "it comes after a new call, and runs again only if its inputs change"
        cost = {} if rehearsed else original_cost(entry)
        may.append(NewCall(entry["path"], entry["type"], entry["name"], args, why, cost, rehearsed))
    error = journal.status.get("error")
    reused = Counter(entry["type"] for entry in journal.results.values() if "reused" in entry)
    return Preview(
        parent=parent.run,
        certain=list(sure.new_calls.values()),
        likely=likely,
        may=may,
        reused=reused["tool"],
        reused_model_calls=reused["model"],
        budget_left=budget_left,
        result=journal.plain(journal.status.get("result")),
        error=error and f"{error['kind']}: {error['message']}",
    )
