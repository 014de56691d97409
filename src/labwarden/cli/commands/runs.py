"""run, resume, cancel, undo, stop."""

from __future__ import annotations

from typing import Annotated

import typer

from labwarden.cli.common import ContractOption, Reason, RunArgument, open_lab, read_json
from labwarden.cli.output import DONE, FAILED, WAITING, print_json, say, show, wants_json
from labwarden.cli.progress import live_progress
from labwarden.cli.views import command, exit_code, finish, print_run
from labwarden.errors import BadInput

app = typer.Typer()

Wait = Annotated[bool, typer.Option("--wait", help="Stay live while people decide.")]


@app.command()
def run(
    target: Annotated[str, typer.Argument(metavar="FILE.py:AGENT")],
    input: Annotated[str | None, typer.Option(metavar="JSON", help="The agent's arguments, or @FILE.")] = None,
    contract: ContractOption = None,
    campaign: Annotated[str | None, typer.Option(metavar="NAME", help="Runs of a campaign share a budget.")] = None,
    seed: Annotated[int | None, typer.Option(help="The seed of lw.random.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Use stand-ins for world-changing tools.")] = False,
    wait: Wait = False,
    paused: Annotated[bool, typer.Option("--paused", help="Hold the first call, to step from the start.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Queue it for a worker, and return at once.")] = False,
) -> None:
    """Run an agent until it ends or waits for a person."""
    lab, given = open_lab(contract), read_json(input, "--input")
    with live_progress() as observer:
        started = lab.run(
            target, given, campaign=campaign, seed=seed, dry_run=dry_run, paused=paused,
            wait=wait, detach=detach, observer=observer,
        )  # fmt: skip
    if not detach:
        finish(started)
    show(started.to_json(), f"Run {started.id} is queued. A worker that was started with its file takes it.")


@app.command()
def resume(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every run that can go on. Safe from cron.")] = False,
    contract: ContractOption = None,
    wait: Wait = False,
) -> None:
    """Go on with a run from its record. Nothing recorded is repeated."""
    if everything == (run is not None) or (everything and (contract or wait)):
        raise BadInput("Name one run, or give --all by itself.")
    lab = open_lab()
    if run is not None:
        with live_progress() as observer:
            resumed = lab.resume(run, contract=contract, wait=wait, observer=observer)
        finish(resumed)
    reports = lab.resume_all()
    if wants_json():
        print_json(reports)
    for report in () if wants_json() else reports:
        if "skipped" in report:
            say(f"Run {report['run']} was skipped: {report['error']}")
        else:
            print_run(lab.get(report["run"]))
    codes = {FAILED if "skipped" in report else exit_code(report["status"]) for report in reports}
    raise typer.Exit(FAILED if FAILED in codes else WAITING if WAITING in codes else DONE)


@app.command()
def cancel(run: RunArgument, reason: Reason = None) -> None:
    """Stop a run for good, with its sub-agents and open requests."""
    cancelled = open_lab().cancel(run, reason)
    ending = f"Run {cancelled.id} starts nothing more, and ends when its world-changing calls have."
    show(cancelled.to_json(), ending if cancelled.live else lambda: print_run(cancelled))


@app.command()
def undo(
    run: RunArgument,
    to: Annotated[str | None, typer.Option(metavar="CHECKPOINT", help="Go back only this far.")] = None,
) -> None:
    """Take back a run's reversible calls, newest first, and list what cannot be undone."""
    undoing = open_lab().undo(run, to)
    if undoing.status != "completed":
        finish(undoing)
    report = undoing.result
    if wants_json():
        print_json({**undoing.to_json(), **report})
    else:
        say(
            f"{'The undo FAILED. ' * bool(report['failed'])}Undid {len(report['undone'])} call(s), as run {undoing.id}."
        )
        for path in report["undone"]:
            say(f"  undone      {path}")
        for left in report["failed"] + report["cannot"]:
            say(f"  NOT undone  {left['path']}: {left['why']}")
    raise typer.Exit(FAILED if report["failed"] else DONE)


@app.command()
def stop(
    lift: Annotated[bool, typer.Option("--lift", help="Let runs go on again.")] = False, reason: Reason = None
) -> None:
    """Halt every run in the lab until a person lifts it."""
    lab = open_lab()
    (lab.lift_stop if lift else lab.stop)(reason)
    lifted = f"The stop is lifted. To go on: {command('resume', '--all')}"
    stopped = f"The lab is stopped: no further call starts. To lift that: {command('stop', '--lift')}"
    show({"stopped": lab.stopped}, lifted if lift else stopped)
