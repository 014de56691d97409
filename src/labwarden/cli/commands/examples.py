"""demo, init."""

from __future__ import annotations

import shlex
from typing import Annotated

import typer

from labwarden.cli.common import AsJson, StoreOption, keep_stdout_for_json, open_lab, print_json, print_table, say

app = typer.Typer()


@app.command()
def demo(
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="See --list.")] = "screen",
    listing: Annotated[bool, typer.Option("--list", help="Show the demos.")] = False,
    resume: Annotated[str | None, typer.Option(metavar="RUN", help="Go on with a demo that waited.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Run an example campaign on real computation. It needs the `science` extra."""
    from labwarden.campaigns import CAMPAIGNS
    from labwarden.cli.demo import Demo

    if listing:
        rows = [
            {"name": n, "about": c.about, "target": c.target, "contract": str(c.contract)} for n, c in CAMPAIGNS.items()
        ]
        return print_json(rows) if as_json else print_table(["demo", ""], [(r["name"], r["about"]) for r in rows])
    keep_stdout_for_json(as_json)
    raise typer.Exit(Demo(name, store, as_json).play(resume))


@app.command()
def init(
    folder: Annotated[str, typer.Argument(metavar="[FOLDER]")] = ".",
    store: Annotated[str | None, typer.Option("--store", help="The store that the printed command uses.")] = None,
    as_json: AsJson = False,
) -> None:
    """Write a small starter lab: a workflow and its contract."""
    from labwarden.cli.views import command

    workflow, contract = open_lab(store).init(folder)
    run = command("run", shlex.quote(f"{workflow}:screen"), "--contract", shlex.quote(str(contract)))
    if as_json:
        print_json({"files": [str(workflow), str(contract)], "next": run})
    else:
        say(f"Wrote {workflow} and {contract}. Read them, then run:\n  {run}")
