"""surface.txt records what programs may rely on. A line may be added or extended, and never removed.

To record an addition, run this file with Python.
"""

import importlib
import inspect
import pkgutil
import re
import sys
from pathlib import Path

import typer

import labwarden as lw
from labwarden import locate, team, traces
from labwarden.cli.app import build_app
from labwarden.console import api
from labwarden.runtime.context import CallContext

RECORD = Path(__file__).with_name("surface.txt")


def parameters(function):
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if options := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation)):
            holders = (module for name, module in list(sys.modules.items()) if name.startswith("labwarden."))
            shape = next(vars(module)[options[1]] for module in holders if options[1] in vars(module))
            found += [f"{name}=" for name in shape.__annotations__]
        elif parameter.name != "self":
            stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
            found.append(stars + parameter.name + "=" * (parameter.kind is parameter.KEYWORD_ONLY))
    return f"({', '.join(found)})"


def names(prefix, holder, public):
    for name in sorted(name for name in public if not name.startswith("_")):
        value = getattr(holder, name)
        yield f"{prefix}.{name}{parameters(value) if inspect.isfunction(value) else ''}"


def commands(words, command):
    options = [option for parameter in command.params for option in parameter.opts]
    yield " ".join([*words, *(option if option.startswith("-") else option.upper() for option in options)])
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from commands([*words, name], inner)


def surface():
    for module in (lw, team, traces, locate):
        yield from names(module.__name__, module, module.__all__)
    for prefix, cls in (("Lab", lw.Lab), ("Run", lw.Run), ("call()", CallContext)):
        yield from names(prefix, cls, dir(cls))
    yield from commands(["labwarden"], typer.main.get_command(build_app()))
    for module in pkgutil.iter_modules(api.__path__, f"{api.__name__}."):
        for route in getattr(getattr(importlib.import_module(module.name), "router", None), "routes", ()):
            yield f"{' '.join(sorted(route.methods))} /api{route.path}"


def test_the_public_surface_is_the_recorded_one():
    assert list(surface()) == RECORD.read_text().splitlines()


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in surface()))
