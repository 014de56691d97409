"""The demo's prompts, progress bar and commands to paste."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from labwarden.cli.output import print_table, say

if TYPE_CHECKING:
    from labwarden.ledger.kinds.parts import Mixed
    from labwarden.ledger.recorder import Observer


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


def pick(question: str, choices: Sequence[str]) -> str | None:
    """The start of one choice will do."""
    while (reply := prompt(f"{question} [{'/'.join(choices)}]")) is not None:
        matches = [choice for choice in choices if reply and choice.lower().startswith(reply.lower())]
        if len(matches) == 1:
            return matches[0]
    return None


def confirm(question: str) -> bool | None:
    reply = pick(question, ["yes", "no"])
    return None if reply is None else reply == "yes"


def print_rows(rows: Sequence[Mapping[str, object]]) -> None:
    """A column `x_unit` goes into the heading of `x`."""
    names = [name for name in dict.fromkeys(name for row in rows for name in row) if not name.endswith("_unit")]
    header = [name.replace("_", " ") + (f" ({u})" if (u := rows[0].get(f"{name}_unit")) else "") for name in names]
    if rows:
        print_table(header, [["" if row.get(name) is None else row[name] for name in names] for row in rows])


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
def progress_bar(tool: str, total: int) -> Iterator[Observer]:
    """Counts one tool's calls. Away from a terminal, only the last state is printed."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    console = Console(stderr=True)
    columns = TextColumn(tool), BarColumn(), MofNCompleteColumn(), TextColumn("{task.fields[failed]} failed")
    with Progress(*columns, console=console, transient=True) as bar:
        task, failed = bar.add_task(tool, total=total, failed=0, visible=False), 0

        def observe(record: Mixed) -> None:
            nonlocal failed
            if record["kind"] == "result" and record["path"].rpartition("/")[2].startswith(f"{tool}#"):
                failed += record["status"] != "ok"
                bar.update(task, advance=1, failed=failed, visible=True)

        yield observe
        shown = bar.make_tasks_table(bar.tasks) if bar.tasks[0].visible else None
    if shown is not None:
        console.print(shown)
