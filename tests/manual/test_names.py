"""What the manual and the error messages tell people to type must exist."""

import functools
import re

import pytest
import typer
from manual.page import PAGES, ROOT

import labwarden as lw
from labwarden import team
from labwarden.cli.app import build_app

COMMANDS = typer.main.get_command(build_app())
SOURCES = [file for ending in ("py", "html") for file in sorted((ROOT / "src").rglob(f"*.{ending}"))]


def problem_with(typed):
    command, words = COMMANDS, typed.partition(" -- ")[0].split()
    while hasattr(command, "commands") and words and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        if (command := command.commands.get(words.pop(0))) is None:
            return "no such command"
    known = {"--help", *(flag for option in command.params for flag in [*option.opts, *option.secondary_opts])}
    return next((f"no {flag}" for flag in re.findall(r"--[a-z][a-z-]*", " ".join(words)) if flag not in known), None)


def test_each_command_and_flag_that_is_named_exists():
    prompts = r"(?:`|<code>|\$ |: )labwarden ([a-z][^`\"<\n;|]*)"
    typed = [(file.name, line) for file in [*PAGES, *SOURCES] for line in re.findall(prompts, file.read_text())]
    assert len(typed) > 100
    assert not "\n".join(f"{name}: {line}: {problem_with(line)}" for name, line in typed if problem_with(line))


@pytest.mark.parametrize("name", ["lw", "lab", "team"])
def test_each_python_name_in_the_manual_exists(name):
    holder, missing = {"lw": lw, "lab": lw.Lab(), "team": team}[name], set()
    for page in PAGES:
        for path in re.findall(rf"(?<![\w./@-]){name}\.((?!py\b|md\b|example\b)\w+(?:\.\w+)?)", page.read_text()):
            first = path.partition(".")[0]
            is_group = name == "lab" and isinstance(getattr(lw.Lab, first, None), property)
            try:
                functools.reduce(getattr, path.split(".")[: 1 + is_group], holder)
            except AttributeError:
                missing.add((page.name, path))
    assert missing == set()
