"""Names for users' dataclasses, Pydantic models and enums, so that a stored value finds its class."""

from __future__ import annotations

import contextlib
import functools
import importlib
from pathlib import Path
from types import SimpleNamespace

from labwarden.values.imports import imported

_seen: dict[str, type] = {}
_usual_names: dict[str, str] = {}
_loaded_names: dict[str, str] = {}
_fixed_names: dict[type, str] = {}


class Stranger(SimpleNamespace):
    """The fields of a stored object whose class cannot be found. It encodes as the original did."""

    __slots__ = ("_class_name",)


def place_of(file: Path) -> tuple[str, Path]:
    """The name under which a file is imported, and the folder that its imports start from."""
    parts, folder = [file.stem], file.parent
    while (folder / "__init__.py").exists():
        parts.insert(0, folder.name)
        folder = folder.parent
    return ".".join(parts), folder


def loaded_as(usual_name: str, name: str) -> None:
    """A workflow whose name is taken, such as `code.py`, is loaded under another, but its classes keep theirs."""
    _usual_names[name], _loaded_names[usual_name] = usual_name, name


@functools.cache
def _script_name(file: str) -> str:
    return place_of(Path(file).resolve())[0]


def module_name(module: str) -> str:
    """A script is `__main__` when run, and goes by its file's name when resumed."""
    if module == "__main__" and (file := imported(module, "__file__")):
        return _script_name(file)
    return _usual_names.get(module, module)


def fix_name(cls: type, name: str) -> None:
    """For a class of our own, whose file may move after its name is in people's records and digests."""
    _fixed_names[cls], _seen[name] = name, cls


def name_of(cls: type) -> str:
    name = _fixed_names.get(cls) or f"{module_name(cls.__module__)}:{cls.__qualname__}"
    _seen[name] = cls
    return name


def find(name: str, may_import: bool) -> type | None:
    module, _, qualified = name.partition(":")
    if "<locals>" in qualified:
        return _seen.get(name)
    module = _loaded_names.get(module) or ("__main__" if module_name("__main__") == module else module)
    if imported(module, qualified) is None and may_import and name not in _seen:
        # A tool imported it lazily, and replay skips the tool. Or a thread is importing it now, and this waits.
        with contextlib.suppress(ImportError):
            importlib.import_module(module)
    found = imported(module, qualified)
    return found if isinstance(found, type) else _seen.get(name)
