"""`corpus`: runs with injected faults, and the step at which each one went in."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from labwarden.cli.commands.diagnosis import FailWhen, print_evaluation
from labwarden.cli.common import open_lab, read_json
from labwarden.cli.output import print_json, print_table, say, wants_json, warn

app = typer.Typer()


@app.command()
def corpus(
    workflow: Annotated[
        str | None, typer.Argument(metavar="[FILE.py:AGENT]", help="Default: three tasks with scripted models.")
    ] = None,
    output: Annotated[Path, typer.Option(metavar="FOLDER", help="For traces.jsonl and labels.jsonl.")] = Path("corpus"),
    runs: Annotated[int, typer.Option(min=1, help="Of the workflow, or of each task on each framework.")] = 100,
    seed: Annotated[int, typer.Option(help="The same seed gives the same faults.")] = 0,
    fault: Annotated[list[str] | None, typer.Option(metavar="KIND", help="Only this kind. Can be repeated.")] = None,
    framework: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="native, pydantic-ai or langgraph. Default: all.")
    ] = None,
    input: Annotated[str | None, typer.Option(metavar="JSON", help="The agent's arguments, or @FILE.")] = None,
    contract: Annotated[str | None, typer.Option(metavar="FILE", help="Its budget caps all the runs.")] = None,
    fail_when: FailWhen = None,
    score: Annotated[bool, typer.Option("--score", help="Also print what `evaluate` would.")] = False,
    confirm: Annotated[bool, typer.Option("--confirm", help="Score `locate --confirm` too.")] = False,
    recur: Annotated[
        float, typer.Option(help="With --confirm: the chance that a fault strikes again in a fork.")
    ] = 1.0,
) -> None:
    """Run a workflow many times with seeded faults, and write its traces with the true faulty steps."""
    made = open_lab(contract).corpus(
        workflow, read_json(input or None, "--input"),
        output=output, runs=runs, seed=seed, faults=fault or (),
        frameworks=framework or (), fail_when=fail_when, score=score, confirm=confirm, recur=recur, progress=warn,
    )  # fmt: skip
    summary = made.to_json()
    if wants_json():
        return print_json(summary)
    none, one, two = summary["runs_by_number_of_faults"]
    say(f"{summary['runs']:,} runs, of which {summary['failed']:,} failed.")
    say(f"{none:,} had no fault, {one:,} had one and {two:,} had two.\n")
    print_table(
        ["INJECTED FAULT", "RUNS", "FAILED"],
        [(kind, counts["injected"], counts["failed"]) for kind, counts in summary["faults"].items()],
    )
    say()
    for note in made.notes:
        say(f"Note: {note}")
    if made.evaluation:
        return print_evaluation(made.evaluation)
    return say("Next: labwarden evaluate {} --labels {}".format(*made.files))
