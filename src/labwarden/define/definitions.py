"""What tools and agents have in common: a name, a version, a signature, and a place in the process."""

from __future__ import annotations

import functools
import hashlib
import inspect
import linecache
import re
import sys
import textwrap
from collections.abc import Callable, Mapping
from types import CellType, CodeType
from typing import Any, TypeVar

from labwarden.define.signature import Signature
from labwarden.errors import BadInput

_defined: dict[tuple[type, str, str], Definition] = {}
D = TypeVar("D", bound="Definition")


def source_version(function: Callable[..., object]) -> str:
    """A hash of the function's source, without its decorators, and of the plain settings bound into it."""
    settings = _settings(function)
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None)
    try:
        linecache.checkcache(code.co_filename if code else "")
        source = textwrap.dedent(inspect.getsource(function))
        text = source[start.start() :] if (start := re.search(r"^(async )?def ", source, re.M)) else source
    except (OSError, TypeError):  # typed at a prompt, or a callable object
        text = _outline(code) if code else type(function).__qualname__
    return hashlib.sha256((text + settings).encode(errors="replace")).hexdigest()[:12]


def _settings(function: Callable[..., object]) -> str:
    """Two tools from one factory, partial or class share their source, and must not share results."""
    bound = [*getattr(function, "args", ()), *getattr(function, "keywords", {}).values()]
    function = getattr(function, "func", function)
    holder = getattr(function, "__self__", None if inspect.isroutine(function) else function)
    bound += () if inspect.ismodule(holder) else getattr(holder, "__dict__", {}).values()
    bound += [cell.cell_contents for cell in getattr(function, "__closure__", None) or () if _is_set(cell)]
    return "".join(repr(value) for value in bound if type(value) in (str, int, float, bool))


def _outline(code: CodeType) -> str:
    constants = [_outline(c) if inspect.iscode(c) else repr(c) for c in code.co_consts]
    return repr((code.co_code, code.co_names, constants))


def caller_locals() -> Mapping[str, object]:
    """The names around a decorator's use, which a nested function's annotations may need."""
    frame = sys._getframe(2)
    return {} if frame.f_locals is frame.f_globals else dict(frame.f_locals)


class Definition:
    def __init__(
        self, function: Callable[..., object], name: str | None, version: str | None, signature: Signature
    ) -> None:
        functools.update_wrapper(self, function, updated=())  # type: ignore[arg-type]
        self.function: Callable[..., Any] = function
        self.name: str = name or getattr(function, "__name__", "")
        if not re.fullmatch(r"[^\s/#]+", self.name):
            raise BadInput(f"{self.name!r} cannot be part of a call's path. Give a `name=` with no space, / or #.")
        self.version = str(version) if version is not None else source_version(function)
        self.signature = signature
        self.module: str = getattr(function, "__module__", None) or ""

    def register(self, kind: type) -> None:
        """Let contracts name it."""
        key = (kind, self.module, self.name)
        _defined.pop(key, None)
        _defined[key] = self

    def __repr__(self) -> str:
        return f"<{type(self).__name__.lower()} {self.name}>"


def defined(kind: type[D]) -> list[D]:
    """Oldest first."""
    return [definition for definition in _defined.values() if isinstance(definition, kind)]


def known(kind: type[D], near: Definition | None = None) -> dict[str, D]:
    """Everything of this kind that is defined. Of two with one name, the one nearer to `near` wins."""
    found: list[Any] = defined(kind)
    if near is not None:
        function = inspect.unwrap(near.function)
        found += [definition for definition in found if definition.module == near.module]
        found += getattr(function, "__globals__", {}).values()
        found += [cell.cell_contents for cell in getattr(function, "__closure__", None) or () if _is_set(cell)]
        found.append(near)
    return {definition.name: definition for definition in found if issubclass(type(definition), kind)}


def _is_set(cell: CellType) -> bool:
    try:
        return cell.cell_contents is not None
    except ValueError:
        return False
