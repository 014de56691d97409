"""The morning after the screen: find out why calculations failed, price the repair, make it, and export the record."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labwarden.cli.common import say
from labwarden.cli.demo.terminal import heading, paragraph, progress_bar
from labwarden.cli.views import amounts
from labwarden.lab.run import Run

if TYPE_CHECKING:
    from labwarden.cli.demo.player import Demo


def tell(demo: Demo, run: Run) -> dict[str, Any]:
    """Every figure here, and the repair itself, comes from the run's record."""
    lab = demo.lab
    heading(f"Why did {run.result['failed']} fail?")
    say(f"$ labwarden locate {run.id} --by evaluate")
    found = lab.locate(run, by="evaluate")
    paragraph(found.verdict)
    cause = next((suspect for suspect in found.suspects if suspect.role == "cause"), None)
    if cause is None or cause.condition is None or not cause.condition.field.startswith("args."):
        return {}
    setting, value = f"{cause.action}.{cause.condition.field.removeprefix('args.')}", cause.passing_value
    repair = f"$ labwarden fork {run.id} --failed --set {setting}={value}"

    heading("What would it cost to fix?")
    say(f"{repair} --preview")
    preview = lab.preview(run, failed=True, set={setting: value})
    say(f"{len(preview.certain)} calls would run again, for an estimated {amounts(preview.cost['certain'])}.")
    say(f"{preview.reused} are reused for nothing. The budget has {amounts(preview.budget_left)} left.")

    heading("Run only those again")
    say(repair)
    with progress_bar(cause.action, len(preview.certain)) as observer:
        fork = lab.fork(run, failed=True, set={setting: value}, observer=observer)
    say(f"Fork {fork.id} {fork.status}: {fork.executed} executed, {fork.reused} reused.")
    if fork.status == "completed":
        demo.show_result(fork, "Results after the repair")
    if fork.rehearsed:
        paragraph(
            "This ingot is only REHEARSED: a fork does nothing irreversible unless given --live, and then it asks."
        )

    heading("A record for your referee")
    folder = Path(lab.store.folder) / "exports" / fork.id
    say(f"$ labwarden export {fork.id} --format ro-crate --output {os.path.relpath(folder)}")
    lab.export(fork, format="ro-crate", output=folder)
    say(f"$ labwarden verify {os.path.relpath(folder)}")
    report = lab.verify_export(folder)
    say(f"Export verified: {report.records} signed records." if report.ok else f"NOT VERIFIED: {report.error}.")
    return {
        "cause": cause.condition.to_json(),
        "preview_cost": preview.cost["certain"],
        "fork": fork.to_json(),
        "export": str(folder),
        "export_verified": report.ok,
    }
