"""A function's annotations as schemas for its arguments and result."""

from __future__ import annotations

import contextlib
import inspect
import sys
import typing
from collections.abc import Callable, Mapping
from functools import cached_property
from types import GenericAlias, UnionType
from typing import Any, TypeVar

import typing_extensions
from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema

from labwarden.errors import BadInput, suggest
from labwarden.trust.actions import Schema
from labwarden.values.annotated import holds_unit, in_units
from labwarden.values.canonical import LEAVES
from labwarden.values.encoding import can_encode

T = TypeVar("T")
_LENIENT = ConfigDict(arbitrary_types_allowed=True)


class _AnyObjectSchema(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: object, error_info: str) -> Schema:
        return {}  # a NumPy array, say: Python still checks its class


def _json_schema(adapter: TypeAdapter[T]) -> Schema:
    return adapter.json_schema(schema_generator=_AnyObjectSchema)


def _adapter(kind: object, config: ConfigDict) -> TypeAdapter[tuple[object]]:
    holder: Any = GenericAlias(tuple, kind)  # a model class takes no config of ours, but a tuple of one does
    return TypeAdapter(holder, config=config)


def _describe(error: ValidationError, skip: int = 0) -> str:
    problems = []
    for problem in error.errors()[:3]:
        message = problem["msg"].removeprefix("Value error, ").replace("Input should", "should")
        if problem["type"] not in ("value_error", "missing"):
            message += f", not {problem['input']!r:.60}"
        problems.append(": ".join(filter(None, [".".join(map(str, problem["loc"][skip:])), message])))
    return "; ".join(problems)


def _for_pydantic(kind: Any, depth: int = 0) -> object:
    """Before Python 3.12, Pydantic takes only the TypedDict of typing_extensions."""
    if sys.version_info >= (3, 12):
        return kind
    if typing.is_typeddict(kind):
        hints = typing.get_type_hints(kind, include_extras=True) if depth < 8 else {}
        fields = {name: _for_pydantic(hint, depth + 1) for name, hint in hints.items()}
        make: Any = typing_extensions.TypedDict
        return make(kind.__name__, fields, total=kind.__total__) if fields else dict
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    changed = tuple(_for_pydantic(part, depth) for part in parts)
    if all(new is old for new, old in zip(changed, parts, strict=True)):
        return kind
    return (typing.Union if origin is UnionType else origin)[changed if len(changed) > 1 else changed[0]]


