"""Finds the step of a failure that does not always recur: keep the first steps, run the rest afresh, and bisect.

A pass proves that the kept steps leave the case able to pass. A failure may be chance, so it takes several.
"""

from __future__ import annotations

from collections.abc import Callable

from labwarden.debug.confirm.likeness import is_alike, is_same
from labwarden.debug.confirm.odds import Odds
from labwarden.debug.confirm.probe import Attempt, Blame, Probe, Undecided
from labwarden.debug.confirm.trials import Trial
from labwarden.locate import RankedRun
from labwarden.traces import Step, Trace
from labwarden.traces.model import RETURN

_TRIES, _CONTROLS = 3, 2
_SURE = 0.95


def _effects(case: Trace) -> list[Step]:
    """An agent's start and return follow from these."""
    return [step for step in case.steps if step.kind != "agent" and step.action != RETURN]


def _call(step: Step) -> str:
    return repr((step.agent, step.action, step.args))


class Reruns:
    def __init__(self, run: RankedRun, probe: Probe) -> None:
        self._case, self._probe, self._steps = run.trace, probe, _effects(run.trace)
        scores = dict(zip(run.indexes, run.scores, strict=True))
        self._suspicion = [scores.get(step.index, 0) for step in self._steps]
        #: Each with how many steps it kept.
        self._attempts: list[tuple[int, Attempt]] = []

    async def find(self) -> Blame | None:
        """None if the case fails though all of it runs afresh."""
        if not self._steps or not await self._can_pass():
            return None
        while True:
            harmless, passing = self._longest_harmless()
            if harmless == len(self._steps):
                raise Undecided("it now passes with the same steps, so the agent's code has changed")
            odds = Odds(self._prior(harmless, passing), [(kept, one.passed) for kept, one in self._attempts])
            if (at := odds.likeliest) != harmless and odds.chances[at] >= _SURE:
                await self._try(at)
            elif odds.chances[at] < _SURE:
                await self._try(odds.most_telling())
            elif at + 1 < len(self._steps) and len(self._keeping(at + 1)) < _CONTROLS:
                await self._try(at + 1)
            else:
                return self._blame(at, passing)

    def _keeping(self, steps: int) -> list[Attempt]:
        return [attempt for kept, attempt in self._attempts if kept == steps]

    async def _try(self, kept: int) -> Attempt:
        cut = {"after": str(self._steps[kept - 1].path)} if kept else {}
        attempt = await self._probe.attempt(Trial(self._case, cut, repeat=len(self._keeping(kept))))
        self._attempts.append((kept, attempt))
        return attempt

    async def _can_pass(self) -> bool:
        for tried in range(1, _TRIES + 1):
            if (await self._try(0)).passed:
                return True
            if tried == 2 and all(self._shared(one, is_same) == len(self._steps) for one in self._keeping(0)):
                break  # nothing in it varies
        return False

    def _shared(self, attempt: Attempt, agree: Callable[[Step, Step], bool]) -> int:
        """How many of the first steps the fork took as the parent did."""
        theirs = _effects(attempt.case)
        differing = (at for at, pair in enumerate(zip(self._steps, theirs, strict=False)) if not agree(*pair))
        return next(differing, min(len(self._steps), len(theirs)))

    def _longest_harmless(self) -> tuple[int, Attempt]:
        """A step that a passing fork repeats exactly is as harmless as one that it kept."""
        passes = ((max(kept, self._shared(one, is_same)), one) for kept, one in self._attempts if one.passed)
        return max(passes, key=lambda pair: pair[0])

    def _prior(self, harmless: int, passing: Attempt) -> list[float]:
        """Half is spread evenly. The rest goes by `locate`'s scores, and to where a pass first went otherwise."""
        unlike, size, total = self._shared(passing, is_alike), len(self._steps), sum(self._suspicion) or 1
        return [
            (at >= harmless) * (2 / size + suspicion / total + (at == unlike))
            for at, suspicion in enumerate(self._suspicion)
        ]

    def _blame(self, at: int, passing: Attempt) -> Blame:
        steps, controls = self._steps, self._keeping(at + 1)
        if steps[at].path in passing.rehearsed:
            raise Undecided(f"it passes when a stand-in answers {steps[at].path}, which may only show the stand-in")
        kept = f"failed in all {len(controls)} forks that kept it" if controls else "no later step is left to change"
        evidence = f"the case passed with this step run afresh (fork {passing.fork}), and {kept}"
        # A loop may turn fatal only at its last round, but it went wrong at its first repeat.
        calls, first = [_call(step) for step in steps], at
        if steps[at].kind == "call" and calls[at] not in map(_call, _effects(passing.case)[at : at + 1]):
            while first > 1 and calls[first] == calls[first - 1] == calls[first - 2]:
                first -= 1
        if first < at:
            evidence = f"it starts a loop up to step {steps[at].index}; {evidence.replace('this step', 'that step')}"
        return Blame(steps[first], evidence)
