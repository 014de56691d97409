"""One pass over all steps that lays their arguments, results and errors out as columns."""

from __future__ import annotations

import re
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from labwarden.locate.formulae import Floats
from labwarden.locate.spectrum import Pair
from labwarden.locate.windows import Integers
from labwarden.traces import Trace
from labwarden.values.units import convert, is_quantity

DEEPEST_FIELD = 4
LONGEST_CATEGORY = 120
_MEASURE = re.compile(r"([+-]?(?:0|[1-9]\d*|(?=\.\d))(?:\.\d*)?(?:[eE][+-]?\d+)?)\s*([^\s\d.,:+\-_][^\n]{0,24})?")


@dataclass(frozen=True)
class Numbers:
    steps: Integers
    values: Floats
    unit: str | None


@dataclass(frozen=True)
class Categories:
    steps: Integers
    codes: Integers
    names: list[Any]


class Columns:
    """Steps are numbered through all runs in turn. `fields` maps a pair and a field to its values."""

    def __init__(self, traces: Sequence[Trace]) -> None:
        numbers: dict[Pair, int] = {}
        pair_of_step = array("q")
        # Steps with the same keys share one list, so a step costs one `extend` however many fields it has.
        shapes: dict[tuple[Any, ...], tuple[array[int], list[Any]]] = defaultdict(lambda: (array("q"), []))
        self.passive: set[int] = set()
        self.invocations: set[int] = set()
        self.first_error: list[str | None] = []
        for trace in traces:
            errors: dict[int, str] = {}
            for at, step in enumerate(trace.steps, len(pair_of_step)):
                pair = numbers.get((step.agent, step.action))
                if pair is None:
                    pair = numbers[step.agent, step.action] = len(numbers)
                    if step.kind in ("prompt", "observation"):
                        self.passive.add(pair)
                    elif step.kind == "agent":
                        self.invocations.add(pair)
                pair_of_step.append(pair)
                if args := step.args:
                    steps, values = shapes[pair, "args", *args]
                    steps.append(at)
                    values += args.values()
                if (result := step.result) is not None:
                    is_record = type(result) is dict and not _has_unit(result)
                    steps, values = shapes[(pair, "result", *result) if is_record else (pair, "result", None)]
                    steps.append(at)
                    values += result.values() if is_record else [result]
                if step.error:
                    steps, values = shapes[pair, "error", None]
                    steps.append(at)
                    values.append(step.error)
                    if step.kind != "agent":
                        errors.setdefault(pair, step.error)
                    elif not errors:
                        errors[-1] = step.error
                elif errors and pair in errors:
                    del errors[pair]  # a later attempt worked
            self.first_error.append(next(iter(errors.values()), None))
        self.pairs = list(numbers)
        self.pair = np.array(pair_of_step, np.int64)
        self.lengths = np.array([len(trace.steps) for trace in traces], np.int64)
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.run = np.repeat(np.arange(len(traces)), self.lengths)
        self._shapes = shapes

    def take_fields(self) -> Iterator[tuple[str, Numbers | Categories]]:
        """Each field of each action, once. The raw values are released as they are read."""
        pieces: dict[tuple[str, str], list[tuple[Integers, list[Any]]]] = defaultdict(list)
        while self._shapes:
            (pair, group, *keys), (steps, values) = self._shapes.popitem()
            shared = np.array(steps, np.int64)
            for offset, key in enumerate(keys):
                name = group if key is None else f"{group}.{key}"
                pieces[self.pairs[pair][1], name].append((shared, values[offset :: len(keys)]))
        for action, name in sorted(pieces):
            parts = pieces.pop((action, name))
            every: list[Any] = []
            for _, values in parts:
                every += values
            yield from _typed(name, np.concatenate([steps for steps, _ in parts]), every, 0)


def _has_unit(value: Mapping[str, object]) -> bool:
    return len(value) == 2 and ("unit" in value or "units" in value) and ("value" in value or "magnitude" in value)