class Signature:
    """Methods raise `ValueError`, with a message that names the field."""

    def __init__(self, function: Callable[..., object], local_names: Mapping[str, object] | None = None) -> None:
        self._function = inspect.unwrap(function)
        self._local_names = dict(local_names or {})
        self.python = inspect.signature(function)
        parameters = self.python.parameters.values()
        self._named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        self._order = [p.name for p in self._named if p.kind is not p.KEYWORD_ONLY]
        self._required = [p.name for p in self._named if p.default is p.empty]
        # A default such as `reduce=np.mean` cannot be recorded, and is left to the function.
        self._defaults = {p.name: p.default for p in self._named if p.default is not p.empty and can_encode(p.default)}
        self.takes_more = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self.names = [p.name for p in self._named]
        self._name_set = set(self.names)
        self._optional = [name for name, default in self._defaults.items() if default is None]
        self.takes_unnamed = any(p.kind in (p.VAR_POSITIONAL, p.POSITIONAL_ONLY) for p in parameters)

    def _resolve(self, annotation: object) -> object:
        if annotation is inspect.Parameter.empty:
            return Any
        holder = type("Holder", (), {"__annotations__": {"it": annotation}})
        try:
            names = getattr(self._function, "__globals__", {})
            return _for_pydantic(typing.get_type_hints(holder, names, self._local_names, include_extras=True)["it"])
        except NameError as error:  # to ignore it could drop a unit
            raise BadInput(
                f"An annotation of {self._function.__name__} cannot be read: {error}. Import that name at run time."
            ) from None

    @cached_property
    def _arguments(self) -> TypeAdapter[dict[str, Any]]:
        fields = {p.name: self._resolve(p.annotation) for p in self._named}
        make: Any = typing_extensions.TypedDict
        shape = make("Arguments", fields, total=False)
        shape.__pydantic_config__ = ConfigDict(**_LENIENT, extra="allow" if self.takes_more else "forbid")
        return TypeAdapter(shape)

    @cached_property
    def _with_units(self) -> dict[str, object]:
        found = {}
        for parameter in self._named:
            with contextlib.suppress(BadInput):
                if holds_unit(kind := self._resolve(parameter.annotation)):
                    found[parameter.name] = kind
        return found

    def convert_units(self, given: Mapping[str, object]) -> dict[str, object]:
        """Those of the arguments and defaults that were written in other units, converted."""
        converted = {}
        for name, kind in self._with_units.items():
            value = given.get(name, self._defaults.get(name))
            try:
                if (new := in_units(kind, value)) is not value:
                    converted[name] = new
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from None
        return converted

    @cached_property
    def _result(self) -> TypeAdapter[tuple[object]] | None:
        kind = self._resolve(self.python.return_annotation)
        return None if kind is Any else _adapter(kind, _LENIENT)

    @cached_property
    def schema(self) -> Schema:
        schema = _json_schema(self._arguments)
        schema.pop("title", None)
        return {**schema, "required": list(self._required)}

    @cached_property
    def result_schema(self) -> Schema:
        if self._result is None:
            return {}
        schema = _json_schema(self._result)
        return {**schema["prefixItems"][0], **({"$defs": schema["$defs"]} if "$defs" in schema else {})}

    def name_arguments(self, args: tuple[object, ...], kwargs: Mapping[str, object]) -> dict[str, object]:
        named = dict(zip(self._order, args, strict=False))
        named.update(kwargs)
        if len(named) < len(args) + len(kwargs):
            raise ValueError(f"too many arguments; it takes {', '.join(self.names) or 'none'}")
        return named

    def read_arguments(self, given: Mapping[str, object]) -> dict[str, object]:
        """Checked, in the function's own units, and with defaults filled in so that limits see them too."""
        complete = {**self._defaults, **given}
        if complete.keys() != self._name_set:
            for name in () if self.takes_more else given:
                if name not in self.names:
                    raise ValueError(f"there is no argument {name!r}. {suggest(name, self.names).rstrip('.')}")
            if missing := [name for name in self._required if name not in complete]:
                raise ValueError(f"{', '.join(missing)} is missing")
        # `x: float = None` is common, and is no mistake of the caller's.
        unset = self._optional and [name for name in self._optional if complete[name] is None]
        try:
            read = self._validate({k: v for k, v in complete.items() if k not in unset} if unset else complete)
        except ValidationError as error:
            raise ValueError(_describe(error)) from None
        # Pydantic gives the named arguments in their order, and then any others.
        return {name: read.get(name) for name in self.names if name in complete} | read if unset else read

    def _validate(self, given: dict[str, object]) -> dict[str, object]:
        try:
            read = self._arguments.validate_python(given)
        except ValidationError as error:
            for problem in error.errors():  # an array may stand for a list, and a list from JSON for an array
                value = given.get(name := str(problem["loc"][0]))
                if problem.get("ctx", {}).get("class") == "ndarray" and isinstance(value, list):
                    import numpy

                    given[name] = numpy.asarray(value)
                elif value is not None and hasattr(value, "tolist"):
                    given[name] = value.tolist()
            read = self._arguments.validate_python(given)
        if self._with_units:
            read |= self.convert_units(read)  # Pydantic takes an instance of a dataclass on trust
        if LEAVES.issuperset(map(type, read.values())):
            return read
        return {
            name: list(value) if type(value).__name__ == "ValidatorIterator" else value for name, value in read.items()
        }

    def read_result(self, value: object) -> object:
        if self._result is None:
            return value
        try:
            (read,) = self._result.validate_python((value,))
        except ValidationError as error:
            raise ValueError(_describe(error, skip=1)) from None
        try:  # a NumPy scalar stays one; a quantity with a unit or a dict for a model is converted
            return value if read is value or read == value or (read != read and value != value) else read
        except (ValueError, TypeError):
            return read


def accepted(function: Callable[..., object], offered: Mapping[str, object]) -> dict[str, object]:
    """Those of the offered arguments that a hook such as `cost=` or `undo=` asks for by name."""
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return dict(offered)
    return {name: value for name, value in offered.items() if name in parameters}
