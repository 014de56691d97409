"""The morning after the screen: find out why calculations failed, repair them, cast the best, and export the record.

Every figure here, and the repair itself, comes from the record. So a step already taken in the browser is skipped.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path

from labwarden.cli.demo.terminal import heading, paragraph, progress_bar, prompt
from labwarden.cli.output import say
from labwarden.cli.sign_in import offer_link
from labwarden.lab.run import Run
from labwarden.public import Lab
from labwarden.values.wording import amounts


def open_morning(lab: Lab, run: Run) -> bool:
    """Serve the console until the person comes back to the terminal. False if they leave instead."""
    heading(lab.morning(run=run).verdict)
    with lab.console(port=0) as console:
        offer_link(console)
        paragraph(
            "On Morning, read why they failed. Then: Fix and re-run these, Go on live, and approve the cast of the "
            "alloy that is really best."
        )
        return prompt("Enter does whatever is left of that here, and Ctrl-C leaves.") is not None


def repair(lab: Lab, run: Run, show_result: Callable[[Run, str], None]) -> dict[str, object]:
    heading(f"Why did {run.summary()['failed_calls']} fail?")
    say(f"$ labwarden locate {run.id} --by evaluate")
    found = lab.locate(run, by="evaluate")
    paragraph(found.verdict)
    cause = next((suspect for suspect in found.suspects if suspect.role == "cause"), None)
    if cause is None or cause.condition is None or not cause.condition.field.startswith("args."):
        return {}
    setting, value = f"{cause.action}.{cause.condition.field.removeprefix('args.')}", cause.passing_value
    command = f"$ labwarden fork {run.id} --failed --set {setting}={value}"

    heading("What would it cost to fix?")
    say(f"{command} --preview")
    preview = lab.preview(run, failed=True, set={setting: value})
    say(f"{len(preview.certain)} calls would run again, for an estimated {amounts(preview.cost['certain'])}.")
    say(f"{preview.reused} are reused for nothing. The budget has {amounts(preview.budget_left)} left.")

    heading("Run only those again")
    say(command)
    with progress_bar(cause.action, len(preview.certain)) as observer:
        fork = lab.fork(run, failed=True, set={setting: value}, observer=observer)
    say(f"Fork {fork.id} {fork.state}: {fork.executed} executed, {fork.reused} reused.")
    if fork.status == "completed":
        show_result(fork, "Results after the repair")
    if fork.rehearsed:
        paragraph(
            "This ingot is only REHEARSED: a fork does nothing irreversible unless given --live, and then it asks."
        )
    return {"cause": cause.condition.to_json(), "preview_cost": preview.cost["certain"], "fork": fork.to_json()}


def go_on_live(lab: Lab, first: Run) -> Run:
    """Gives the run that casts the best alloy. The request of the first run is withdrawn if it is out of date."""
    latest = first._latest().wait()
    if latest.summary()["outcomes"].get("rehearsed") and first.waiting:
        heading("Cast the fork's own best")
        say(f"$ labwarden fork {latest.id} --live")
        latest = lab.fork(latest, live=True)
    for request in (request for request in first.requests if request.outdated):
        paragraph(f"The request to cast {request.args['formula']} is out of date. {request.outdated}")
        say(f"$ labwarden cancel {first.id}")
        lab.cancel(first, f"run {latest.id} goes on in its place")
    return latest


def export(lab: Lab, run: Run) -> dict[str, object]:
    heading("A record for your referee")
    folder = Path(lab.store.folder) / "exports" / run.id
    say(f"$ labwarden export {run.id} --format ro-crate --output {os.path.relpath(folder)}")
    lab.export(run, format="ro-crate", output=folder)
    say(f"$ labwarden verify {os.path.relpath(folder)}")
    report = lab.verify_export(folder)
    say(f"Export verified: {report.records} signed records." if report.ok else f"NOT VERIFIED: {report.error}.")
    return {"export": str(folder), "export_verified": report.ok}
