"""How far apart two values or two steps are."""

from __future__ import annotations

from labwarden.traces import Step

NEAR = 0.1


def difference(one: object, other: object) -> float:
    """From 0 to 1. Numbers, with or without a unit, reach 1 when they are 40% apart."""
    if repr(one) == repr(other):  # which NaN and arrays can stand
        return 0
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        return max(difference(one[name], other[name]) for name in one)
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return max(map(difference, one, other))
    try:
        a, b = (float(str(value).partition(" ")[0]) for value in (one, other))
    except ValueError:
        return 1
    apart = 5 * abs(a - b) / (abs(a) + abs(b) or 1)
    return apart if apart < 1 else 1


def _said(step: Step) -> list[object]:
    return [step.agent, step.action, step.content, step.args, step.result, step.error]


def is_same(one: Step, other: Step) -> bool:
    return repr(_said(one)) == repr(_said(other))


def is_alike(one: Step, other: Step) -> bool:
    return difference(_said(one), _said(other)) < NEAR