def _typed(name: str, steps: Integers, values: list[Any], depth: int) -> Iterator[tuple[str, Numbers | Categories]]:
    types = set(map(type, values))
    if not types <= {int, float, str, bool, type(None)}:
        scalars, nested = _unnest(name, steps, values, depth)
        for child, (child_steps, child_values) in nested.items():
            yield from _typed(child, np.array(child_steps, np.int64), child_values, depth + 1)
        steps, values = np.array(scalars[0], np.int64), scalars[1]
        types = set(map(type, values))
    if not values:
        return
    if types <= {int, float}:
        try:
            yield from _split_finite(name, steps, np.array(values, float), None)
            return
        except OverflowError:
            values = [str(value) for value in values]
    if types & {int, float} and bool in types:
        values = [str(value).lower() if type(value) is bool else value for value in values]  # True == 1
    codes_of = {value: code for code, value in enumerate(dict.fromkeys(values))}
    codes = np.fromiter(map(codes_of.__getitem__, values), np.int64, len(values))
    names = list(codes_of)
    magnitudes, unit = _magnitudes(names, np.bincount(codes))
    numeric = ~np.isnan(magnitudes[codes])
    if numeric.any():
        yield from _split_finite(name, steps[numeric], magnitudes[codes][numeric], unit)
    short = np.array([type(value) is not str or len(value) <= LONGEST_CATEGORY for value in names])
    if (kept := ~numeric & short[codes]).any():
        names = [value if value == value else "NaN" for value in names]
        yield name, Categories(steps[kept], codes[kept], names)


def _split_finite(
    name: str, steps: Integers, values: Floats, unit: str | None
) -> Iterator[tuple[str, Numbers | Categories]]:
    finite = np.isfinite(values)
    if finite.any():
        yield name, Numbers(steps[finite], values[finite], unit)
    if not finite.all():
        odd = values[~finite]
        yield name, Categories(steps[~finite], (odd > 0) + 2 * (odd < 0), ["NaN", "Infinity", "-Infinity"])


_Cells = tuple[list[int], list[Any]]


def _unnest(name: str, steps: Integers, values: list[Any], depth: int) -> tuple[_Cells, dict[str, _Cells]]:
    scalars: _Cells = ([], [])
    nested: dict[str, _Cells] = defaultdict(lambda: ([], []))

    def put(cells: _Cells, step: int, value: object) -> None:
        cells[0].append(step)
        cells[1].append(value)

    for step, value in zip(steps.tolist(), values, strict=True):
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or type(value) in (int, float, str, bool):
            put(scalars, step, value)
        elif isinstance(value, dict) and _has_unit(value):
            magnitude, unit = (
                value.get("value", value.get("magnitude")),
                value.get("unit", value.get("units")),
            )
            put(scalars, step, f"{magnitude} {unit}")
        elif isinstance(value, dict):
            for key, child in value.items() if depth < DEEPEST_FIELD - 1 else ():
                put(nested[f"{name}.{key}"], step, child)
        elif isinstance(value, list | tuple):
            put(nested[f"{name}.length"], step, len(value))
            if len(value) <= 8 and all(type(item) in (int, float, str, bool) for item in value):
                put(scalars, step, f"[{', '.join(map(str, value))}]")
        elif is_quantity(value):
            put(scalars, step, f"{value.magnitude} {value.units:~}")
    return scalars, nested


def _magnitudes(names: list[Any], uses: Integers) -> tuple[Floats, str | None]:
    """Each distinct value as a number in the commonest unit, or NaN where it is not such a number."""
    magnitudes = np.full(len(names), np.nan)
    by_unit: dict[str | None, list[int]] = defaultdict(list)
    for code, value in enumerate(names):
        if type(value) in (int, float):
            value = repr(value)
        if type(value) is str and len(value) < 50 and (match := _MEASURE.fullmatch(value.strip())):
            magnitudes[code] = float(match[1])
            by_unit[match[2]].append(code)
    sizes = Counter({unit: int(uses[codes].sum()) for unit, codes in by_unit.items()})
    if (
        not sizes or len(sizes) > 8 or 2 * sum(map(len, by_unit.values())) < len(names)
    ):  # text, some of it led by digits
        return np.full(len(names), np.nan), None
    unit = sizes.most_common(1)[0][0]
    for other, codes in by_unit.items():
        if other != unit:
            magnitudes[codes] = _convert(magnitudes[codes], other, unit)
    return magnitudes, unit


def _convert(values: Floats, source: str | None, target: str | None) -> Floats:
    """Values that cannot be converted become NaN, and are then compared as text."""
    try:
        if source and target:
            return np.array([convert(value, source, target) for value in values.tolist()])
    except ValueError:
        pass
    return np.full(len(values), np.nan)
