"""What the runs of a lab share: budgets, places at a tool, rates and time windows.

`Admission` is used inside the transaction that writes the intents, so its answers hold across processes.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from labwarden.errors import Refused
from labwarden.ledger.records import timestamp
from labwarden.ledger.store import Store
from labwarden.trust.schedule import next_opening
from labwarden.values.units import show

if TYPE_CHECKING:
    from labwarden.trust.gate import Policy

Amounts = Mapping[str, float]
SLACK = 1 + 1e-9  # ten charges of 0.1 must fit a budget of 1


@dataclass(frozen=True)
class Queued:
    """The call may start later: at `until`, or when a call of one of `holders` (run ids) ends."""

    why: str
    until: float | None = None
    holders: tuple[str, ...] = ()


def total(store: Store, table: str, column: str, name: str) -> dict[str, float]:
    """By unit, what a campaign or run has `spent`, or `holds` in reserve."""
    sql = f"SELECT unit, SUM(amount) FROM {table} WHERE {column} = ? AND unit <> '' GROUP BY unit"
    return dict(store.query(sql, (name,)))


def streak(store: Store, agent: str, version: str) -> int:
    rows = store.query("SELECT successes FROM streaks WHERE agent = ? AND version = ?", (agent, version))
    return int(rows[0][0]) if rows else 0


class _Purse:
    def __init__(self, store: Store, column: str, name: str, limits: Amounts) -> None:
        self.column, self.name, self.limits = column, name, limits
        self.spent = total(store, "spent", column, name)
        self.reserved = total(store, "holds", column, name)


class Admission:
    def __init__(self, store: Store, run: str, campaign: str, budget: Amounts, run_budget: Amounts, zone: str) -> None:
        self._store = store
        self._zone = zone
        self._accounts = [("campaign", campaign, budget), ("run", run, run_budget)]
        self._purses: list[_Purse] | None = None
        self._admitted: Counter[str] = Counter()
        self._run = run
        #: What the calls admitted here will cost. The index shows it only after the transaction.
        self.promised: Counter[str] = Counter()

    def admit(self, tool: str, estimate: Amounts, policy: Policy | None) -> Queued | None:
        """None means that the call may start, and that the caller now writes its intent."""
        queued = self._check_budget(tool, estimate) if estimate else None
        if queued is None and policy is not None:
            queued = self._check_windows(policy) or self._check_rate(policy) or self._check_places(policy)
        if queued is None:
            self._admitted[tool] += 1
            self.promised.update(estimate)
            for purse in self._purses or ():
                for unit, amount in estimate.items():
                    purse.reserved[unit] = purse.reserved.get(unit, 0) + amount
        return queued

    def _open_purses(self) -> list[_Purse]:
        if self._purses is None:
            self._purses = [_Purse(self._store, *account) for account in self._accounts if account[2]]
        return self._purses

    def check_unspent(self, tool: str, units: Iterable[str]) -> None:
        """For units of which a call will cost an amount that is not known."""
        for unit in units:
            for purse in self._open_purses():
                if unit in purse.limits and purse.spent.get(unit, 0) * SLACK >= purse.limits[unit]:
                    raise Refused(
                        "budget",
                        f"{tool} refused: it charges {unit}, and the {purse.column}'s budget of "
                        f"{show(purse.limits[unit])} is spent. Ask the lab's owner for more.",
                    )

    def _check_budget(self, tool: str, estimate: Amounts) -> Queued | None:
        queued = None
        for purse in self._open_purses():
            for unit in estimate.keys() & purse.limits.keys():
                limit, spent, amount = purse.limits[unit], purse.spent.get(unit, 0), estimate[unit]
                if spent + amount > limit * SLACK:
                    raise Refused(
                        "budget",
                        f"{tool} refused: it needs {show(amount, unit)}, and the {purse.column}'s budget has "
                        f"{show(max(limit - spent, 0))} of {show(limit)} left. Ask the lab's owner for more.",
                    )
                if spent + purse.reserved.get(unit, 0) + amount > limit * SLACK:
                    holders = self._holders(f"{purse.column} = ? AND unit = ?", (purse.name, unit))
                    queued = Queued(f"other calls have reserved the rest of the {unit} budget", holders=holders)
        return queued

    def _holders(self, where: str, parameters: tuple[str, ...]) -> tuple[str, ...]:
        runs = [run for (run,) in self._store.query(f"SELECT DISTINCT run FROM holds WHERE {where}", parameters)]
        return (*runs, self._run) if self._admitted else tuple(runs)

    def _check_windows(self, policy: Policy) -> Queued | None:
        now = time.time()
        for windows in policy.windows:
            opens = next_opening(windows, now, self._zone)
            if opens is None:
                listed = ", ".join(windows) or "none"
                raise Refused("window", f"{policy.tool} refused: it has no time window left ({listed}). Book one.")
            if opens > now:
                return Queued(f"the time window of {policy.tool} opens at {timestamp(opens)}", until=opens)
        return None

    def _check_rate(self, policy: Policy) -> Queued | None:
        if policy.rules.rate is None:
            return None
        from labwarden.trust.contract import parse_rate

        most, period = parse_rate(policy.rules.rate)
        now = time.time()
        sql = "SELECT at FROM starts WHERE tool = ? AND at > ? ORDER BY at"
        starts = [at for (at,) in self._store.query(sql, (policy.tool, now - period))]
        starts += [now] * self._admitted[policy.tool]
        if len(starts) < most:
            return None
        return Queued(f"{policy.tool} is limited to {policy.rules.rate}", until=starts[-most] + period)

    def _check_places(self, policy: Policy) -> Queued | None:
        most = policy.rules.max_concurrent
        if most is None:
            return None
        taken = self._store.query("SELECT COUNT(*) FROM holds WHERE tool = ? AND unit = ''", (policy.tool,))[0][0]
        if taken + self._admitted[policy.tool] < most:
            return None
        return Queued(f"{policy.tool} takes {most} at a time", holders=self._holders("tool = ?", (policy.tool,)))
