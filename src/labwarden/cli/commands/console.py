"""console, metrics, rate."""

from __future__ import annotations

import contextlib
import signal
import sys
from typing import Annotated

import typer

from labwarden.cli.common import open_lab
from labwarden.cli.output import print_json, say, show, show_table, wants_json
from labwarden.cli.sign_in import has_keyboard, offer_link

app = typer.Typer()


@app.command()
def console(
    port: Annotated[int, typer.Option(help="A port on 127.0.0.1. 0 takes a free one.")] = 8765,
    url: Annotated[str | None, typer.Option(help="The address of an HTTPS proxy in front of the console.")] = None,
    browser: Annotated[bool, typer.Option(help="Open a browser, if this machine has a screen.")] = True,
) -> None:
    """Open the lab in a browser: decide, watch and debug."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), open_lab().console(port=port, url=url) as served:
        if wants_json():
            print_json({"url": served.url, "link": served.link(), "port": served.port})
        else:
            offer_link(served, browser)
            say(f"{'Enter gives a new link. ' if has_keyboard() else ''}Ctrl-C closes the console; runs go on.")
            sys.stdout.flush()
            while has_keyboard() and sys.stdin.readline():
                say(f"    {served.link()}")
        served.wait()


@app.command()
def metrics(campaign: Annotated[str | None, typer.Option(metavar="NAME")] = None) -> None:
    """How the collaboration is going, from the ledger."""
    from labwarden.provenance.metrics.wording import findings

    measured = open_lab().metrics(campaign)
    show_table(measured, ["measure", "value", "from"], [(one.name, one.value, one.basis) for one in findings(measured)])


@app.command()
def rate(
    request: Annotated[str, typer.Argument(metavar="ID", help="A request's id, or the start of it.")],
    score: Annotated[int, typer.Argument(help="From 1, of no use, to 5, just right.")],
    comment: Annotated[str | None, typer.Option(help="What was good or bad about it.")] = None,
) -> None:
    """Rate what an agent recommended. `labwarden metrics` adds the ratings up."""
    rating = open_lab().rate(request, score, comment=comment)
    return show(rating, f"You rated request {rating['request']} {score} of 5.")
