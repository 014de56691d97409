"""demo, init."""

from __future__ import annotations

import shlex
from typing import Annotated

import typer

from labwarden.cli.common import open_lab
from labwarden.cli.output import show, show_table
from labwarden.cli.views import command

app = typer.Typer()


@app.command()
def demo(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="See --list.")] = "screen",
    listing: Annotated[bool, typer.Option("--list", help="Show the demos.")] = False,
    resume: Annotated[str | None, typer.Option(metavar="RUN", help="Go on with a demo that waited.")] = None,
) -> None:
    """Run an example campaign on real computation. It needs the `science` extra."""
    from labwarden.campaigns import CAMPAIGNS
    from labwarden.cli.demo import Demo

    if listing:
        rows = [
            {"name": n, "about": c.about, "target": c.target, "contract": str(c.contract)} for n, c in CAMPAIGNS.items()
        ]
        return show_table(rows, ["demo", ""], [(r["name"], r["about"]) for r in rows])
    raise typer.Exit(Demo(name).play(resume))


@app.command()
def init(
    folder: Annotated[str, typer.Argument(metavar="[FOLDER]")] = ".",
    store: Annotated[str | None, typer.Option("--store", help="The store that the printed command uses.")] = None,
) -> None:
    """Write a small starter lab: a workflow and its contract."""
    workflow, contract = open_lab().init(folder)
    run = command("run", shlex.quote(f"{workflow}:screen"), "--contract", shlex.quote(str(contract)))
    show(
        {"files": [str(workflow), str(contract)], "next": run},
        f"Wrote {workflow} and {contract}. Read them, then run:\n  {run}",
    )
