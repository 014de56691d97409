"""Lists what programs may rely on, one thing a line. Run this file to add what is new to surface.txt."""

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
from labwarden.connect import a2a
from labwarden.console import api
from labwarden.lab.base import Group
from labwarden.trust.contract import Contract

MODULES = (lw, team, traces, locate, a2a)
RECORD = Path(__file__).with_name("surface.txt")
# The other members of these classes are the runtime's.
ONLY = {
    "Grant": ["active", "by", "campaign", "cost", "expires", "id", "max_calls", "max_cost", "tool", "uses"],
    "Person": ["expires", "name", "scopes", "via"],
    "Remote": ["answering"],
    "Agent": ["function", "name", "role", "version"],
    "BatchQueue": [],
    "File": ["digest", "path", "read_bytes", "read_text", "size", "state"],
    "Retry": ["delay", "max_delay", "on", "times"],
    "Tool": ["function", "name", "version"],
}
ONLY_GIVEN = (lw.Agent, lw.Message, lw.Request, lw.Run, lw.Tool)


def parameters(function):
    """`name` may be given by position, `name=` only by name, and `name!` must be given."""
    found = []
    for parameter in inspect.signature(function).parameters.values():
        if options := re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation)):
            holders = (module for name, module in list(sys.modules.items()) if name.startswith("labwarden."))
            shape = next(vars(module)[options[1]] for module in holders if options[1] in vars(module))
            found += [f"{name}=" for name in shape.__annotations__]
        elif parameter.name != "self" and not parameter.name.startswith("_"):
            stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
            marks = "=" * (parameter.kind is parameter.KEYWORD_ONLY) + "!" * (parameter.default is parameter.empty)
            found.append(stars + parameter.name + ("" if stars else marks))
    return f"({', '.join(found)})"


def is_ours(value):
    return getattr(value, "__module__", "").startswith("labwarden.")


def members(prefix, cls):
    own = {name for base in cls.__mro__ if is_ours(base) for name in [*vars(base), *inspect.get_annotations(base)]}
    for name in ONLY.get(cls.__name__, sorted(name for name in own if not name.startswith(("_", "model_")))):
        value = getattr(cls, name, None)
        yield f"{prefix}.{name}{parameters(value) if inspect.isfunction(value) or inspect.ismethod(value) else ''}"


def exports(module):
    for name in sorted(module.__all__):
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        if isinstance(value, lw.Agent | lw.Tool):
            yield path + parameters(value.function)
        elif inspect.isclass(value):
            is_made = module is not locate and value not in ONLY_GIVEN and is_ours(value.__init__)
            yield path + (parameters(value.__init__) if is_made else "")
            yield from members(path, value)
        else:
            yield path + (parameters(value) if inspect.isfunction(value) else "")


def groups():
    lab = lw.Lab()
    named = (name for name in dir(lw.Lab) if name not in ("stopped", "contract") and not name.startswith("_"))
    return {name: type(getattr(lab, name)) for name in named if isinstance(getattr(lab, name), Group)}


def results(functions):
    """The classes that are returned but not exported, by their names in annotations."""
    exported, found = {name for module in MODULES for name in module.__all__}, {}
    for function in filter(inspect.isfunction, functions):
        home = sys.modules[function.__module__]
        for name in set(re.findall(r"\b[A-Z]\w+", str(function.__annotations__.get("return")))) - exported:
            imported = re.search(rf"from (labwarden\S+) import .*\b{name}\b", inspect.getsource(home))
            value = getattr(importlib.import_module(imported[1]) if imported else home, name, None)
            if inspect.isclass(value) and is_ours(value):
                found[name] = value
    return sorted(found.items())


def commands(words, command):
    options = [option for parameter in command.params for option in parameter.opts]
    yield " ".join([*words, *(option if option.startswith("-") else option.upper() for option in options)])
    for name, inner in sorted(getattr(command, "commands", {}).items()):
        yield from commands([*words, name], inner)


def surface():
    for module in MODULES:
        yield from exports(module)
    for name, group in groups().items():
        yield from members(f"labwarden.Lab.{name}", group)
    holders = (*MODULES, lw.Lab, *groups().values())
    named = ((holder, name) for holder in holders for name in getattr(holder, "__all__", dir(holder)))
    for name, cls in results(getattr(holder, name) for holder, name in named if not name.startswith("_")):
        yield from members(f"returned {name}", cls)
    yield from commands(["labwarden"], typer.main.get_command(build_app()))
    for module in pkgutil.iter_modules(api.__path__, f"{api.__name__}."):
        for route in getattr(getattr(importlib.import_module(module.name), "router", None), "routes", ()):
            yield f"{' '.join(sorted(route.methods))} /api{route.path}"
    schema = Contract.model_json_schema()
    for section, shape in {"Contract": schema, **schema["$defs"]}.items():
        yield from (f"contract.yaml {section}.{key}" for key in shape.get("properties", ()))


if __name__ == "__main__":
    RECORD.write_text("".join(f"{line}\n" for line in surface()))
