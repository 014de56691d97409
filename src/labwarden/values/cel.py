"""Conditions in CEL. A condition that cannot be evaluated raises; it never counts as true or false."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from labwarden.values.cel_source import NUL, with_exact_division, with_nul_named


class ConditionError(ValueError):
    """The condition does not compile, or gave no truth value."""


@functools.cache
def _environment(names: tuple[str, ...]) -> Any:
    from cel_expr_python import cel

    return cel.NewEnv(variables=dict.fromkeys(names, cel.Type.DYN))


def _first_line(message: object) -> str:
    text = str(message).partition("\n")[0].replace(" (in container '')", "")
    return text.replace("INVALID_ARGUMENT: ", "").replace("ERROR: <input>:1:", "column ")


def _for_cel(value: object) -> Any:
    """The library cuts text at a NUL, and refuses a whole map that holds one integer beyond 64 bits."""
    if isinstance(value, str):
        return value.replace("\0", NUL)
    if isinstance(value, dict):
        return {_for_cel(key): _for_cel(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_for_cel(item) for item in value]
    if type(value) is int and value.bit_length() > 63:
        return float(value) if value.bit_length() < 1024 else math.copysign(math.inf, 1 if value > 0 else -1)
    return value


def _evaluate(expression: Any, data: Mapping[str, Any]) -> bool:
    try:
        value = expression.eval(data=data).value()
    except (RuntimeError, TypeError, ValueError) as error:
        raise ConditionError(_first_line(error)) from None
    if not isinstance(value, bool):  # run-time errors come back as truthy strings
        raise ConditionError(_first_line(value) if isinstance(value, str) else "it gave no truth value")
    return value


class Condition:
    def __init__(self, source: str, variables: Iterable[str]) -> None:
        self.source = source
        names = tuple(variables)
        try:
            self._expression = _environment(names).compile(source := with_nul_named(source))
        except TypeError:
            raise ConditionError("it is not valid Unicode text") from None
        except RuntimeError as error:
            raise ConditionError(f"{_first_line(error)}; it can use {', '.join(names)}") from None
        if self._expression.return_type().name() not in ("BOOL", "DYN"):
            raise ConditionError("it must give true or false")
        self._exact = None
        with contextlib.suppress(RuntimeError):  # it adds what is no number
            self._exact = (exact := with_exact_division(source)) and _environment(names).compile(exact)

    def holds(self, data: Mapping[str, object]) -> bool:
        """CEL takes 3 / 4 for 0. Where that decides the answer, there is none, since few mean it."""
        data = _for_cel(dict(data))
        holds = exactly = _evaluate(self._expression, data)
        if self._exact is not None:
            with contextlib.suppress(ConditionError):
                exactly = _evaluate(self._exact, data)
        if holds != exactly:
            raise ConditionError(
                "it divides whole numbers, and CEL drops the remainder, which changes the answer. "
                "Write double(a) / double(b), or int(a / b) to drop it"
            )
        return holds
