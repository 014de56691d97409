"""The forks of one failed case, tried one at a time, with their bill."""

from __future__ import annotations

from dataclasses import dataclass

from labwarden.debug.confirm.bench import Bench
from labwarden.debug.confirm.trials import Trial
from labwarden.locate.confirmation import StepSearch
from labwarden.traces import Step, Trace

MOST_FORKS = 30


class Undecided(Exception):
    """A fork could not say whether the case passes. The message says why."""


@dataclass(frozen=True)
class Attempt:
    fork: str
    case: Trace
    rehearsed: set[str]

    @property
    def passed(self) -> bool:
        return self.case.outcome == "pass"


@dataclass(frozen=True)
class Blame:
    step: Step
    evidence: str


class Probe:
    def __init__(self, bench: Bench, search: StepSearch) -> None:
        self._bench, self._search = bench, search

    async def attempt(self, trial: Trial, share: float = 1.0) -> Attempt:
        search, name = self._search, trial.case.name
        if len(search.forks) >= MOST_FORKS:
            raise Undecided(f"{MOST_FORKS} forks did not settle it")
        arm = await self._bench.run([trial], share)
        search.forks += arm.forks
        search.calls += arm.calls
        search.cost |= {unit: round(search.cost.get(unit, 0) + amount, 9) for unit, amount in arm.cost.items()}
        if name in arm.undecided:
            raise Undecided(arm.undecided[name])
        return Attempt(arm.forks[-1], arm.cases[name], arm.rehearsed)
