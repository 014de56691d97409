"""The arithmetic of budgets."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from labwarden.errors import Refused
from labwarden.values.units import show

Amounts = Mapping[str, float]
_SLACK = 1 + 1e-9  # ten charges of 0.1 must fit a budget of 1


def exceeds(amount: float, limit: float) -> bool:
    return amount > limit * _SLACK


def added_up(costs: Iterable[Amounts]) -> dict[str, float]:
    total: Counter[str] = Counter()
    for cost in costs:
        total.update(cost)
    return dict(total)


def lowest(*budgets: Amounts) -> dict[str, float]:
    """In each unit that any of them bounds."""
    return {unit: min(one[unit] for one in budgets if unit in one) for budget in budgets for unit in budget}


class Purse(NamedTuple):
    """One budget, and what has been drawn on it."""

    #: `campaign` or `run`, and its name.
    whose: str
    name: str
    limits: Amounts
    spent: Amounts
    reserved: Amounts

    @property
    def left(self) -> dict[str, float]:
        return {unit: most - self.spent.get(unit, 0) - self.reserved.get(unit, 0) for unit, most in self.limits.items()}

    def check(self, tool: str, estimate: Amounts, unestimated: Iterable[str] = ()) -> None:
        """Refuse a call that cannot fit. Of the units `unestimated` it will cost an amount that is not known."""
        for unit in unestimated:
            if unit in self.limits and self.spent.get(unit, 0) * _SLACK >= self.limits[unit]:
                problem = f"it charges {unit}, and the {self.whose}'s budget of {show(self.limits[unit])} is spent"
                raise Refused("budget", f"{tool} refused: {problem}. Ask the lab's owner for more.")
        for unit in estimate.keys() & self.limits.keys():
            limit, spent, amount = self.limits[unit], self.spent.get(unit, 0), estimate[unit]
            if exceeds(spent + amount, limit):
                raise Refused(
                    "budget",
                    f"{tool} refused: it needs {show(amount, unit)}, and the {self.whose}'s budget has "
                    f"{show(max(limit - spent, 0))} of {show(limit)} left. Ask the lab's owner for more.",
                )

    def crowded(self, estimate: Amounts) -> str | None:
        """A unit in which the call fits only once others have let go of what they reserved."""
        for unit in estimate.keys() & self.limits.keys():
            if exceeds(self.spent.get(unit, 0) + self.reserved.get(unit, 0) + estimate[unit], self.limits[unit]):
                return unit
        return None
