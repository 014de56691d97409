"""Builds the command and holds its one exit path."""

from __future__ import annotations

import importlib
import io
import pkgutil
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from labwarden import __version__
from labwarden.cli import commands
from labwarden.cli.common import BAD_INPUT, FAILED, print_json, say, warn
from labwarden.errors import BadInput, Error

# A newcomer sees these first, in the order that they will need them.
_FIRST = ["demo", "init", "run", "inbox", "approve", "resume", "console", "locate", "fork", "verify"]
_PANELS = [
    "Start here",
    "Decide",
    "Look",
    "Find out why",
    "Rewind and steer",
    "Stay in charge",
    "Work with the team",
    "Connect",
    "Keep the record",
    "Deploy",
]


def _name_no_types(command: Any) -> None:
    """Typer would show `<bool>` beside a flag, which takes no value."""
    for parameter in command.get_params(command.context_class(command)):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for inner in getattr(command, "commands", {}).values():
        _name_no_types(inner)


class _Commands(TyperGroup):
    def __init__(self, **given: Any) -> None:
        super().__init__(**given)
        _name_no_types(self)

    def list_commands(self, ctx: Any) -> list[str]:
        commands: dict[str, Any] = dict(self.commands)
        first = [name for name in _FIRST if name in commands]
        for name in first:
            commands[name].rich_help_panel = _PANELS[0]
        places = {panel: place for place, panel in enumerate(_PANELS)}
        rest = sorted(commands, key=lambda name: places.get(commands[name].rich_help_panel, len(places)))
        return list(dict.fromkeys([*first, *rest]))


def _show_version(asked: bool) -> None:
    if asked:
        say(f"labwarden {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def _offers(group: typer.Typer, name: str) -> bool:
    commands = [info.name or getattr(info.callback, "__name__", "") for info in group.registered_commands]
    return name in [*commands, *(info.name for info in group.registered_groups)]


def build_app(wanted: str = "") -> typer.Typer:
    """Typer takes milliseconds for each command that it prepares, so only the wanted one's module is added."""
    app = typer.Typer(
        help="Hand work to AI agents and stay in charge.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        callback=_options,
        cls=_Commands,
    )
    modules = pkgutil.iter_modules(commands.__path__, f"{commands.__name__}.")
    groups = [importlib.import_module(module.name).app for module in modules]
    for group in [group for group in groups if _offers(group, wanted)] or groups:
        app.add_typer(group)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # batch nodes often have no UTF-8
    try:
        build_app("".join(sys.argv[1:2]))(prog_name="labwarden")
    except Error as error:
        warn(error)
        if "--json" in sys.argv:
            print_json({"ok": False, "error": str(error)})
        sys.exit(BAD_INPUT if isinstance(error, BadInput) else FAILED)
