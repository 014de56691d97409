"""Physical units. Pint takes most of a second to load, so it loads only when a conversion needs it."""

from __future__ import annotations

import functools
import math
import numbers
import re
import sys
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

# Set while a model's arguments are read: a model that means 300 °C must not be taken for 300 K.
units_required: ContextVar[bool] = ContextVar("units_required", default=False)

_QUANTITY = re.compile(r"([+-]?(?:\d+(?:_\d+)*\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*(.*)", re.DOTALL)
_UNIT = re.compile(r"(?:(?:[^\W\d]|[°%])[\w°]*+(?:(?:\*\*|\^)-?\d\d?+(?:\.\d++)?+(?!\*\*|\^))?|[ */()·⁻])+")
_SPELLINGS = str.maketrans({"−": "-", "º": "°", "˚": "°", "℃": "°C", "℉": "°F", "\u212a": "K"})
_DURATION_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


@functools.cache
def registry() -> Any:
    import pint

    return pint.get_application_registry()  # type: ignore[no-untyped-call]


def is_quantity(value: object) -> bool:
    pint = sys.modules.get("pint")
    return pint is not None and isinstance(value, pint.Quantity)


def split_quantity(text: str) -> tuple[float, str]:
    """`"500K"` gives `(500.0, "K")`; a bare number gives an empty unit."""
    match = _QUANTITY.fullmatch(" ".join(text.translate(_SPELLINGS).split()))
    if match is None:
        raise ValueError(f"{text!r} is not a number with a unit, such as '450 K'")
    unit = re.sub(r"(°|deg) (?=[CF]\b)", r"\1", match[2]).replace("°K", "K")
    if re.match(r"[,.']?\d", unit) and not unit.startswith("1/"):
        raise ValueError(f"{text!r} is ambiguous: write the number with a decimal point and no separators")
    return float(match[1]), unit.removeprefix("1")


@functools.lru_cache(maxsize=512)
def parse_unit(text: str) -> Any:
    # Pint evaluates what it is given, so arithmetic such as 9**9**9 is kept from it.
    if len(text) <= 80 and _UNIT.fullmatch(re.sub(r" *(\*\*|\^) *", r"\1", text.removeprefix("1"))):
        try:
            return registry().parse_units("1" + text if text.startswith("/") else text)
        except Exception:  # Pint raises tokenizer, type and assertion errors on nonsense
            pass
    raise ValueError(f"{text!r} is not a known unit")


def convert(number: float, source: str, target: str) -> float:
    if source == target:
        return number
    have, want = parse_unit(source), parse_unit(target)
    if have.dimensionality != want.dimensionality:
        hint = f"; for degrees write °{source}" if source in ("C", "F") else ""
        raise ValueError(f"{source} measures {have.dimensionality}, but {target} measures {want.dimensionality}{hint}")
    try:
        converted = registry().Quantity(number, have).to(want).magnitude
    except (TypeError, ArithmeticError):
        raise ValueError(f"{source} cannot be converted to {target}") from None
    # Rounding noise must not put 226.85 °C above an inclusive limit of 500 K.
    return float(f"{converted:.14g}")


def magnitude(value: object, unit: str | None) -> float:
    """A number, a text such as `"176.85 °C"` or a Pint quantity, as a number in `unit`."""
    if isinstance(value, str):
        number, given = split_quantity(value)
    elif is_quantity(value):
        number, given = float(value.magnitude), str(value.units)  # type: ignore[attr-defined]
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

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_before_validator_function(self._read, handler(source))

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        return {**handler(schema), "unit": self.name}

    def _read(self, value: object) -> float | None:
        try:
            return None if value is None else magnitude(value, self.name)
        except ValueError:
            check_declared(self.name)
            raise
