"""serve, cards."""

from __future__ import annotations

from textwrap import shorten
from typing import Annotated, Any

import typer

from labwarden.cli.common import AsJson, StoreOption, keep_stdout_for_json, open_lab, print_json, print_table, say

app = typer.Typer()
cards_app = typer.Typer(help="The registry of other agents' A2A cards.", no_args_is_help=True)
app.add_typer(cards_app, name="cards")


@app.command()
def serve(
    target: Annotated[str, typer.Argument(metavar="FILE.py[:AGENT]", help="The agents to publish.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8700,
    host: Annotated[str, typer.Option(help="Anything but loopback needs an https address.")] = "127.0.0.1",
    contract: Annotated[str | None, typer.Option(metavar="FILE", help="The contract of every task.")] = None,
    settings: Annotated[str | None, typer.Option(metavar="FILE", help="The card, and who may call.")] = None,
    campaign: Annotated[str | None, typer.Option(metavar="NAME", help="Make all tasks share one budget.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Publish agents over A2A. Each task is a run."""

    def ready(about: dict[str, Any]) -> None:
        if as_json:
            return print_json(about)
        say(f"Serving {', '.join(about['skills'])} at {about['url']}\nThe card is at {about['card']}")
        if about["token_file"]:
            say(f"Callers send `Authorization: Bearer TOKEN`. A first token is in {about['token_file']}")
        return print("Stop with Ctrl-C. Unfinished tasks go on at the next start.", flush=True)

    keep_stdout_for_json(as_json)
    open_lab(store, contract).serve(target, port=port, host=host, settings=settings, campaign=campaign, ready=ready)


def _show(rows: list[dict[str, Any]], as_json: bool) -> None:
    if as_json:
        return print_json(rows)
    if not rows:
        return say("No card fits. Add one with `labwarden cards add URL`.")
    cells = [
        (row["skill"], row["url"], "yes" if row["signed"] else "NO", shorten(row["description"], 80)) for row in rows
    ]
    return print_table(["skill", "address", "signed", "what it does"], cells)


@cards_app.command("add")
def add_card(
    url: str,
    key: Annotated[str | None, typer.Option(metavar="FILE", help="The provider's public key, as PEM or JWK.")] = None,
    unsigned: Annotated[bool, typer.Option("--unsigned", help="Accept a card with no signature.")] = False,
    authority: Annotated[str | None, typer.Option(metavar="FILE", help="Who signed its TLS certificate.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Check an agent's card and pin its key. Adding it again looks for changes."""
    _show(open_lab(store).cards.add(url, key=key, unsigned=unsigned, authority=authority), as_json)


@cards_app.command("list")
def list_cards(
    skill: Annotated[str | None, typer.Option(help="A skill's id or tag.")] = None,
    takes: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="An argument that it must take.")] = None,
    gives: Annotated[list[str] | None, typer.Option(metavar="FIELD", help="A field that it must return.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Find agents by skill and schema."""
    _show(open_lab(store).cards.list(skill=skill, takes=takes or (), gives=gives or ()), as_json)


@cards_app.command("forget")
def forget_card(url: str, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Drop a card and its pinned key."""
    open_lab(store).cards.forget(url)
    print_json({"forgotten": url}) if as_json else say(f"The card of {url} is forgotten.")
