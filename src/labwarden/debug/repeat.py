"""How often forks with fresh model replies come to the same plan."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass

from labwarden.ledger.journal import Journal
from labwarden.runtime.replay.divergence import show_call
from labwarden.runtime.replay.matching import asked_in
from labwarden.values.canonical import Row


def plan_of(journal: Journal) -> dict[tuple[str, str], str]:
    """A plan is the tool calls and proposals that a run made, by path and inputs. Its wording is no part of it.

    A run that made none has only its result to show.
    """
    plan = {
        (call["path"], asked_in(call)): show_call(call["name"], journal.unpack(call["args"]), 120)
        for call in journal.calls()
        if call["type"] in ("tool", "plan")
    }
    result = journal.unpack(journal.status.get("result"))
    return plan or {("", journal.status.get("outputs_digest", "")): show_call("return", {"value": result}, 120)}


@dataclass
class Plan:
    runs: list[str]
    is_parents: bool
    #: Calls that the parent did not make, and the parent's calls that this plan lacks.
    added: list[str]
    dropped: list[str]


@dataclass
class Repeats:
    parent: str
    #: Commonest first.
    plans: list[Plan]
    statuses: dict[str, int]

    @property
    def runs(self) -> int:
        return sum(len(plan.runs) for plan in self.plans)

    @property
    def same(self) -> int:
        """How many forks came to the parent's plan."""
        return sum(len(plan.runs) for plan in self.plans if plan.is_parents)

    @property
    def interval(self) -> tuple[float, float]:
        """Wilson's 95% interval for the share that do."""
        from scipy.stats import binomtest

        low, high = binomtest(self.same, self.runs).proportion_ci(method="wilson")
        return float(low), float(high)

    def to_json(self) -> Row:
        share = {"runs": self.runs, "same": self.same, "share": self.same / self.runs, "interval": list(self.interval)}
        return {**share, **asdict(self)}


def tally_plans(parent: Journal, forks: Sequence[Journal]) -> Repeats:
    original = plan_of(parent)
    plans: dict[frozenset[tuple[str, str]], Plan] = {}
    for fork in forks:
        made = plan_of(fork)
        added = [text for key, text in made.items() if key not in original]
        dropped = [text for key, text in original.items() if key not in made]
        plans.setdefault(frozenset(made), Plan([], not (added or dropped), added, dropped)).runs.append(fork.run)
    statuses = Counter(fork.status["status"] for fork in forks)
    return Repeats(parent.run, sorted(plans.values(), key=lambda plan: -len(plan.runs)), dict(statuses))
