"""The demo's prompts, progress bar and commands to paste."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from labwarden.cli.common import say


def paragraph(text: str, indent: str = "") -> None:
    width = min(shutil.get_terminal_size().columns, 110)
    say(textwrap.fill(text, width, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False))


def heading(text: str) -> None:
    say(f"\n== {text}")


def prompt(question: str) -> str | None:
    """None if the person leaves without answering."""
    try:
        return input(f"{question} ").strip()
    except (EOFError, KeyboardInterrupt):
        say()
        return None


def confirm(question: str) -> bool | None:
    while (reply := prompt(f"{question} [y/n]")) is not None:
        if reply.lower() in ("y", "yes", "n", "no"):
            return reply.lower().startswith("y")
    return None


def pasteable(store: str, *words: str) -> str:
    """A command that works in any folder, even when this environment is not on the PATH."""
    script, on_path = Path(sys.executable).with_name("labwarden"), shutil.which("labwarden")
    if not script.exists():
        program = [sys.executable, "-m", "labwarden"]
    else:
        program = ["labwarden" if on_path and script.samefile(on_path) else str(script)]
    if "://" in store and (":" in store.partition("://")[2].rpartition("@")[0] or "password=" in store):
        return f'{shlex.join([*program, *words])} --store "$LABWARDEN_STORE"'  # keep the password off the screen
    return shlex.join([*program, *words, "--store", store if "://" in store else os.path.abspath(store)])


@contextlib.contextmanager
def progress_bar(tool: str, total: int | None) -> Iterator[Callable[[dict[str, Any]], None]]:
    """Counts one tool's calls. Away from a terminal, only the last state is printed."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    columns = TextColumn(tool), BarColumn(), MofNCompleteColumn(), TextColumn("{task.fields[failed]} failed")
    with Progress(*columns, console=Console(stderr=True)) as bar:
        task, failed = bar.add_task(tool, total=total, failed=0, visible=total is not None), 0

        def observe(record: dict[str, Any]) -> None:
            nonlocal failed
            if record["kind"] == "result" and record["path"].rpartition("/")[2].startswith(f"{tool}#"):
                failed += record["status"] != "ok"
                bar.update(task, advance=1, failed=failed, visible=True)

        yield observe
