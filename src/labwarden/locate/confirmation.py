"""What forks showed: about a suspect that failures share, and about the steps of one failure."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

from labwarden.locate.scoring import wilson
from labwarden.values.canonical import Row

Verdict = Literal["confirmed", "refuted", "inconclusive"]
_LEVEL = 0.025


@dataclass
class Confirmation:
    """`suspect` is a place in the list of suspects. Only cases that ended in both forks count as `trials`."""

    suspect: int
    change: str
    trials: int = 0
    flips: int = 0
    control_flips: int = 0
    #: Why each of the other cases says nothing, with how many there were.
    undecided: dict[str, int] = field(default_factory=dict)
    forks: list[str] = field(default_factory=list)
    control_forks: list[str] = field(default_factory=list)
    #: Of tools and models, made again in all those forks.
    calls: int = 0
    cost: dict[str, float] = field(default_factory=dict)

    def _interval(self, flips: int) -> tuple[float, float]:
        """95% Wilson, as shares."""
        low, high = wilson(flips / self.trials, self.trials) if self.trials else (0, 100)
        return round(low / 100, 3), round(high / 100, 3)

    @property
    def p_value(self) -> float:
        """Fisher's exact test, one-sided, that the repair flips more cases than running them again does."""
        size, passed = self.trials, self.flips + self.control_flips
        ways = sum(math.comb(size, k) * math.comb(size, passed - k) for k in range(self.flips, passed + 1))
        return ways / math.comb(2 * size, passed)

    @property
    def verdict(self) -> Verdict:
        if self.p_value <= _LEVEL:
            return "confirmed"
        return "refuted" if self.trials and self._interval(self.flips)[1] < 0.5 else "inconclusive"

    @property
    def summary(self) -> str:
        left_out = "".join(f" {number} more could not be judged: {why}." for why, number in self.undecided.items())
        if not self.trials:
            return f"Not tested with {self.change}.{left_out.replace(' more could', ' could')}"
        edited, control = (
            f"{flips} of {self.trials} ({flips / self.trials:.0%}, 95% interval {low:.0%}-{high:.0%})"
            for flips in (self.flips, self.control_flips)
            for low, high in [self._interval(flips)]
        )
        return (
            f"{self.verdict.capitalize()}: with {self.change}, {edited} failures passed. "
            f"Run again unchanged, {control} did.{left_out}"
        )

    def to_json(self) -> Row:
        rates = {
            f"{arm}{name}": value
            for arm, flips in (("", self.flips), ("control_", self.control_flips))
            for name, value in (
                ("flip_rate", flips / self.trials if self.trials else None),
                ("interval", list(self._interval(flips))),
            )
        }
        return {"verdict": self.verdict, "summary": self.summary, **vars(self), **rates, "p_value": self.p_value}


@dataclass
class StepSearch:
    """The search of one failure for the step that decides it. `index` and `path` name that step, if one was found."""

    run: str
    verdict: Literal["transient", "repaired", "not found", "undecided"] = "not found"
    index: int | None = None
    path: str | None = None
    evidence: str = "it failed again when run afresh, and no value from a passing run repaired it"
    forks: list[str] = field(default_factory=list)
    calls: int = 0
    cost: dict[str, float] = field(default_factory=dict)

    @property
    def summary(self) -> str:
        where = "" if self.index is None else f" at step {self.index} ({self.path})"
        return f"{self.verdict.capitalize()}{where} in {self.run}: {self.evidence}."

    def to_json(self) -> Row:
        return vars(self) | {"summary": self.summary}
