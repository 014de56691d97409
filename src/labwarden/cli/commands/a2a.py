"""serve, cards."""

from __future__ import annotations

from textwrap import shorten
from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import open_lab, subcommands
from labwarden.cli.output import print_json, say, show, show_table, wants_json

if TYPE_CHECKING:
    from labwarden.values.canonical import Row

app = typer.Typer()
cards_app = subcommands(app, "cards", "The registry of other agents' A2A cards.")


@app.command()
def serve(
    target: Annotated[str, typer.Argument(metavar="FILE.py[:AGENT]", help="The agents to publish.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8700,
    host: Annotated[str, typer.Option(help="Anything but loopback needs an https address.")] = "127.0.0.1",
    contract: Annotated[str | None, typer.Option(metavar="FILE", help="The contract of every task.")] = None,
    settings: Annotated[str | None, typer.Option(metavar="FILE", help="The card, and who may call.")] = None,
    campaign: Annotated[str | None, typer.Option(metavar="NAME", help="Make all tasks share one budget.")] = None,
) -> None:
    """Publish agents over A2A. Each task is a run."""

    def ready(about: Row) -> None:
        if wants_json():
            return print_json(about)
        say(f"Serving {', '.join(about['skills'])} at {about['url']}\nThe card is at {about['card']}")
        if about["token_file"]:
            say(f"Callers send `Authorization: Bearer TOKEN`. A first token is in {about['token_file']}")
        return print("Stop with Ctrl-C. Unfinished tasks go on at the next start.", flush=True)

    open_lab(contract).serve(target, port=port, host=host, settings=settings, campaign=campaign, ready=ready)


def _show_cards(rows: list[Row]) -> None:
    cells = (
        (row["skill"], row["url"], "yes" if row["signed"] else "NO", shorten(row["description"], 80)) for row in rows
    )
    empty = "No card fits. Add one with `labwarden cards add URL`."
    show_table(rows, ["skill", "address", "signed", "what it does"], cells, empty)


@cards_app.command("add")
def add_card(
    url: str,
    key: Annotated[str | None, typer.Option(metavar="FILE", help="The provider's public key, as PEM or JWK.")] = None,
    unsigned: Annotated[bool, typer.Option("--unsigned", help="Accept a card with no signature.")] = False,
    authority: Annotated[str | None, typer.Option(metavar="FILE", help="Who signed its TLS certificate.")] = None,
) -> None:
    """Check an agent's card and pin its key. Adding it again looks for changes."""
    _show_cards(open_lab().cards.add(url, key=key, unsigned=unsigned, authority=authority))


@cards_app.command("list")
def list_cards(
    skill: Annotated[str | None, typer.Option(help="A skill's id or tag.")] = None,
    takes: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="An argument that it must take.")] = None,
    gives: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="A field that it must return.")] = None,
) -> None:
    """Find agents by skill and schema."""
    _show_cards(open_lab().cards.list(skill=skill, takes=takes or (), gives=gives or ()))


@cards_app.command("forget")
def forget_card(url: str) -> None:
    """Drop a card and its pinned key."""
    open_lab().cards.forget(url)
    show({"forgotten": url}, f"The card of {url} is forgotten.")
