"""Reads forms, plans and nudges, with a message for each field that is wrong."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, RootModel, ValidationError
from pydantic_core import ErrorDetails

from labwarden.errors import BadInput, suggest
from labwarden.values.classes import fix_name

M = TypeVar("M", bound=BaseModel)
C = TypeVar("C", bound=type)


def stored(cls: C) -> C:
    """Records call it `labwarden.team:NAME`, whichever module it is in. Its name and fields are part of the format."""
    fix_name(cls, f"labwarden.team:{cls.__name__}")
    return cls


class Data(BaseModel):
    """What roles hand to each other and to people."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True)

    @classmethod
    def __pydantic_init_subclass__(cls, **options: object) -> None:
        if cls.__module__.startswith("labwarden.team.") and not cls.__name__.startswith("_"):
            stored(cls)


class _Anything(RootModel[Any]):
    """A blank field is left to the real model, since a form may have optional ones."""


class InvalidFields(BadInput):
    """`fields` maps each dotted field to what is wrong with it."""

    def __init__(self, what: str, fields: Mapping[str, str]) -> None:
        lines = [f"  {field}: {problem}" for field, problem in fields.items()]
        super().__init__("\n".join([f"{what} is not valid, so nothing was done. Correct:", *lines]))
        self.what, self.fields = what, dict(fields)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.what, self.fields)


def _message(problem: ErrorDetails, model: type[BaseModel]) -> str:
    if problem["type"] == "missing" or (problem["input"] is None and problem["type"].endswith("_type")):
        return "this is required" if problem["type"] == "missing" else "this has no value"
    if problem["type"] == "extra_forbidden":
        hint = suggest(str(problem["loc"][0]), model.model_fields) if len(problem["loc"]) == 1 else ""
        return f"there is no such field. {hint}".strip()
    if problem["type"] == "value_error":
        return str(problem["msg"]).removeprefix("Value error, ")
    return f"{problem['msg'].replace('Input should', 'should')}, not {problem['input']!r:.60}"


def read(model: type[M], given: object, what: str) -> M:
    """`given` is the model, a mapping, or the path of a YAML or JSON file."""
    if isinstance(given, str | os.PathLike):
        from labwarden.trust.contract_file import parse_model
        from labwarden.values.text import read_text

        path = os.fspath(given)
        what, given = f"{what} in {path}", parse_model(_Anything, read_text(path), path)[0].root
    if isinstance(given, BaseModel):
        given = dict(given)
    if not isinstance(given, Mapping):
        raise BadInput(f"{what} must be `field: value` entries, such as {next(iter(model.model_fields))}: ...")
    try:
        return model.model_validate(given)
    except ValidationError as error:
        fields: dict[str, str] = {}
        for problem in error.errors():
            if isinstance(inner := problem.get("ctx", {}).get("error"), FieldProblems):
                fields |= inner.args[0]
            else:
                fields.setdefault(".".join(map(str, problem["loc"])) or "all", _message(problem, model))
        raise InvalidFields(what, fields) from None


class FieldProblems(ValueError):
    """Raised with a dict by a validator that looks at several fields."""

    def __str__(self) -> str:
        return "; ".join(f"{field}: {problem}" for field, problem in self.args[0].items())
