"""Builds the command and holds its one exit path."""

from __future__ import annotations

import functools
import importlib
import io
import pkgutil
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from labwarden import __version__
from labwarden.cli import commands
from labwarden.cli.common import with_shared_options
from labwarden.cli.output import BAD_INPUT, FAILED, print_json, say, warn
from labwarden.errors import BadInput, Error

#: By what a scientist wants to do, in the order that they will need them.
_GOALS = {
    "Run agents": "demo init run resume console",
    "See what happened": "status runs log budget notices metrics",
    "Decide": "inbox approve deny answer settle grant rate",
    "Stop, or take back": "stop cancel undo",
    "Find out why": "locate why graph steps import imports label labels",
    "Go back and change": "fork what-if diff replay",
    "Steer a run": "pause step continue break queue edit drop send knob",
    "Set the rules": "contract people secret notify",
    "Test before it counts": "rehearse redteam corpus evaluate",
    "Work with the team": "form plan board nudge preferences recall",
    "Connect other agents": "mcp serve cards",
    "Prove the record": "verify export seal reindex",
    "Serve a group": "worker store key backup",
}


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

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write_usage(ctx.command_path, "[--version] COMMAND [ARGS]...")
        formatter.write_paragraph()
        formatter.write_text(f"{self.help} New here? Run `labwarden init`.")
        formatter.write_paragraph()
        formatter.write_dl(list(_GOALS.items()))
        formatter.write_paragraph()
        formatter.write_text("`labwarden COMMAND --help` explains one. Each takes --store and --json.")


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


@functools.cache
def _completed(group: typer.Typer) -> typer.Typer:
    for command in group.registered_commands:
        command.callback = command.callback and with_shared_options(command.callback)
    for inner in group.registered_groups:
        _completed(inner.typer_instance)
    return group


def build_app(wanted: str = "") -> typer.Typer:
    """Typer takes milliseconds for each command that it prepares, so only the wanted one's module is added."""
    app = typer.Typer(
        help="Hand work to AI agents and stay in charge.",
        add_completion=False,
        pretty_exceptions_enable=False,
        callback=_options,
        cls=_Commands,
    )
    modules = (
        () if wanted in ("--help", "--version") else pkgutil.iter_modules(commands.__path__, f"{commands.__name__}.")
    )
    groups = [importlib.import_module(module.name).app for module in modules]
    for group in [group for group in groups if _offers(group, wanted)] or groups:
        app.add_typer(_completed(group))
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # batch nodes often have no UTF-8
    try:
        words = sys.argv[1:] or ["--help"]
        build_app(words[0])(words, prog_name="labwarden")
    except Error as error:
        warn(error)
        if "--json" in sys.argv:
            print_json({"ok": False, "error": str(error)})
        sys.exit(BAD_INPUT if isinstance(error, BadInput) else FAILED)
