"""form."""

from __future__ import annotations

from typing import Annotated

import typer

from labwarden.cli.common import (
    AsJson,
    ContractOption,
    StoreOption,
    keep_stdout_for_json,
    open_lab,
    print_json,
    print_table,
    read_json,
    say,
    warn,
)
from labwarden.cli.progress import live_progress
from labwarden.cli.views import finish
from labwarden.errors import BadInput

app = typer.Typer()
form = typer.Typer(help="Delegate a task through a form that bounds its run.", no_args_is_help=True)
app.add_typer(form, name="form")


@form.command("add")
def add_form(
    name: str,
    target: Annotated[str, typer.Argument(metavar="FILE.py:AGENT")],
    contract: ContractOption = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Offer an agent's form under a name, here and in the console."""
    keep_stdout_for_json(as_json)
    added = open_lab(store, contract).forms.add(name, target)
    text = f"Added the form {name}, with the fields {', '.join(added['order'])}.\n{added['held_to']}"
    print_json(added) if as_json else say(text)


@form.command("list")
def list_forms(store: StoreOption = None, as_json: AsJson = False) -> None:
    """The lab's forms and their fields."""
    forms = open_lab(store).forms.list()
    rows = [(one["name"], one["source"]["name"], ", ".join(one["order"])) for one in forms]
    print_json(forms) if as_json else print_table(["form", "agent", "fields"], rows)
    for one in (one for one in forms if not one["contract"] and not as_json):
        warn(f"{one['name']}: {one['held_to']}")


@form.command("remove")
def remove_form(name: str, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Stop offering a form."""
    removed = open_lab(store).forms.remove(name)
    print_json(removed) if as_json else say(f"The form {name} is removed.")


@form.command()
def submit(
    name: Annotated[str, typer.Argument(metavar="FORM", help="A form's name, or FILE.py:AGENT.")],
    values: Annotated[str, typer.Argument(metavar="VALUES", help="A YAML or JSON file, or JSON.")],
    contract: ContractOption = None,
    campaign: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Check a filled-in form, and start a run within its bounds."""
    from labwarden.define.loading import load_agent

    keep_stdout_for_json(as_json)
    if contract and ":" not in name:
        raise BadInput("A named form keeps the contract that it was added with. Leave out --contract.")
    given = read_json(values, "VALUES") if values.lstrip().startswith("{") else values
    lab, chosen = open_lab(store, contract), load_agent(name) if ":" in name else name
    with live_progress(as_json) as observer:
        run = lab.forms.submit(chosen, given, campaign=campaign, observer=observer)
    finish(run, as_json)
