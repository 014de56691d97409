"""Finds where each failed run does something that passing runs of its task seldom do.

A cause needs several failures that share it. A departure needs one, so it finds faults that never repeat.
Its strength, from 0 to 1, is the share of such departures that chance alone would not have put in failures.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labwarden.locate.columns import Categories, Columns, Numbers
from labwarden.locate.formulae import Floats
from labwarden.locate.significance import Mask
from labwarden.locate.windows import Integers

FEWEST_PASSES = 8
_RARE, _UNUSUAL, _REGULAR = 0.02, 0.2, 0.85  # shares of passing runs
_BENEFIT = 0.04  # added to the rate in failures, since a lone oddity in a failed run is more likely than not its fault
_GAPS = ((0.2, 0.45), (0.6, 1.0))  # a gap in sorted numbers, as a share of their usual spread, and what it counts for
_MOST_SETTINGS, _MOST_READINGS = 12, 3  # distinct values; a measured number with more is taken as continuous
_PRECEDENCE_BUDGET = 30_000_000  # pairs of pairs times runs
_WEAKEST = 0.3


class Departures:
    """For each step: the `strength` of its strongest departure, and in `reasons[reason]` its field and words."""

    def __init__(self, columns: Columns, failed: Mask, strata: Integers) -> None:
        self._columns, self._failed, self._strata = columns, failed, strata
        passes, failures = np.bincount(strata, ~failed), np.bincount(strata, failed)
        self._compared = ((passes >= FEWEST_PASSES) & (failures > 0))[strata]
        total = len(columns.pair)
        self.strength, self.reason = np.zeros(total), np.zeros(total, np.int32)
        self.reasons: list[tuple[str | None, str]] = [(None, "")]
        self._shape, self._arguments = np.zeros(total, np.int64), np.zeros(total, np.int64)
        self._numbers: list[tuple[Integers, Floats, str]] = []
        self._kinds = np.full(total, 3, np.int8)
        self._raised = np.zeros(total, bool)
        self._fields: dict[str, int] = {}
        self._is_first = np.zeros(total, bool)
        self._is_first[np.unique(columns.run * len(columns.pairs) + columns.pair, return_index=True)[1]] = True

    def see(self, name: str, column: Numbers | Categories) -> None:
        """One field of one action."""
        kept = self._compared[self._columns.run[column.steps]]
        if not kept.any():
            return
        steps = column.steps[kept]
        values = column.values[kept] if isinstance(column, Numbers) else column.codes[kept].astype(float)
        self._raised[steps] |= name == "error"
        salt = self._fields.setdefault(name, len(self._fields) + 1)
        self._shape[steps] += _mix(np.array([salt]))
        if name.startswith("args"):
            self._arguments[steps] += _mix(_mix((values + 0.0).view(np.int64)) + salt)
        # An action's first use often has other values than its later ones, as a coarse step before fine ones.
        groups = self._groups(steps, self._columns.pair[steps]) * 2 + self._is_first[steps]
        words = "passing runs seldom have this error" if name == "error" else f"passing runs seldom have this {name}"
        order = np.lexsort((values, groups))
        steps, groups, values = steps[order], groups[order], values[order]
        is_new = np.append(True, values[1:] != values[:-1])
        is_measured = isinstance(column, Numbers) and not name.startswith("args")
        is_setting = self._takes_few_values(steps, groups, is_new, _MOST_READINGS if is_measured else _MOST_SETTINGS)
        strength = self._rate(steps, groups, is_new & is_setting)
        if isinstance(column, Numbers):
            self._numbers.append((steps, values, name))
            gaps = _gaps(groups, values)
            for width, weight in _GAPS:
                strength = np.maximum(strength, weight * self._rate(steps, groups, gaps > width))
        self._add(steps, strength, name, words)

    def _takes_few_values(self, steps: Integers, groups: Integers, is_new: Mask, most: int) -> Mask:
        """Where nearly every value in passing runs recurs, so that any new one stands out however near it is."""
        is_new_group = np.diff(groups, prepend=-1) != 0
        group, value = np.cumsum(is_new_group) - 1, np.cumsum(is_new_group | is_new) - 1
        passed = ~self._failed[self._columns.run[steps]]
        scarce = passed & (np.bincount(value, passed)[value] <= 3)
        distinct = np.bincount(group, (is_new_group | is_new) & (np.bincount(value, passed)[value] > 3))
        few: Mask = (np.bincount(group, scarce) <= 0.06 * np.bincount(group, passed)) & (distinct <= most)
        by_step: Mask = few[group]
        return by_step

    def finish(self) -> None:
        """What needs every field to have been seen, and the order of steps."""
        columns = self._columns
        steps = np.flatnonzero(self._compared[columns.run])
        if not len(steps):
            return
        pair = columns.pair[steps]
        before = np.where(steps == columns.starts[columns.run[steps]], len(columns.pairs), columns.pair[steps - 1])
        again = (before == pair) & (self._arguments[steps] == self._arguments[steps - 1])
        shapes, raised = self._compare(steps, pair, self._shape[steps], _UNUSUAL), self._raised[steps]
        self._add(steps, shapes * raised, "error", "passing runs seldom have an error here")
        self._add(steps, shapes * ~raised, "result", "its fields differ from those in passing runs")
        repeats = self._compare(steps, pair, again, _UNUSUAL / 2) * again
        self._add(steps, repeats, None, "it repeats the step before, which passing runs seldom do")
        follows = self._compare(steps, before, pair)
        # Of an optional step and a regular one that seldom follows it, the optional one is out of place.
        groups, passed = self._groups(steps, pair), ~self._failed[columns.run[steps]]
        _, group = np.unique(groups, return_inverse=True)
        passes = np.bincount(self._strata, ~self._failed)[self._strata[columns.run[steps]]]
        is_regular = np.bincount(group, passed & self._is_first[steps])[group] >= _REGULAR * passes
        odd = np.flatnonzero((follows >= _WEAKEST) & is_regular & (before < len(columns.pairs)))
        odd = odd[~is_regular[odd - 1]]
        follows[odd - 1], follows[odd] = np.maximum(follows[odd - 1], follows[odd]), 0
        self._add(steps, follows, None, "passing runs seldom take this step at this point")
        self._went_without()
        self._not_handed_on()

    def _not_handed_on(self) -> None:
        """An argument that passing runs take from an earlier step, and that this run got from nowhere."""
        if not self._numbers:
            return
        steps, values = (np.concatenate([numbers[part] for numbers in self._numbers]) for part in (0, 1))
        keys = _mix(_mix((values + 0.0).view(np.int64)) + self._columns.run[steps])
        order = np.argsort(keys)
        starts = np.flatnonzero(np.append(True, np.diff(keys[order]) != 0))
        is_new = np.empty(len(steps), bool)
        earliest = np.repeat(np.minimum.reduceat(steps[order], starts), np.diff(starts, append=len(steps)))
        is_new[order] = steps[order] == earliest
        ends = np.cumsum([len(numbers[0]) for numbers in self._numbers])
        for (own, _, name), new in zip(self._numbers, np.split(is_new, ends[:-1]), strict=True):
            if name.startswith("args") and new.mean() < 0.7:
                strength = self._compare(own, self._columns.pair[own], new, _UNUSUAL / 2) * new
                self._add(own, strength, name, f"passing runs take {name} from an earlier step, and this one does not")
        self._numbers = []

    def _groups(self, steps: Integers, context: Integers) -> Integers:
        groups: Integers = self._strata[self._columns.run[steps]] * (len(self._columns.pairs) + 1) + context
        return groups

    def _compare(self, steps: Integers, context: Integers, values: NDArray[Any], seldom: float = _RARE) -> Floats:
        groups = self._groups(steps, context)
        order = np.lexsort((values, groups))
        ordered, strength = values[order], np.empty(len(steps))
        strength[order] = self._rate(steps[order], groups[order], np.append(True, ordered[1:] != ordered[:-1]), seldom)
        return strength

    def _rate(self, steps: Integers, groups: Integers, is_new_value: Mask, seldom: float = _RARE) -> Floats:
        """Steps come sorted by group, and within it by value."""
        is_new_group = np.diff(groups, prepend=-1) != 0
        if not (is_new_value & ~is_new_group).any():
            return np.zeros(len(steps))
        group, value = np.cumsum(is_new_group) - 1, np.cumsum(is_new_group | is_new_value) - 1
        run = self._columns.run[steps]
        failed = self._failed[run]
        passes, failures = (count[group] for count in self._runs(group, run, group[-1] + 1))
        p, f = (count[value] for count in self._runs(value, run, value[-1] + 1))
        passes, failures = np.maximum(passes, 1), np.maximum(failures, 1)
        # Rare values are judged together: in a field of ids every value is rare, and none is a departure.
        rare = p - ~failed <= seldom * passes
        rare_p, rare_f = (count[group] for count in self._runs(group[rare], run[rare], group[-1] + 1))
        together = 1 - (rare_p + 0.5) / passes / (rare_f / failures + _BENEFIT)
        strength: Floats = np.maximum(together * rare, _excess(p, passes, f, failures))
        return np.where(failed & (passes >= FEWEST_PASSES), strength, 0.0)

    def _runs(self, key: Integers, run: Integers, size: int) -> tuple[Floats, Floats]:
        """For each key, how many passing and how many failed runs have it."""
        both = np.sort(key * len(self._failed) + run, kind="stable")
        key, run = np.divmod(both[np.diff(both, prepend=-1) != 0], len(self._failed))
        failures = np.bincount(key, self._failed[run], size).astype(float)
        return np.bincount(key, minlength=size) - failures, failures

    def _went_without(self) -> None:
        """A step that passing runs take only after another, in a run that never has the other."""
        columns, runs = self._columns, np.flatnonzero(self._compared)
        runs = runs[np.argsort(self._strata[runs], kind="stable")]
        starts = np.flatnonzero(np.diff(self._strata[runs], prepend=-1))
        task = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(runs)))
        firsts = np.flatnonzero(self._is_first)
        uses = np.bincount(columns.pair[firsts])
        common = np.argsort(-uses, kind="stable")[: min(100, math.isqrt(_PRECEDENCE_BUDGET // len(self._failed)))]
        row_of = np.full(len(uses), len(common))
        row_of[common] = np.arange(len(common))
        first = np.full((len(common) + 1, len(self._failed)), -1, np.int32)
        first[row_of[columns.pair[firsts]], columns.run[firsts]] = firsts
        first, failed = first[:-1, runs], self._failed[runs]

        def count(flags: Mask) -> Floats:
            return np.add.reduceat(flags, starts, axis=1, dtype=np.int32).astype(float)

        has = first >= 0
        passes, failures = np.maximum(count(has & ~failed), 1), np.maximum(count(has & failed), 1)
        for row, pair in enumerate(common.tolist()):
            if not (~has[row] & failed).any() or (count(has[[row]] & ~failed) < 0.7 * passes.max(axis=0)).all():
                continue
            without = has & ~has[row]
            p, f = count(without & ~failed), count(without & failed)
            is_needed = count(has[row] & (first > first[row]) & ~failed) >= 0.9 * np.maximum(passes - p, FEWEST_PASSES)
            lone = (1 - (p + 0.5) / passes / (f / failures + _BENEFIT)) * (p <= _UNUSUAL * passes)
            found = (lone * is_needed)[:, task] * (without & failed)
            earliest = np.where(found >= _WEAKEST, first, len(columns.pair)).argmin(axis=0), np.arange(len(runs))
            words = f"no {'/'.join(columns.pairs[pair])} came before it, as one does in passing runs"
            self._add(first[earliest].astype(np.int64), found[earliest], None, words)

    def _add(self, steps: Integers, strength: Floats, field: str | None, words: str) -> None:
        """Of one step's departures, the earliest in kind keeps the blame: the step, its arguments, its result."""
        steps, strength = steps[strength >= _WEAKEST], strength[strength >= _WEAKEST]
        held, kind = self._kinds[steps], 0 if field is None else 1 if field.startswith("args") else 2
        wins = np.where(held == kind, strength > self.strength[steps], kind < held)
        self._kinds[steps[wins]] = kind
        self.strength[steps] = np.maximum(self.strength[steps], strength)
        if wins.any():
            self.reason[steps[wins]] = len(self.reasons)
            self.reasons.append((field, words))


