"""The one reader of numbers, quantities, ranges and durations, as people and models write them."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeGuard

from labwarden.values.canonical import Row
from labwarden.values.conversions import convert as convert
from labwarden.values.conversions import looks_like_unit
from labwarden.values.conversions import parse_unit as parse_unit
from labwarden.values.conversions import registry as registry
from labwarden.values.imports import is_instance

if TYPE_CHECKING:
    from pint import Quantity
    from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
    from pydantic_core import CoreSchema

# Set while a model's arguments are read: a model that means 300 °C must not be taken for 300 K.
units_required: ContextVar[bool] = ContextVar("units_required", default=False)

_QUANTITY = re.compile(r"([+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(.*)", re.DOTALL)
# A minus in an exponent, as in 1e-3, parts nothing.
_BETWEEN = re.compile(r"(?=(\bto\b|\.\.|[…–—→/]|->|(?<![\d.][eE])-))")
_LONGEST_RANGE = 200
_SPELLINGS = str.maketrans({"−": "-", "º": "°", "˚": "°", "℃": "°C", "℉": "°F", "\u212a": "K"})
_DURATION_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def is_quantity(value: object) -> TypeGuard[Quantity[float]]:
    return is_instance(value, "pint", "Quantity")


def split_quantity(text: str) -> tuple[float, str]:
    """`"500K"` gives `(500.0, "K")`; a bare number gives an empty unit."""
    match = _QUANTITY.fullmatch(" ".join(text.translate(_SPELLINGS).split()))
    if match is None:
        raise ValueError(f"{text!r} is not a number with a unit, such as '450 K'")
    unit = re.sub(r"(°|deg) (?=[CF]\b)", r"\1", match[2]).replace("°K", "K")
    if re.match(r"[,.']?\d", unit) and not unit.startswith("1/"):
        raise ValueError(f"{text!r} is ambiguous: write the number with a decimal point and no separators")
    return float(match[1]), unit.removeprefix("1")


def plain_number(text: str) -> float:
    """A number with no unit. It is an `int` if it is written as one."""
    written = text.translate(_SPELLINGS).strip()
    if not _QUANTITY.fullmatch(written) or split_quantity(text)[1] or not math.isfinite(split_quantity(text)[0]):
        raise ValueError(f"{text!r:.60} is not a plain number, such as 0.5")
    return int(written) if written.lstrip("+-").isdecimal() else split_quantity(text)[0]


def _as_end(text: str) -> tuple[str, str] | None:
    """The number as it was written, and its unit."""
    try:
        unit, match = split_quantity(text)[1], _QUANTITY.fullmatch(text.strip())
    except ValueError:
        return None
    is_unit = not unit or (looks_like_unit(unit) and "to" not in unit.split())
    return (match[1], unit) if match and is_unit else None


def is_one_value(text: str) -> bool:
    """Whether it is a number or a quantity, and so no range."""
    return _as_end(text.translate(_SPELLINGS)) is not None


def split_range(text: str, unit: str | None = None) -> list[Any]:
    """`"100 to 200 °C"` gives `["100 °C", "200 °C"]`, and `"300-500"` gives `[300, 500]`. `unit` is the field's."""
    written, readings = " ".join(text.translate(_SPELLINGS).split()), {}
    for between in _BETWEEN.finditer(written) if len(written) <= _LONGEST_RANGE else ():
        low, high = _as_end(written[: between.start()]), _as_end(written[between.end(1) :])
        if low and high:
            readings[float(low[0]), low[1], float(high[0]), high[1]] = low, between[1], high
    if not readings and re.search(r"\d[,' ]\d", written):
        raise ValueError(f"{text!r:.60} is ambiguous: write LOW to HIGH, each with a decimal point and no separators")
    if len(readings) != 1:
        problem = "can be read as more than one range" if readings else "is not a range"
        raise ValueError(f"{text!r:.60} {problem}: write it as LOW to HIGH, such as '300 to 500 {unit or 'K'}'")
    (((low_number, low_unit), mark, (high_number, high_unit)),) = readings.values()
    if mark == "-" and low_number.startswith("-") and high_number[0] not in "+-":
        raise ValueError(f"{text!r} is ambiguous: the second - may be a minus sign. Write it as LOW to HIGH")
    ends = [(low_number, low_unit or high_unit), (high_number, high_unit)]
    split = [f"{number} {name}" if name else plain_number(number) for number, name in ends]
    check_ends(split, unit)
    return split


def check_ends(ends: Sequence[object], unit: str | None) -> None:
    """In `[100, "200 °C"]` the bare end could be in either unit."""
    written = {split_quantity(end)[1] if isinstance(end, str) else "" for end in ends if end is not None}
    if "" in written and written - {"", unit}:
        raise ValueError("only one end has a unit; give both")


def read_range(given: str | Sequence[object], unit: str | None) -> list[float | None]:
    """Text, or two ends of which either may be None, as numbers in `unit`."""
    ends = split_range(given, unit) if isinstance(given, str) else given
    low, high = (None if end is None else magnitude(end, unit) for end in ends)
    check_ends(ends, unit)
    if low is not None and high is not None and low > high:
        raise ValueError("the lowest value is above the highest")
    return [low, high]


def magnitude(value: object, unit: str | None) -> float:
    """A number, a text such as `"176.85 °C"` or a Pint quantity, as a number in `unit`."""
    if isinstance(value, str):
        number, given = split_quantity(value)
        if re.match(r"(to |[-–—]) ?[-+.\d]", given):
            raise ValueError(f"{value!r:.60} is a range, and one value is wanted")
    elif is_quantity(value):
        number, given = float(value.magnitude), str(value.units)
    elif isinstance(value, numbers.Real) and not isinstance(value, bool):
        number, given = float(value), ""
    else:
        raise ValueError(f"{value!r} is not a number")
    if not given:
        if unit and units_required.get():
            raise ValueError(f"name the unit, as in '{number:g} {unit}'")
        return number
    if unit is None:
        raise ValueError(f"{value!r} has a unit, but this value is declared without one")
    return convert(number, given, unit)


def seconds(value: object) -> float:
    """A duration such as `90`, `"30m"` or `"12 hours"`."""
    number, unit = split_quantity(str(value))
    total = number * _DURATION_UNITS[unit or "s"] if (unit or "s") in _DURATION_UNITS else None
    total = convert(number, unit, "s") if total is None else total
    if not 0 < total < math.inf:
        raise ValueError(f"{value!r} is not a positive duration, such as '12 h'")
    return total


def show(number: float, unit: str | None = None) -> str:
    return f"{number:.12g} {unit or ''}".rstrip()


def check_declared(unit: str) -> None:
    try:
        parse_unit(unit)
    except ValueError:
        raise ValueError(f"the code declares it as lw.Unit({unit!r}), which is not a known unit") from None


@dataclass(frozen=True)
class Unit:
    """`Annotated[float, Unit("K")]` takes any temperature and gives kelvin."""

    name: str

    def __get_pydantic_core_schema__(self, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(self._read, handler(source))

    def __get_pydantic_json_schema__(self, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Row:
        return {**handler(schema), "unit": self.name}

    def _read(self, value: object) -> float | None:
        try:
            return None if value is None else magnitude(value, self.name)
        except ValueError:
            check_declared(self.name)
            raise
