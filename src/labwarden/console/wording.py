"""How numbers, times and values read on a page."""

from __future__ import annotations

import datetime
import json
import re
import time
from collections.abc import Mapping
from typing import TypeGuard

from labwarden.account.wording import by_urgency as by_urgency
from labwarden.account.wording import glance as glance
from labwarden.account.wording import tally as tally
from labwarden.provenance.metrics.wording import duration as duration
from labwarden.values.wording import exact as exact
from labwarden.values.wording import plural as plural

_FOR_A_SHELL = re.compile(
    r" \(--[a-z][^()]*\)| To [a-z ]+: labwarden(?: [\w-]+)+\.?|; go on with `labwarden [^`]+` or `labwarden [^`]+`"
)


def on_page(message: str | None) -> str:
    """One of our own messages, without its flags in brackets or its command, since a page has fields and buttons."""
    return _FOR_A_SHELL.sub("", message or "")


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, float) or (type(value) is int and abs(value) < 10**300)


def number(value: object, digits: int = 4) -> str:
    if not is_number(value):
        return str(value)
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.{digits}g}"


def percent(share: float | None) -> str:
    return "–" if share is None else f"{share:.0%}"


def unit_name(unit: str) -> str:
    return re.sub(r"\b(gpu|cpu|usd)\b", lambda match: match.group().upper(), unit.replace("_", " "))


def amounts(cost: Mapping[str, float] | None) -> str:
    return ", ".join(f"{number(amount)} {unit_name(unit)}" for unit, amount in (cost or {}).items())


def _moment(at: float | str) -> float:
    return datetime.datetime.fromisoformat(at).timestamp() if isinstance(at, str) else at


def ago(at: float | str) -> str:
    gap = time.time() - _moment(at)
    if gap < -1:
        return f"in {duration(-gap)}"
    return "just now" if gap < 60 else f"{duration(gap // 60 * 60)} ago"


def utc(at: float | str) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(_moment(at)))


def typed(value: object) -> str:
    """As a person would type it: text needs no quotes, unless it would be read as something else."""
    if isinstance(value, str):
        try:
            json.loads(value)
        except (ValueError, RecursionError):
            if value == value.strip() and value and not value.startswith(("{", "[", '"')):
                return value
    return exact(value, 2 if len(exact(value)) > 80 else None)
