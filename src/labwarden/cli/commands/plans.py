"""plan."""

from __future__ import annotations

from typing import Annotated

import typer

from labwarden.cli.common import (
    DONE,
    FAILED,
    AsJson,
    ContractOption,
    RunArgument,
    StoreOption,
    keep_stdout_for_json,
    open_lab,
    print_json,
    print_table,
    say,
)
from labwarden.cli.views import amounts

app = typer.Typer()
plan = typer.Typer(help="A run's plans and their versions, and the Critic's view of your own.", no_args_is_help=True)
app.add_typer(plan, name="plan")


@plan.command("list")
def list_plans(run: RunArgument, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Each version of a run's plans, with who made it and why."""
    versions = open_lab(store).plans.list(run)
    rows = [
        (f"{one['name']} v{one['version']}", one["by"], len(one["plan"]["steps"]), "yes" * one["approved"], one["why"])
        for one in versions
    ]
    print_json(versions) if as_json else print_table(["plan", "by", "steps", "approved", "why"], rows)


@plan.command()
def diff(
    run: RunArgument,
    old: int,
    new: int,
    name: Annotated[str | None, typer.Option(help="Which plan, if the run has several.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """What changed between two versions."""
    lines = open_lab(store).plans.diff(run, old, new, name=name)
    print_json(lines) if as_json else say("\n".join(lines) or "They are the same.")


@plan.command()
def critique(
    file: Annotated[str, typer.Argument(metavar="PLAN", help="A YAML or JSON file.")],
    workflow: Annotated[str, typer.Argument(metavar="FILE.py", help="Where its tools are.")],
    contract: ContractOption = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Have the Critic check your own plan. Nothing runs. Exits 1 if something must be fixed."""
    keep_stdout_for_json(as_json)
    found = open_lab(store, contract).plans.critique(file, workflow)
    if as_json:
        print_json(found)
    else:
        for finding in found["findings"]:
            say(f"{'must fix' if finding['blocking'] else 'note':<9}{finding['kind']:<10}{finding['text']}")
        say(f"{len(found['findings'])} finding(s). Estimated cost: {amounts(found['cost']) or 'none declared'}.")
    raise typer.Exit(FAILED if any(finding["blocking"] for finding in found["findings"]) else DONE)
