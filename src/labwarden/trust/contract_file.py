"""Reads a contract as people type it, and names the line and field of whatever is wrong."""

from __future__ import annotations

import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from labwarden.errors import BadInput, suggest
from labwarden.trust.contract import Contract, Location, Narrowing, Origin
from labwarden.trust.escalation import compile_rule
from labwarden.values.canonical import Json, Row, text_digest
from labwarden.values.cel import ConditionError
from labwarden.values.text import read_text

M = TypeVar("M", bound=BaseModel)

_MOST_VALUES = 100_000  # aliases can make a small file expand without bound
_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_NUMBER = re.compile(r"[-+]?(\d+(_\d{3})*\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_LOOK_ALIKES = str.maketrans({"\u00a0": " ", "\u202f": " ", "\u200b": None, "\ufeff": None})


class _Reader:
    """YAML 1.1 would read `no` as false, `0500` as 320 and `1e3` as text, so scalars are typed here."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: dict[Location, int] = {}

    def value(self, node: yaml.Node, location: Location) -> Json:
        self.lines.setdefault(location, node.start_mark.line + 1)
        if len(self.lines) > _MOST_VALUES or len(location) > 20:
            raise BadInput(f"{self.name}:{node.start_mark.line + 1}: the contract is too large or nests too deep.")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, location)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*location, index)) for index, item in enumerate(node.value)]
        text: str = node.value
        if getattr(node, "style", None):
            return text
        if _NUMBER.fullmatch(text):
            return int(text) if text.lstrip("+-").isdigit() and len(text) < 19 else float(text)
        return _WORDS.get(text.lower(), text)

    def _mapping(self, node: yaml.MappingNode, location: Location) -> Row:
        found: Row = {}
        inherited: Row = {}
        for key, value in node.value:
            line = key.start_mark.line + 1
            if not isinstance(key, yaml.ScalarNode):
                raise BadInput(f"{self.name}:{line}: a key must be a name. Check the brackets and colons.")
            if key.value in found:
                raise BadInput(f"{self.name}:{line}: {key.value!r} is given twice. Join the two entries.")
            if key.value == "<<" and isinstance(value, yaml.MappingNode):
                inherited |= self.value(value, (*location, "<<"))
                continue
            self.lines[*location, key.value] = line
            found[key.value] = self.value(value, (*location, key.value))
        return inherited | found


def _keys_at(kind: Any, location: Location) -> list[str]:
    for part in location:
        is_section = isinstance(kind, type) and issubclass(kind, BaseModel)
        kind = kind.model_fields[part].annotation if is_section else typing.get_args(kind)[-1]
        if type(None) in typing.get_args(kind):
            kind = typing.get_args(kind)[0]
    return list(getattr(kind, "model_fields", ()))


def _explain(model: type[BaseModel], problem: ErrorDetails, origin: Origin) -> str:
    location, given = problem["loc"], problem.get("input")
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "extra_forbidden":
        message = f"unknown key. {suggest(str(location[-1]), _keys_at(model, location[:-1]))}"
    elif problem["type"] == "missing":
        message = "this key is required" + (". Add `version: 1`" if location == ("version",) else "")
    elif given is None:
        message = "this has no value. Give one, or remove the key"
    elif problem["type"] in ("model_type", "dict_type"):
        message = f"give `key: value` entries here, not {given!r:.60}"
    elif problem["type"] != "value_error":
        message = f"{message.replace('Input', 'this', 1)}, not {given!r:.60}"
    return f"{origin.field(*location)}: {message}{'' if message.endswith(('.', '?')) else '.'}"


def _refuse_blanks(value: object, origin: Origin, location: Location = ()) -> None:
    """`approvers:` with nothing after it is a slip or a half-saved file, and must not mean "anybody"."""
    if isinstance(value, BaseModel):
        for name in value.model_fields_set:
            if getattr(value, name) is None:
                raise BadInput(f"{origin.field(*location, name)}: this has no value. Give one, or remove the key.")
            _refuse_blanks(getattr(value, name), origin, (*location, name))
    elif isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_blanks(item, origin, (*location, key))


def parse_model(model: type[M], text: str, path: str) -> tuple[M, Origin]:
    """Any YAML file that people type, read as this model."""
    reader = _Reader(path.rpartition("/")[2])
    try:
        root = yaml.compose(text.translate(_LOOK_ALIKES), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise BadInput(
            f"{reader.name}:{line}: this is not YAML ({error.problem}). Indent with spaces, and put quotes "
            "around a value that holds ': ' or starts with a sign such as * or !."
        ) from None
    except (yaml.YAMLError, RecursionError):
        raise BadInput(f"{reader.name}:1: this is not YAML text. Save it as plain UTF-8.") from None
    data = reader.value(root, ()) if root is not None else {}
    origin = Origin(path, text, text_digest(text), reader.lines)
    try:
        found = model.model_validate(data)
    except ValidationError as error:
        problems = sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise BadInput(_explain(model, problems[0], origin)) from None
    _refuse_blanks(found, origin)
    return found, origin


def parse_contract(text: str, path: str = "contract") -> Contract:
    contract, origin = parse_model(Contract, text, path)
    contract._origin = origin
    for number, rule in enumerate(contract.escalate):
        try:
            compile_rule(rule.when, rule.after is not None)
        except ConditionError as error:
            raise BadInput(f"{origin.field('escalate', number, 'when')}: {error}.") from None
    return contract


def read_narrowing(rules: Mapping[str, object]) -> Narrowing:
    try:
        return Narrowing.model_validate(rules)
    except ValidationError as error:
        problem = error.errors()[0]
        field = ".".join(map(str, problem["loc"]))
        raise BadInput(f"The run cannot be narrowed by {field}: {problem['msg']}.") from None


def load_contract(path: str | Path) -> Contract:
    return parse_contract(read_text(Path(path).expanduser()), str(Path(path).expanduser().absolute()))
