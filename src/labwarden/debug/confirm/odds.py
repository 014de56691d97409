"""A bisection whose answers are noisy.

Some step is the first that dooms a case. A fork that keeps it fails. One that keeps fewer steps passes with an unknown
chance, which is taken to be anything from 0 to 1 alike.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

#: How many steps a fork kept, and whether it passed.
Seen = Sequence[tuple[int, bool]]


class Odds:
    def __init__(self, prior: Sequence[float], seen: Seen) -> None:
        passes = sum(passed for _, passed in seen)
        harmless = max((kept for kept, passed in seen if passed), default=0)
        #: If a step is the one, the failures that chance must explain.
        unlucky = [sum(kept <= at and not passed for kept, passed in seen) for at in range(len(prior))]
        weights = [
            (at >= harmless) * belief / (passes + failures + 1) / math.comb(passes + failures, passes)
            for at, (belief, failures) in enumerate(zip(prior, unlucky, strict=True))
        ]
        total = sum(weights)
        #: For each step, the chance that it is the one.
        self.chances = [weight / total for weight in weights]
        self._passing = [(passes + 1) / (passes + failures + 2) for failures in unlucky]

    @property
    def likeliest(self) -> int:
        return self.chances.index(max(self.chances))

    def most_telling(self) -> int:
        """How many steps the next fork should keep, for its outcome to say most about which step it is."""
        gains, passing, luck = {}, 0.0, 0.0
        for kept in reversed(range(len(self.chances))):
            passing += self.chances[kept] * self._passing[kept]
            luck += self.chances[kept] * _entropy(self._passing[kept])
            gains[kept] = _entropy(passing) - luck
        return max(gains, key=gains.__getitem__)


def _entropy(chance: float) -> float:
    return -sum(share * math.log(share) for share in (chance, 1 - chance) if share > 0)