def _gaps(groups: Integers, values: Floats) -> Floats:
    """From each sorted number to the one before, over its group's usual spread. Positive ones go by ratio."""
    starts = np.flatnonzero(np.diff(groups, prepend=-1))
    sizes = np.diff(starts, append=len(groups))
    low, high = starts + sizes // 10, starts + sizes - 1 - sizes // 10
    by_ratio = np.repeat(values[low] > 0, sizes)
    scaled = np.where(by_ratio, np.log(np.maximum(values, 1e-300)), np.clip(values, -1e100, 1e100))
    gaps: Floats = np.diff(scaled, prepend=scaled[0]) / np.repeat(scaled[high] - scaled[low] + 1e-100, sizes)
    gaps[(np.diff(values, prepend=np.nan) == 1) & (values % 1 == 0)] = 0  # a counter leaves no gap from 0 to 1
    return gaps


def _excess(p: Floats, passes: Floats, f: Floats, failures: Floats) -> Floats:
    """For a value that several failures share, less what luck could add to their number."""
    excess: Floats = 1 - (p + 1) / passes / np.maximum((f - 1.5 * np.sqrt(f)) / failures, 1e-9)
    return np.maximum(excess, 0) * (p <= _UNUSUAL * passes)


def _mix(numbers: Integers) -> Integers:
    """A hash whose sums do not collide."""
    mixed = numbers.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    hashed: Integers = ((mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)).view(np.int64)
    return hashed
