"""The conditions to try. A family is a list of runs in which each condition is a prefix.

Sorting runs by their lowest `cutoff` makes every "cutoff < x" a prefix, so one cumulative sum scores
them all.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from labwarden.locate.columns import Categories, Columns, Numbers
from labwarden.locate.formulae import Floats
from labwarden.locate.windows import Integers
from labwarden.values.canonical import Row
from labwarden.values.units import magnitude

Kind = Literal["args", "step", "missing", "loop", "order", "result", "error", "position"]
Compact = NDArray[np.int32]

FEWEST_RUNS = 2
MOST_THRESHOLDS = 4096
MOST_CATEGORIES = 200
_ORDER_BUDGET = 1_000_000  # pairs of pairs times runs


@dataclass(frozen=True)
class Condition:
    field: str
    op: str
    value: Any
    unit: str | None = None

    def holds(self, value: object) -> bool:
        """Whether one value of the field meets it."""
        if self.op in ("==", "!=") and not self.unit:
            return bool(value == self.value) == (self.op == "==")
        try:
            number = magnitude(value, self.unit)
        except ValueError:
            return False
        return bool(
            number < self.value if self.op == "<" else number > self.value if self.op == ">" else number == self.value
        )

    def to_json(self) -> Row:
        return {"field": self.field, "op": self.op, "value": self.value} | ({"unit": self.unit} if self.unit else {})


@dataclass(eq=False)
class Family:
    """`steps[i]` is the step at which the condition holds in `runs[i]`. Prefixes stop at `ends`."""

    kind: Kind
    pair: int
    runs: Compact
    steps: Compact
    template: Condition | None
    ends: Integers = field(default_factory=lambda: np.empty(0, np.int64))
    gaps: tuple[Floats, Floats] | None = None
    later_steps: Compact | None = None  # for an order: the steps that came second

    def __post_init__(self) -> None:
        if not len(self.ends):
            self.ends = np.array([len(self.runs)])

    def condition(self, cut: int) -> Condition | None:
        if self.template is None or self.gaps is None:
            return self.template
        inside, outside = float(self.gaps[0][cut]), float(self.gaps[1][cut])
        value = _whole(inside) if self.kind == "loop" else roundest(inside, outside)
        return Condition(self.template.field, self.template.op, value, self.template.unit)


def roundest(inside: float, outside: float) -> float:
    """The number with the fewest digits that lies past `inside`, and no further than `outside`."""
    low, high = sorted((inside, outside))
    middle = low / 2 + high / 2
    coarsest = min(math.floor(math.log10(max(abs(low), abs(high)))) + 1, 307)
    for exponent in range(coarsest, coarsest - 16, -1):
        for guess in (round(middle, -exponent), round(outside, -exponent)):
            if low <= guess <= high and guess != inside:
                return _whole(guess)
    return outside


def families_of(columns: Columns, strata: Integers, also: Callable[[str, Numbers | Categories], None]) -> list[Family]:
    """Fields can be read only once, so `also` is shown each of them."""
    found = list(_structure(columns, strata))
    for name, column in columns.take_fields():
        also(name, column)
        kind: Kind = "args" if name.startswith("args") else "error" if name == "error" else "result"
        for part in _by_agent(column, columns):
            if isinstance(part, Numbers):
                found += _numeric(kind, name, part, columns)
            else:
                found += _categorical(kind, name, part, columns)
    return [family for family in found if len(family.runs) >= FEWEST_RUNS]


def _by_agent(column: Numbers | Categories, columns: Columns) -> Iterator[Numbers | Categories]:
    """A tool's field for each agent that uses the tool, and for all of them together."""
    order = np.argsort(column.steps, kind="stable")
    pairs = columns.pair[column.steps[order]]
    agents = np.flatnonzero(np.bincount(pairs) >= FEWEST_RUNS)[: MOST_CATEGORIES * (np.ptp(pairs) > 0)]
    for chosen in (order, *(order[pairs == pair] for pair in agents)):
        if len(chosen) < FEWEST_RUNS:
            continue
        if isinstance(column, Numbers):
            yield Numbers(column.steps[chosen], column.values[chosen], column.unit)
        else:
            yield Categories(column.steps[chosen], column.codes[chosen], column.names)


def _run_starts(runs: Integers) -> Integers:
    return np.flatnonzero(np.concatenate([[True], runs[1:] != runs[:-1]]))


def _holds_at(kind: Kind, steps: Integers, template: Condition | None, columns: Columns) -> Family:
    """The runs that have any of `steps`, which are in order."""
    first = steps[_run_starts(columns.run[steps])]
    pair = int(columns.pair[first[0]])
    return Family(kind, pair, columns.run[first].astype(np.int32), first.astype(np.int32), template)


