"""form."""

from __future__ import annotations

from typing import Annotated

import typer

from labwarden.cli.common import ContractOption, open_lab, read_json, subcommands
from labwarden.cli.output import show, show_table, wants_json, warn
from labwarden.cli.progress import live_progress
from labwarden.cli.views import finish
from labwarden.errors import BadInput

app = typer.Typer()
form = subcommands(app, "form", "Delegate a task through a form that bounds its run.")


@form.command("add")
def add_form(
    name: str, target: Annotated[str, typer.Argument(metavar="FILE.py:AGENT")], contract: ContractOption = None
) -> None:
    """Offer an agent's form under a name, here and in the console."""
    added = open_lab(contract).forms.add(name, target)
    text = f"Added the form {name}, with the fields {', '.join(added['order'])}.\n{added['held_to']}"
    show(added, text)


@form.command("list")
def list_forms() -> None:
    """The lab's forms and their fields."""
    forms = open_lab().forms.list()
    rows = [(one["name"], one["source"]["name"], ", ".join(one["order"])) for one in forms]
    show_table(forms, ["form", "agent", "fields"], rows)
    for one in (one for one in forms if not one["contract"] and not wants_json()):
        warn(f"{one['name']}: {one['held_to']}")


@form.command("remove")
def remove_form(name: str) -> None:
    """Stop offering a form."""
    removed = open_lab().forms.remove(name)
    show(removed, f"The form {name} is removed.")


@form.command()
def submit(
    name: Annotated[str, typer.Argument(metavar="FORM", help="A form's name, or FILE.py:AGENT.")],
    values: Annotated[str, typer.Argument(metavar="VALUES", help="A YAML or JSON file, or JSON.")],
    contract: ContractOption = None,
    campaign: Annotated[str | None, typer.Option(metavar="NAME")] = None,
) -> None:
    """Check a filled-in form, and start a run within its bounds."""
    from labwarden.define.loading import load_agent

    if contract and ":" not in name:
        raise BadInput("A named form keeps the contract that it was added with. Leave out --contract.")
    given = read_json(values, "VALUES") if values.lstrip().startswith("{") else values
    lab, chosen = open_lab(contract), load_agent(name) if ":" in name else name
    with live_progress() as observer:
        run = lab.forms.submit(chosen, given, campaign=campaign, observer=observer)
    finish(run)
