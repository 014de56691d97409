"""people, secret."""

from __future__ import annotations

import sys
from typing import Annotated

import typer

from labwarden.cli.common import open_lab, subcommands
from labwarden.cli.output import print_json, say, show, show_table, wants_json, warn
from labwarden.ledger.records import timestamp

app = typer.Typer()
people_app = subcommands(app, "people", "Who may approve, run and steer.")
secret_app = subcommands(app, "secret", "Secrets that tools may read during permitted calls.")


@people_app.command("add")
def add_person(
    name: str,
    scope: Annotated[
        list[str] | None, typer.Option(help="view, approve, run, steer or admin. Default: view and approve.")
    ] = None,
    lasts: Annotated[str | None, typer.Option("--for", metavar="TIME", help="When the token expires.")] = None,
) -> None:
    """Give a person a token. They set it as LABWARDEN_TOKEN."""
    scopes = [one.strip() for given in scope or ["view,approve"] for one in given.split(",")]
    token = open_lab().people.add(name, scopes, lasts)
    if wants_json():
        print_json({"name": name, "scopes": scopes, "token": token})
    else:
        warn(f"The token of {name}, which is shown only now:")
        say(token)


@people_app.command("list")
def list_people() -> None:
    """Everyone who may act now."""
    people = [(one, sorted(one.scopes), one.expires and timestamp(one.expires)) for one in open_lab().people.list()]
    found = [{"name": one.name, "scopes": scopes, "via": one.via, "expires": until} for one, scopes, until in people]
    rows = ((one.name, one.via, until or "", " ".join(scopes)) for one, scopes, until in people)
    show_table(found, ["name", "known by", "until", "scopes"], rows)


@people_app.command("revoke")
def revoke_person(name: str) -> None:
    """End a person's token."""
    open_lab().people.revoke(name)
    show({"revoked": name}, f"The token of {name} is revoked.")


@secret_app.command("set")
def set_secret(name: str) -> None:
    """Keep a secret. Its value comes from a prompt or stdin, so that it stays out of your shell's history."""
    value = typer.prompt(name, hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.read().rstrip("\r\n")
    open_lab().secrets.set(name, value)
    show({"secret": name}, f"The secret {name} is set.")


@secret_app.command("list")
def list_secrets() -> None:
    """The names of the lab's secrets."""
    names = open_lab().secrets.list()
    show(names, "\n".join(names) or "There are no secrets.")
