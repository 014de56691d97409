"""What the runs of a lab share, as a verdict needs it: spend, reservations, places, recent starts and streaks."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from labwarden.ledger import accounts
from labwarden.ledger.journal import Actor
from labwarden.ledger.kinds.parts import Cost
from labwarden.ledger.kinds.run import OutcomeFields
from labwarden.ledger.outcomes import error_code
from labwarden.ledger.store import Store
from labwarden.trust.budget import Amounts, Purse

_AGENTS_FAULT = ("denied", "limit", "value", "path", "uri")


def earns_trust(ending: OutcomeFields, edited: bool) -> bool | None:
    """Whether a call adds to its agent's streak or ends it. None if it says nothing of the agent."""
    tells = ending.get("executed") or error_code(ending) in _AGENTS_FAULT
    if not tells or ending.get("rehearsed") or ending["status"] == "cancelled":
        return None
    return ending["status"] == "ok" and not edited


class Facts:
    """Those of a store, read when first asked for, with the calls that are supposed on top. With no store, only those.

    A live run makes one inside the transaction that writes its intents, so the answers hold across processes.
    """

    def __init__(self, store: Store | None) -> None:
        self._store = store
        self._drawn: dict[tuple[str, str], tuple[Cost, Cost]] = {}
        self._streaks: dict[tuple[str, str], int] = {}
        #: By tool, each supposed call's run, start and end.
        self._calls: defaultdict[str, list[tuple[str, float, float]]] = defaultdict(list)

    def _account(self, whose: str, name: str) -> tuple[Cost, Cost]:
        if (found := self._drawn.get((whose, name))) is None:
            store = self._store
            found = self._drawn[whose, name] = (
                (accounts.spent_by(store, whose, name), accounts.reserved_by(store, whose, name)) if store else ({}, {})
            )
        return found

    def purse(self, whose: str, name: str, limits: Amounts) -> Purse:
        return Purse(whose, name, limits, *self._account(whose, name))

    def holders(self, purse: Purse, unit: str) -> tuple[str, ...]:
        stored = accounts.runs_reserving(self._store, purse.whose, purse.name, unit) if self._store else []
        return tuple({*stored, *(run for calls in self._calls.values() for run, _, _ in calls)})

    def places(self, tool: str, now: float) -> list[str]:
        """The run of each call that has one."""
        stored = accounts.places_taken(self._store, tool) if self._store else []
        return stored + [run for run, _, end in self._calls[tool] if end > now]

    def starts(self, tool: str, since: float) -> list[float]:
        stored = accounts.starts_since(self._store, tool, since) if self._store else []
        return stored + sorted(start for _, start, _ in self._calls[tool] if start > since)

    def streak(self, actor: Actor) -> int:
        if (who := (actor.name, actor.version)) not in self._streaks:
            self._streaks[who] = accounts.streak_of(self._store, *who) if self._store else 0
        return self._streaks[who]

    def suppose_start(self, run: str, tool: str, start: float, end: float = math.inf) -> None:
        self._calls[tool].append((run, start, end))

    def suppose_cost(self, purses: Sequence[Purse], spent: Amounts, reserved: Amounts) -> None:
        """Both are added, so a negative reservation lets go of one."""
        for purse in purses:
            for drawn, more in zip(self._account(purse.whose, purse.name), (spent, reserved), strict=True):
                for unit, amount in more.items():
                    drawn[unit] = drawn.get(unit, 0) + amount

    def suppose_ending(self, earners: Sequence[tuple[Actor, int]], earned: bool | None) -> None:
        for actor, _ in earners if earned is not None else ():
            self._streaks[actor.name, actor.version] = self.streak(actor) + 1 if earned else 0
