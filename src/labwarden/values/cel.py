"""Conditions in CEL. A condition that cannot be evaluated raises; it never counts as true or false."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any


class ConditionError(ValueError):
    """The condition does not compile, or gave no truth value."""


@functools.cache
def _environment(names: tuple[str, ...]) -> Any:
    from cel_expr_python import cel

    return cel.NewEnv(variables=dict.fromkeys(names, cel.Type.DYN))


def _first_line(message: object) -> str:
    text = str(message).partition("\n")[0].replace(" (in container '')", "")
    return text.replace("INVALID_ARGUMENT: ", "").replace("ERROR: <input>:1:", "column ")


class Condition:
    def __init__(self, source: str, variables: Iterable[str]) -> None:
        self.source = source
        names = tuple(variables)
        try:
            self._expression = _environment(names).compile(source)
        except TypeError:
            raise ConditionError("it is not valid Unicode text") from None
        except RuntimeError as error:
            raise ConditionError(f"{_first_line(error)}; it can use {', '.join(names)}") from None
        if self._expression.return_type().name() not in ("BOOL", "DYN"):
            raise ConditionError("it must give true or false")

    def holds(self, data: Mapping[str, Any]) -> bool:
        try:
            value = self._expression.eval(data=data).value()
        except (RuntimeError, TypeError, ValueError) as error:
            raise ConditionError(_first_line(error)) from None
        if not isinstance(value, bool):  # run-time errors come back as truthy strings
            raise ConditionError(_first_line(value) if isinstance(value, str) else "it gave no truth value")
        return value