def _thresholds(kind: Kind, steps: Integers, values: Floats, template: Condition, columns: Columns) -> Iterator[Family]:
    """Runs with any value beyond a threshold, in the direction of the template's operator."""
    sign = 1.0 if template.op == "<" else -1.0
    values = values * sign
    runs = columns.run[steps]
    starts = _run_starts(runs)
    lowest = np.minimum.reduceat(values, starts)
    attained = np.flatnonzero(values == np.repeat(lowest, np.diff(starts, append=len(runs))))
    where = steps[attained[_run_starts(runs[attained])]]
    order = np.argsort(lowest)
    lowest, where = lowest[order], where[order]
    ends = np.flatnonzero(lowest[1:] != lowest[:-1]) + 1
    ends = ends[ends >= FEWEST_RUNS]
    if len(ends) > MOST_THRESHOLDS:
        ends = ends[np.linspace(0, len(ends) - 1, MOST_THRESHOLDS).astype(int)]
    if len(ends):
        where = where[: ends[-1]]
        gaps = lowest[ends - 1] * sign, lowest[ends] * sign
        yield Family(
            kind,
            int(columns.pair[where[0]]),
            columns.run[where].astype(np.int32),
            where.astype(np.int32),
            template,
            ends,
            gaps,
        )


def _numeric(kind: Kind, name: str, column: Numbers, columns: Columns) -> Iterator[Family]:
    for op in "<>":
        yield from _thresholds(kind, column.steps, column.values, Condition(name, op, None, column.unit), columns)
    if len(np.unique(column.values[:1000])) <= 64:  # a number with few values may be a name, such as a node's
        distinct = np.unique(column.values)
        for value in distinct[1:-1].tolist() if len(distinct) <= 64 else ():
            condition = Condition(name, "==", _whole(value), column.unit)
            yield _holds_at(kind, column.steps[column.values == value], condition, columns)


def _categorical(kind: Kind, name: str, column: Categories, columns: Columns) -> Iterator[Family]:
    sizes = np.bincount(column.codes)
    for rank, code in enumerate(np.argsort(-sizes, kind="stable")[:MOST_CATEGORIES].tolist()):
        if sizes[code] < FEWEST_RUNS:
            return
        same = column.codes == code
        yield _holds_at(kind, column.steps[same], Condition(name, "==", column.names[code]), columns)
        if rank < 3 and kind != "error" and 2 < np.count_nonzero(sizes) <= 20:
            yield _holds_at(kind, column.steps[~same], Condition(name, "!=", column.names[code]), columns)


def _structure(columns: Columns, strata: Integers) -> Iterator[Family]:
    """Steps that are there, missing, repeated, early or late, or in another order."""
    total = len(columns.lengths)
    by_pair = np.split(np.argsort(columns.pair, kind="stable"), np.cumsum(np.bincount(columns.pair))[:-1])
    present = []
    for pair, steps in enumerate(by_pair):
        if len(steps) < FEWEST_RUNS or pair in columns.passive:
            continue
        there = _holds_at("step", steps, None, columns)
        present.append(there)
        yield there
        position = there.steps - columns.starts[there.runs]
        expected = np.isin(strata, strata[there.runs])  # a step cannot be missing from a task that never has it
        if 20 * len(there.runs) >= expected.sum():
            absent = np.setdiff1d(np.flatnonzero(expected), there.runs, assume_unique=True)
            absent = absent[columns.lengths[absent] > 0]
            due = columns.starts[absent] + np.minimum(int(np.median(position)), columns.lengths[absent] - 1)
            yield Family("missing", pair, absent.astype(np.int32), due.astype(np.int32), Condition("count", "==", 0))
        starts = _run_starts(columns.run[steps])
        repeats = np.diff(starts, append=len(steps))
        second = steps[starts + (repeats > 1)]
        yield from _thresholds("loop", second, repeats.astype(float), Condition("count", ">=", None), columns)
        third = (position * 3 // columns.lengths[there.runs]).astype(np.int64)
        for chosen, condition in ((third == 0, ("<", 0.333)), (third == 2, (">", 0.666))):
            if FEWEST_RUNS <= chosen.sum() < len(chosen):
                yield Family(
                    "position",
                    pair,
                    there.runs[chosen],
                    there.steps[chosen],
                    Condition("position", *condition),
                )
    present.sort(key=lambda family: -len(family.runs))
    yield from _orders(present[: min(30, max(4, math.isqrt(2 * _ORDER_BUDGET // total)))], columns)


def _orders(present: list[Family], columns: Columns) -> Iterator[Family]:
    first = np.full((len(present), len(columns.lengths)), -1, np.int32)
    for row, family in enumerate(present):
        first[row, family.runs] = family.steps
    for one, other in combinations(range(len(present)), 2):
        both = (first[one] >= 0) & (first[other] >= 0)
        leads = first[one] < first[other]
        sides = [(one, other, np.flatnonzero(both & leads)), (other, one, np.flatnonzero(both & ~leads))]
        if min(len(runs) for _, _, runs in sides) >= FEWEST_RUNS:
            for early, late, runs in sides:
                condition = Condition("order", "before", "/".join(columns.pairs[present[late].pair]))
                yield Family(
                    "order",
                    present[early].pair,
                    runs.astype(np.int32),
                    first[early, runs],
                    condition,
                    later_steps=first[late, runs],
                )


def _whole(value: float) -> float:
    return int(value) if value.is_integer() and abs(value) < 2**53 else value
