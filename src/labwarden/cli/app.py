"""Builds the command and holds its one exit path."""

from __future__ import annotations

import importlib
import io
import pkgutil
import sys

import typer

from labwarden.cli import commands
from labwarden.cli.common import BAD_INPUT, FAILED, print_json, warn
from labwarden.errors import BadInput, Error


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Hand work to AI agents and stay in charge.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        callback=lambda: None,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=True)  # batch nodes often have no UTF-8
    try:
        build_app()(prog_name="labwarden")
    except Error as error:
        warn(error)
        if "--json" in sys.argv:
            print_json({"ok": False, "error": str(error)})
        sys.exit(BAD_INPUT if isinstance(error, BadInput) else FAILED)
