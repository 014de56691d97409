"""Names for users' dataclasses, Pydantic models and enums, so that a stored value finds its class."""

from __future__ import annotations

import contextlib
import importlib
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

_seen: dict[str, type] = {}


class Stranger(SimpleNamespace):
    """The fields of a stored object whose class cannot be found. It encodes as the original did."""

    __slots__ = ("_class_name",)


def module_name(module: str) -> str:
    """A script is `__main__` when run and goes by its file's stem when resumed."""
    if module == "__main__":
        return Path(getattr(sys.modules[module], "__file__", None) or module).stem
    return module


def name_of(cls: type) -> str:
    name = f"{module_name(cls.__module__)}:{cls.__qualname__}"
    _seen[name] = cls
    return name


def find(name: str, may_import: bool) -> type | None:
    module, _, qualified = name.partition(":")
    if "<locals>" in qualified:
        return _seen.get(name)
    if module_name("__main__") == module and module not in sys.modules:
        module = "__main__"
    if module not in sys.modules and may_import and name not in _seen:
        with contextlib.suppress(ImportError):  # a tool imported it lazily, and replay skips the tool
            importlib.import_module(module)
    found: Any = sys.modules.get(module)
    for part in qualified.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else _seen.get(name)
