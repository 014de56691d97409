"""`import`, `imports`, `steps`, `label` and `labels`: the traces that a lab keeps, and what people say of them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

import typer

from labwarden.cli.commands.diagnosis import FailWhen, Outcomes
from labwarden.cli.common import AsJson, Reason, StoreOption, open_lab, print_json, print_table, say, warn
from labwarden.errors import BadInput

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
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Keep outside traces in the lab, marked as imported."""
    added = open_lab(store).import_traces(*sources, campaign=campaign, outcomes=outcomes, fail_when=fail_when)
    if as_json:
        return print_json(added)
    updated = f" {added['updated']:,} have a new outcome." if added["updated"] else ""
    say(f"Imported {added['imported']:,} traces; {added['already_there']:,} were there already.{updated}")
    for note in added["notes"]:
        say(f"Note: {note}")
    return say(f"They are in the campaign {added['campaign']}, which `labwarden locate` takes as a source.")


@app.command()
def imports(
    campaign: Annotated[str | None, typer.Option(help="Only this campaign's.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """List the imported traces."""
    rows = open_lab(store).imports(campaign=campaign)
    if as_json:
        return print_json(rows)
    if not rows:
        return say("No traces have been imported. `labwarden import FILE` keeps some.")
    columns = ("id", "campaign", "name", "outcome", "n_steps", "source", "title")
    header = ["ID", "CAMPAIGN", "NAME", "OUTCOME", "STEPS", "IMPORTED FROM", "QUESTION"]
    rows = [row | {"title": None} if row["title"] == row["name"] else row for row in rows]
    return print_table(header, [["-" if row[name] is None else row[name] for name in columns] for row in rows])


@app.command()
def steps(run: TraceArgument, store: StoreOption = None, as_json: AsJson = False) -> None:
    """List a run's steps, as `locate` and `label` number them."""
    from dataclasses import asdict

    from labwarden.locate.explain import excerpt
    from labwarden.values.decoding import plain
    from labwarden.values.encoding import encode

    trace = open_lab(store).trace(run)
    if as_json:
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
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Record your own judgement of a run's outcome and faulty step."""
    row = open_lab(store).label(run, outcome=outcome, step=step, reason=reason, withdraw=withdraw)
    where = "" if row["step"] is None else f" at step {row['step']} ({row['agent']}/{row['action']})"
    done = "Withdrew your label of" if withdraw else "Labelled"
    return print_json(row) if as_json else say(f"{done} {row['name']}: {row['outcome']}{where}.")


@app.command()
def labels(
    model: Annotated[bool, typer.Option("--model", help="The model-labelled ones instead of people's.")] = False,
    output: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JSON Lines for `evaluate`.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """List or export labels. People's and models' are kept apart."""
    rows = open_lab(store).labels(of="model" if model else "person")
    if output:
        try:
            with output.open("x", encoding="utf-8") as file:
                file.writelines(f"{json.dumps(row)}\n" for row in rows)
        except OSError as error:
            raise BadInput(f"Cannot write {output}: {error.strerror}. Choose another name.") from None
        warn(f"Wrote {len(rows):,} labels to {output}")
    if as_json:
        print_json(rows)
    elif not rows:
        say("There are no such labels. `labwarden label RUN` records a person's, and `locate --judge` a model's.")
    elif not output:
        columns = ("run", "outcome", "step", "labelled_by" if model else "by", "reason")
        header = ["RUN", "OUTCOME", "STEP", "MODEL" if model else "PERSON", "REASON"]
        print_table(header, [["-" if row[name] is None else row[name] for name in columns] for row in rows])
