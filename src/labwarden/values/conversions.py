"""Converts between units, where the result is certain. Pint takes most of a second to load, so it loads late."""

from __future__ import annotations

import functools
import re
from collections import Counter
from contextvars import ContextVar
from typing import Any

#: Set while a call is compared with its record, which may hold a conversion that is now refused.
as_recorded: ContextVar[bool] = ContextVar("as_recorded", default=False)

_UNIT = re.compile(r"(?:(?:[^\W\d]|[°%])[\w°]*+(?:(?:\*\*|\^)-?\d\d?+(?:\.\d++)?+(?!\*\*|\^))?|[ */()·⁻])+")

# What labs write and Pint lacks. A gauge pressure is counted from one standard atmosphere.
_DEFINITIONS = {
    "Torr": "@alias torr = Torr",
    "psia": "@alias pound_force_per_square_inch = psia",
    "bara": "bar_absolute = bar = bara",
    "mbara": "millibar_absolute = millibar = mbara",
    "psig": "psi_gauge = 6894.757293168364 * pascal; offset: 101325 = psig",
    "barg": "bar_gauge = 1e5 * pascal; offset: 101325 = barg",
    "mbarg": "millibar_gauge = 100 * pascal; offset: 101325 = mbarg",
    "kPag": "kilopascal_gauge = 1e3 * pascal; offset: 101325 = kPag",
    "MPag": "megapascal_gauge = 1e6 * pascal; offset: 101325 = MPag",
    "sccm": "standard_cubic_centimeter_per_minute = 1e-3 * standard_liter_per_minute = sccm = SCCM",
    "sccs": "standard_cubic_centimeter_per_second = 0.06 * standard_liter_per_minute = sccs",
    "SLM": "@alias standard_liter_per_minute = SLM = SLPM",
    "RPM": "@alias revolutions_per_minute = RPM",
    "ppb": "parts_per_billion = 1e-9 = ppb",
}

# Pint takes each of these for a plain number, or for another of them.
_ANGLE, _LEVEL, _BITS, _GAS = "an angle or turns", "a logarithmic level", "bits", "a flow of gas at standard conditions"
_MEANINGS = {
    "hertz": "cycles",
    **dict.fromkeys(("becquerel", "curie", "rutherford"), "decays"),
    **dict.fromkeys(("count", "counts_per_second"), "counts"),
    **dict.fromkeys(("gray", "rads"), "absorbed dose"),
    **dict.fromkeys(("sievert", "rem"), "equivalent dose"),
    **dict.fromkeys(("percent", "permille", "ppm", "parts_per_billion"), "a share of something unnamed"),
    **dict.fromkeys(("decibel", "neper", "octave", "decade"), _LEVEL),
    "standard_liter_per_minute": _GAS,
    "standard_cubic_centimeter_per_minute": _GAS,
    "standard_cubic_centimeter_per_second": _GAS,
}
_ROOTS = {"radian": _ANGLE, "bit": _BITS}
_SHARES = {"[mass]": "a share by mass", "[length] ** 3": "a share by volume", "[substance]": "a share by moles"}
#: Both units must have these alike. The others may also be written out, as Hz is by 1/s.
_NEVER_IMPLIED = (_ANGLE, _LEVEL, _BITS, _GAS)


@functools.cache
def registry() -> Any:
    """The one that the user's own quantities have. Their definitions of a name come before ours."""
    import pint

    shared = pint.get_application_registry()  # type: ignore[no-untyped-call]
    for definition in [text for name, text in _DEFINITIONS.items() if not shared.parse_unit_name(name)]:
        shared.define(definition)
    return shared


def looks_like_unit(text: str) -> bool:
    """Pint evaluates what it is given, so arithmetic such as 9**9**9 is kept from it."""
    return len(text) <= 80 and bool(_UNIT.fullmatch(re.sub(r" *(\*\*|\^) *", r"\1", text.removeprefix("1"))))


@functools.lru_cache(maxsize=512)
def parse_unit(text: str) -> Any:
    if looks_like_unit(text):
        try:
            return registry().parse_units("1" + text if text.startswith("/") else text)
        except Exception:  # Pint raises tokenizer, type and assertion errors on nonsense
            pass
    raise ValueError(f"{text!r} is not a known unit")


@functools.lru_cache(maxsize=512)
def _meanings(text: str) -> dict[str, float]:
    """What a unit says beyond its dimensions, each with its power."""
    found: Counter[str] = Counter()
    above, below = set[str](), set[str]()
    for name, power in registry().Quantity(1, parse_unit(text)).unit_items():
        if meaning := _MEANINGS.get(registry().parse_unit_name(name)[0][1]):
            found[meaning] += power
            continue
        for root, root_power in registry().Quantity(1, registry().get_root_units(name)[1]).unit_items():
            if root in _ROOTS:
                found[_ROOTS[root]] += power * root_power
        dimensions = registry().get_dimensionality(name)
        (above if power > 0 else below).add(str(dimensions ** abs(power)))
    found.update(_SHARES[both] for both in above & below & _SHARES.keys())
    return {meaning: power for meaning, power in found.items() if power}


def _check_certain(source: str, target: str) -> None:
    have, want = _meanings(source), _meanings(target)
    strict = any(have.get(meaning) != want.get(meaning) for meaning in _NEVER_IMPLIED)
    own, other = ({meaning for meaning in side if meaning not in _NEVER_IMPLIED} for side in (have, want))
    if strict or (own - other and other - own):
        said = [f"{unit} is about {' and '.join(side)}" for unit, side in ((source, have), (target, want)) if side]
        cause = " and ".join(said) + ("" if have and want else f" and {target if have else source} is not")
        raise ValueError(f"{cause}, so the conversion is not certain; give it in {target}")


def convert(number: float, source: str, target: str) -> float:
    if source == target:
        return number
    have, want = parse_unit(source), parse_unit(target)
    if have.dimensionality != want.dimensionality:
        if _GAS in _meanings(source) | _meanings(target):
            _check_certain(source, target)
        hint = f"; for degrees write °{source}" if source in ("C", "F") else ""
        raise ValueError(f"{source} measures {have.dimensionality}, but {target} measures {want.dimensionality}{hint}")
    if not as_recorded.get():
        _check_certain(source, target)
    try:
        converted = registry().Quantity(number, have).to(want).magnitude
    except (TypeError, ArithmeticError):
        raise ValueError(f"{source} cannot be converted to {target}") from None
    # Rounding noise must not put 226.85 °C above an inclusive limit of 500 K.
    return float(f"{converted:.14g}")
