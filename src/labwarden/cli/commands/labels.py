"""`import`, `imports`, `steps`, `label` and `labels`: the traces that a lab keeps, and what people say of them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from labwarden.cli.commands.diagnosis import FailWhen, Outcomes
from labwarden.cli.common import Reason, open_lab
from labwarden.cli.output import print_json, print_table, say, show, show_table, wants_json, warn, write_file

app = typer.Typer()
TraceArgument = Annotated[
    str, typer.Argument(metavar="RUN", help="The id of a run or an imported trace, or ID/PATH for a sub-agent's call.")
]


@app.command("import")
def import_traces(
    sources: Annotated[list[Path], typer.Argument(metavar="SOURCE...", help="Trace files, or folders of them.")],
    campaign: Annotated[str | None, typer.Option(help="A name for them. Default: the first source's.")] = None,
    outcomes: Outcomes = None,
    fail_when: FailWhen = None,
) -> None:
    """Keep outside traces in the lab, marked as imported."""
    added = open_lab().import_traces(*sources, campaign=campaign, outcomes=outcomes, fail_when=fail_when)
    if wants_json():
        return print_json(added)
    updated = f" {added['updated']:,} have a new outcome." if added["updated"] else ""
    say(f"Imported {added['imported']:,} traces; {added['already_there']:,} were there already.{updated}")
    for note in added["notes"]:
        say(f"Note: {note}")
    return say(f"They are in the campaign {added['campaign']}, which `labwarden locate` takes as a source.")


@app.command()
def imports(campaign: Annotated[str | None, typer.Option(help="Only this campaign's.")] = None) -> None:
    """List the imported traces."""
    rows = open_lab().imports(campaign=campaign)
    columns = ("id", "campaign", "name", "outcome", "n_steps", "source", "title")
    header = ["ID", "CAMPAIGN", "NAME", "OUTCOME", "STEPS", "IMPORTED FROM", "QUESTION"]
    shown = (row | {"title": None} if row["title"] == row["name"] else row for row in rows)
    cells = (["-" if row[name] is None else row[name] for name in columns] for row in shown)
    show_table(rows, header, cells, "No traces have been imported. `labwarden import FILE` keeps some.")


@app.command()
def steps(run: TraceArgument) -> None:
    """List a run's steps, as `locate` and `label` number them."""
    from dataclasses import asdict

    from labwarden.locate.explain import excerpt
    from labwarden.values.decoding import plain
    from labwarden.values.encoding import encode

    trace = open_lab().trace(run)
    if wants_json():
        return print_json([plain(encode(asdict(step))) for step in trace.steps])
    rows = [(step.index, step.path or f"{step.agent}/{step.action}", excerpt(step, 100)) for step in trace.steps]
    return print_table(["STEP", "WHERE", "WHAT"], rows)


@app.command()
def label(
    run: TraceArgument,
    outcome: Annotated[str | None, typer.Option(help="pass or fail.")] = None,
    step: Annotated[str | None, typer.Option(help="The faulty step, by index or path.")] = None,
    reason: Reason = None,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Take back your label.")] = False,
) -> None:
    """Record your own judgement of a run's outcome and faulty step."""
    row = open_lab().label(run, outcome=outcome, step=step, reason=reason, withdraw=withdraw)
    where = "" if row["step"] is None else f" at step {row['step']} ({row['agent']}/{row['action']})"
    done = "Withdrew your label of" if withdraw else "Labelled"
    return show(row, f"{done} {row['name']}: {row['outcome']}{where}.")


@app.command()
def labels(
    model: Annotated[bool, typer.Option("--model", help="The model-labelled ones instead of people's.")] = False,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JSON Lines for `evaluate`.")] = None,
) -> None:
    """List or export labels. People's and models' are kept apart."""
    rows = open_lab().labels(of="model" if model else "person")
    if output:
        write_file(output, "".join(f"{json.dumps(row)}\n" for row in rows), overwrite=False)
        warn(f"Wrote {len(rows):,} labels to {output}")
    if wants_json():
        print_json(rows)
    elif not rows:
        say("There are no such labels. `labwarden label RUN` records a person's, and `locate --judge` a model's.")
    elif not output:
        columns = ("run", "outcome", "step", "labelled_by" if model else "by", "reason")
        header = ["RUN", "OUTCOME", "STEP", "MODEL" if model else "PERSON", "REASON"]
        print_table(header, [["-" if row[name] is None else row[name] for name in columns] for row in rows])
