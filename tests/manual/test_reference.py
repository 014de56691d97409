import re

import pytest
import typer
from manual.page import ROOT

import labwarden as lw
from labwarden.cli.app import build_app

REFERENCE = (ROOT / "docs" / "reference.md").read_text()
SOURCE = "".join(file.read_text() for file in (ROOT / "src").rglob("*.py"))


def listed(heading, column=0):
    """The names in one column of the table whose first heading this is."""
    rows = REFERENCE.partition(f"\n| {heading} |")[2].partition("\n\n")[0].splitlines()[2:]
    return {name for row in rows for name in re.findall(r"`([\w-]+)", row.split("|")[column + 1])}


def public(cls):
    return {name for name in [*dir(cls), *cls.__annotations__] if not name.startswith("_")}


def test_it_lists_each_command_and_its_methods():
    assert listed("Commands") == set(typer.main.get_command(build_app()).commands)
    assert listed("Commands", 1) == public(lw.Lab) - {"close"}


def test_it_lists_each_name():
    assert listed("Names") | listed("Error") | {"Error"} == set(lw.__all__)


@pytest.mark.parametrize("cls", [lw.Run, lw.Request])
def test_it_lists_each_member(cls):
    assert listed(f"`{cls.__name__}`") == public(cls)


def test_it_lists_each_code_and_variable_in_the_source():
    assert set(re.findall(r'(?:Refused|\.refuse)\(\s*"([a-z-]+)",', SOURCE)) <= listed("`Refused.code`")
    variables = set(re.findall(r"LABWARDEN_[A-Z_]+", SOURCE.replace("LABWARDEN_SECRET_", "LABWARDEN_SECRET_NAME ")))
    assert variables == listed("Variable")
