"""The geometry of result plots. The template draws them as SVG, in the page's own colours."""

from __future__ import annotations

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from labwarden.account.candidates import Candidate
from labwarden.console.wording import is_number

MOST_POINTS = 600
_MOST_PLOTS = 8
_DOUBTS = ("std", "sigma", "uncertainty", "error")
_QUANTITY = re.compile(r"(-?\d+\.?\d*(?:e[-+]?\d+)?) (\S.{0,40})")
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 412, 10, 170


@dataclass
class Reading:
    name: str
    value: float
    doubt: float | None
    unit: str


@dataclass
class Point:
    reading: Reading
    x: float
    y: float
    top: float
    bottom: float


@dataclass
class Plot:
    field: str
    count: int
    points: list[Point]
    ticks: list[tuple[float, float]]
    mean: float
    #: Half the 95% interval of the mean, and the band's top and bottom.
    reach: float
    band: tuple[float, float]

    @property
    def has_bars(self) -> bool:
        return any(point.reading.doubt for point in self.points)


def _measured(value: object) -> tuple[float, str] | None:
    if isinstance(value, str) and (match := _QUANTITY.fullmatch(value)):
        return (float(match[1]), match[2]) if abs(float(match[1])) < 1e150 else None
    return (float(value), "") if is_number(value) and abs(value) < 1e150 else None


def _readings(name: str, result: object, prefix: str = "") -> Iterator[tuple[str, Reading]]:
    fields = result if isinstance(result, dict) else {"result": result}
    for key, value in fields.items():
        stem, _, suffix = key.rpartition("_")
        if suffix in _DOUBTS and (stem in fields or (not stem and fields.keys() & {"value", "mean"})):
            continue
        if isinstance(value, dict) and not prefix:
            yield from _readings(name, value, f"{key}.")
        elif measured := _measured(value):
            own = "" if key in ("value", "mean") else f"{key}_"
            doubt = next(filter(None, (_measured(fields.get(own + word)) for word in _DOUBTS)), None)
            unit = measured[1] or str(fields.get(f"{own}unit", ""))
            yield prefix + key, Reading(name, measured[0], doubt and abs(doubt[0]), unit)


def _ticks(low: float, high: float) -> list[float]:
    rough = (high - low) / 4
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * size for size in (1, 2, 5, 10) if power * size >= rough)
    return [count * step for count in range(math.floor(low / step), math.ceil(high / step) + 1)]


def _plot(field: str, readings: list[Reading]) -> Plot:
    from scipy.special import stdtrit

    values = [reading.value for reading in readings]
    mean = statistics.fmean(values)
    reach = float(stdtrit(len(values) - 1, 0.975)) * statistics.stdev(values) / math.sqrt(len(values))
    ranked = sorted(readings, key=lambda reading: reading.value)
    count = min(len(ranked), MOST_POINTS)
    drawn = [ranked[round(place * (len(ranked) - 1) / (count - 1))] for place in range(count)]
    ends = [reading.value + side * (reading.doubt or 0) for reading in drawn for side in (-1, 1)]
    ticks = _ticks(min(*ends, mean - reach), max(*ends, mean + reach))

    def y(value: float) -> float:
        return round(_BOTTOM - (_BOTTOM - _TOP) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    points = [
        Point(
            one,
            round(_LEFT + (_RIGHT - _LEFT) * (place + 0.5) / count, 1),
            y(one.value),
            y(one.value + (one.doubt or 0)),
            y(one.value - (one.doubt or 0)),
        )
        for place, one in enumerate(drawn)
    ]
    band = (y(mean + reach), y(mean - reach))
    return Plot(field, len(readings), points, [(tick, y(tick)) for tick in ticks], mean, reach, band)


def _varies(readings: Sequence[Reading]) -> bool:
    low, high = (pick(reading.value for reading in readings) for pick in (min, max))
    return high - low > max(abs(high) * 1e-12, 1e-150) and len({reading.unit for reading in readings}) == 1


def result_plots(candidates: Sequence[Candidate]) -> list[Plot]:
    """One for each number that differs between results. Those with error bars come first, near-constants last."""
    by_field: defaultdict[str, list[Reading]] = defaultdict(list)
    for candidate in candidates:
        name = ", ".join([candidate.name, *(mark for mark in candidate.marks if mark != "set")])
        for field, reading in _readings(name, candidate.result) if candidate.outcome == "ok" else ():
            by_field[field].append(reading)
    varying = [(field, readings) for field, readings in by_field.items() if _varies(readings)]
    varying.sort(key=lambda pair: (not any(one.doubt for one in pair[1]), len({one.value for one in pair[1]}) < 5))
    return [_plot(field, readings) for field, readings in varying[:_MOST_PLOTS]]
