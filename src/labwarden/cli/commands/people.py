"""people, secret."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from labwarden.cli.common import AsJson, StoreOption, open_lab, print_json, print_table, say, warn
from labwarden.ledger.records import timestamp

app = typer.Typer()
people_app = typer.Typer(help="Who may approve, run and steer.", no_args_is_help=True)
secret_app = typer.Typer(help="Secrets that tools may read during permitted calls.", no_args_is_help=True)
app.add_typer(people_app, name="people")
app.add_typer(secret_app, name="secret")


@people_app.command("add")
def add_person(
    name: str,
    scope: Annotated[
        list[str] | None, typer.Option(help="view, approve, run, steer or admin. Default: view and approve.")
    ] = None,
    lasts: Annotated[str | None, typer.Option("--for", metavar="TIME", help="When the token expires.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Give a person a token. They set it as LABWARDEN_TOKEN."""
    scopes = [one.strip() for given in scope or ["view,approve"] for one in given.split(",")]
    token = open_lab(store).people.add(name, scopes, lasts)
    if as_json:
        print_json({"name": name, "scopes": scopes, "token": token})
    else:
        warn(f"The token of {name}, which is shown only now:")
        say(token)


@people_app.command("list")
def list_people(store: StoreOption = None, as_json: AsJson = False) -> None:
    """Everyone who may act now."""
    found = [
        {
            "name": one.name,
            "scopes": sorted(one.scopes),
            "via": one.via,
            "expires": one.expires and timestamp(one.expires),
        }
        for one in open_lab(store).people.list()
    ]
    if as_json:
        return print_json(found)
    rows = [(one["name"], one["via"], one["expires"] or "", " ".join(one["scopes"])) for one in found]  # type: ignore[arg-type]
    return print_table(["name", "known by", "until", "scopes"], rows)


@people_app.command("revoke")
def revoke_person(name: str, store: StoreOption = None, as_json: AsJson = False) -> None:
    """End a person's token."""
    open_lab(store).people.revoke(name)
    print_json({"revoked": name}) if as_json else say(f"The token of {name} is revoked.")


@secret_app.command("set")
def set_secret(name: str, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Keep a secret. Its value comes from a prompt or stdin, so that it stays out of your shell's history."""
    value = typer.prompt(name, hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read().rstrip("\r\n")
    open_lab(store).secrets.set(name, value)
    print_json({"secret": name}) if as_json else say(f"The secret {name} is set.")


@secret_app.command("list")
def list_secrets(store: StoreOption = None, as_json: AsJson = False) -> None:
    """The names of the lab's secrets."""
    names = open_lab(store).secrets.list()
    print_json(names) if as_json else say("\n".join(names) or "There are no secrets.")
