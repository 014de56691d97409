"""Finds the step of a failure that does not always recur: keep the first steps, run the rest afresh, and bisect.

A pass proves that the kept steps leave the case able to pass. A failure may be chance, so it takes several.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence

from labwarden.debug.confirm.likeness import is_alike, is_same
from labwarden.debug.confirm.probe import Attempt, Blame, Probe, Undecided
from labwarden.debug.confirm.trials import Trial
from labwarden.traces import Step, Trace
from labwarden.traces.ledger import RETURN

TRIES = 3


def _effects(case: Trace) -> list[Step]:
    """An agent's start and return follow from these."""
    return [step for step in case.steps if step.kind != "agent" and step.action != RETURN]


def _call(step: Step) -> str:
    return repr((step.agent, step.action, step.args))


class Reruns:
    def __init__(self, case: Trace, probe: Probe, suspects: Sequence[int]) -> None:
        """`suspects` are the indexes of steps to try first."""
        self._case, self._probe, self._steps = case, probe, _effects(case)
        self._guesses = [at for index in suspects for at, step in enumerate(self._steps) if step.index == index]
        #: By how many steps were kept.
        self._attempts: dict[int, list[Attempt]] = defaultdict(list)

    async def find(self) -> Blame | None:
        """None if the case fails however much of it runs afresh."""
        if not self._steps or not await self._can_pass(0):
            return None
        while True:
            harmless, passing = self._longest_harmless()
            if harmless == len(self._steps):
                raise Undecided("it now passes with the same steps, so the agent's code has changed")
            fatal = min((kept for kept in self._attempts if kept > harmless), default=len(self._steps))
            if fatal > harmless + 1:
                await self._try(self._next_cut(harmless, fatal, passing))
            elif fatal == len(self._steps) or not await self._can_pass(fatal):
                return self._blame(harmless, passing)

    async def _try(self, kept: int) -> Attempt:
        cut = {"after": str(self._steps[kept - 1].path)} if kept else {}
        attempt = await self._probe.attempt(Trial(self._case, cut, repeat=len(self._attempts[kept])))
        self._attempts[kept].append(attempt)
        return attempt

    async def _can_pass(self, kept: int) -> bool:
        attempts = self._attempts[kept]
        while len(attempts) < TRIES and not any(attempt.passed for attempt in attempts):
            if len(attempts) == 2 and all(self._shared(one, is_same) == len(self._steps) for one in attempts):
                break  # nothing in it varies
            await self._try(kept)
        return any(attempt.passed for attempt in attempts)

    def _shared(self, attempt: Attempt, agree: Callable[[Step, Step], bool]) -> int:
        """How many of the first steps the fork took as the parent did."""
        theirs = _effects(attempt.case)
        differing = (at for at, pair in enumerate(zip(self._steps, theirs, strict=False)) if not agree(*pair))
        return next(differing, min(len(self._steps), len(theirs)))

    def _longest_harmless(self) -> tuple[int, Attempt]:
        """A step that a passing fork repeats exactly is as harmless as one that it kept."""
        passes = ((kept, one) for kept, attempts in self._attempts.items() for one in attempts if one.passed)
        return max(((max(kept, self._shared(one, is_same)), one) for kept, one in passes), key=lambda pair: pair[0])

    def _next_cut(self, harmless: int, fatal: int, passing: Attempt) -> int:
        """Either side of the first step that the passing fork took much otherwise, or of a suspect; else the middle."""
        if len(self._attempts) <= 4:
            for at in (self._shared(passing, is_alike), *self._guesses):
                if harmless <= at < fatal:
                    return at + (at == harmless)
        return (harmless + fatal) // 2

    def _blame(self, at: int, passing: Attempt) -> Blame:
        steps, controls = self._steps, self._attempts.get(at + 1, [])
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
