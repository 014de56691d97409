"""plan."""

from __future__ import annotations

from typing import Annotated

import typer

from labwarden.cli.common import ContractOption, RunArgument, open_lab, subcommands
from labwarden.cli.output import DONE, FAILED, print_json, say, show, show_table, wants_json
from labwarden.values.wording import amounts

app = typer.Typer()
plan = subcommands(app, "plan", "A run's plans and their versions, and the Critic's view of your own.")


@plan.command("list")
def list_plans(run: RunArgument) -> None:
    """Each version of a run's plans, with who made it and why."""
    versions = open_lab().plans.list(run)
    rows = [
        (f"{one['name']} v{one['version']}", one["by"], len(one["plan"]["steps"]), "yes" * one["approved"], one["why"])
        for one in versions
    ]
    show_table(versions, ["plan", "by", "steps", "approved", "why"], rows)


@plan.command()
def diff(
    run: RunArgument,
    old: int,
    new: int,
    name: Annotated[str | None, typer.Option(help="Which plan, if the run has several.")] = None,
) -> None:
    """What changed between two versions."""
    lines = open_lab().plans.diff(run, old, new, name=name)
    show(lines, "\n".join(lines) or "They are the same.")


@plan.command()
def critique(
    file: Annotated[str, typer.Argument(metavar="PLAN", help="A YAML or JSON file.")],
    workflow: Annotated[str, typer.Argument(metavar="FILE.py", help="Where its tools are.")],
    contract: ContractOption = None,
) -> None:
    """Have the Critic check your own plan. Nothing runs. Exits 1 if something must be fixed."""
    found = open_lab(contract).plans.critique(file, workflow)
    if wants_json():
        print_json(found)
    else:
        for finding in found["findings"]:
            say(f"{'must fix' if finding['blocking'] else 'note':<9}{finding['kind']:<10}{finding['text']}")
        say(f"{len(found['findings'])} finding(s). Estimated cost: {amounts(found['cost']) or 'none declared'}.")
    raise typer.Exit(FAILED if any(finding["blocking"] for finding in found["findings"]) else DONE)
