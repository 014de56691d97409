"""Tools that were not written for labwarden: known by a JSON Schema, or taking a framework's own objects."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from typing import Any

from pydantic_core import to_jsonable_python

from labwarden.define.signature import Signature
from labwarden.trust.actions import Schema
from labwarden.values import units
from labwarden.values.canonical import Json, stored_text
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode

_CONTEXTS = re.compile(r"\b(RunContext|RunContextWrapper|ToolContext|CancellationToken|ToolRuntime)\b")


def describe_edit(changes: Mapping[str, object], by: list[str], reason: str | None) -> str:
    """For a model, which would otherwise take the result for that of the arguments that it gave."""
    told = f"{', '.join(by)} approved this call with changed arguments: {stored_text(dict(changes))}."
    return f"{told} The reason: {reason}" if reason else told


def with_note(result: Json, note: str | None) -> Json:
    if note is None:
        return result
    return f"{result}\n\n{note}" if isinstance(result, str) else {"result": result, "note": note}


def jsonable(value: object) -> Json:
    def fall_back(odd: object) -> object:
        return odd.tolist() if hasattr(odd, "tolist") else f"<{type(odd).__name__}>"

    return to_jsonable_python(value, by_alias=True, bytes_mode="base64", inf_nan_mode="strings", fallback=fall_back)


def path_name(name: str) -> str:
    return re.sub(r"[\s/#]", "_", name)


def context_parameters(function: Callable[..., object]) -> list[str]:
    """The parameters through which a framework hands over its own state."""
    parameters = inspect.signature(function).parameters.values()
    return [parameter.name for parameter in parameters if _CONTEXTS.search(str(parameter.annotation))]


def signature_without(function: Callable[..., object], hidden: Collection[str]) -> Signature:
    """The arguments that the gate sees. The result is the framework's to check."""
    whole = inspect.signature(function)

    def shape() -> None: ...

    kept = [parameter for parameter in whole.parameters.values() if parameter.name not in hidden]
    shape.__signature__ = whole.replace(parameters=kept, return_annotation=whole.empty)  # type: ignore[attr-defined]
    shape.__wrapped__ = function  # type: ignore[attr-defined]
    return Signature(shape)


def _by_name(**arguments: object) -> object: ...


class SchemaSignature(Signature):
    def __init__(self, tool: str, arguments: Schema, result: Schema | None = None) -> None:
        super().__init__(_by_name)
        self._tool = tool
        self.schema, self.result_schema = arguments, result or {}
        fields = arguments.get("properties")
        self._fields = {name: shape for name, shape in (fields or {}).items() if isinstance(shape, dict)}
        self.names = self._order = list(fields or ())

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, SchemaError, validators
        from referencing import Registry

        kind = validators.validator_for(self.schema, default=Draft202012Validator)
        try:
            kind.check_schema(self.schema)
        except SchemaError as error:
            raise ValueError(f"the schema that {self._tool} declares is not valid: {error.message}") from None
        return kind(self.schema, registry=Registry())  # an empty registry fetches no remote $ref

    def read_arguments(self, given: Mapping[str, object]) -> dict[str, object]:
        from jsonschema.exceptions import best_match
        from referencing.exceptions import Unresolvable

        read: dict[str, object] = plain(encode({name: self._in_its_unit(name, value) for name, value in given.items()}))
        try:
            error = best_match(self._validator.iter_errors(read))
        except (Unresolvable, RecursionError) as problem:
            raise ValueError(f"the schema that {self._tool} declares cannot be followed: {problem}") from None
        if error is not None:
            raise ValueError(": ".join(filter(None, [".".join(map(str, error.absolute_path)), error.message[:300]])))
        # Defaults are filled in, so that limits see what the tool would use.
        defaults = {name: shape["default"] for name, shape in self._fields.items() if shape.get("default") is not None}
        return read | {name: value for name, value in defaults.items() if name not in read}

    def _in_its_unit(self, name: str, value: object) -> object:
        unit = self._fields.get(name, {}).get("unit")
        try:
            return units.magnitude(value, unit) if isinstance(unit, str) and value is not None else value
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
