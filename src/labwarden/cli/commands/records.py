"""verify, export, seal, reindex."""

from __future__ import annotations

import os
import shlex
from typing import Annotated

import typer

from labwarden.cli.common import RunArgument, open_lab
from labwarden.cli.output import DONE, FAILED, print_json, say, show, wants_json, warn

app = typer.Typer()


@app.command()
def verify(
    run: Annotated[
        str | None, typer.Argument(metavar="[RUN|CRATE]", help="A run, or an exported folder or zip.")
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="FILE", help="A public key that you kept.")] = None,
    seal: Annotated[str | None, typer.Option(metavar="FILE", help="A seal that you kept.")] = None,
) -> None:
    """Check every signature and link in the ledger, in one run, or in an exported crate."""
    lab = open_lab()
    # An id is hex digits. A folder that happens to be named after a run is taken as the crate that it is.
    is_crate = run is not None and (os.path.exists(run) or any(sign in run for sign in "/."))
    report = lab.verify_export(run, key=key, seal=seal) if run and is_crate else lab.verify(run, key=key, seal=seal)
    if not report.ok:
        warn(f"NOT VERIFIED: {report.error}.")
    if wants_json():
        print_json(report.to_json())
    else:
        if report.ok:
            say(f"Verified {report.records} records, signed by key {report.key}.")
        if report.ok and is_crate and key is None:
            say("That key came with the crate. To know that it is the lab's, get its public.pem and give it as --key.")
        notes = {"missing": report.missing, "changed since it was recorded": report.changed}
        for state, names in (notes | {"added since the export": getattr(report, "unlisted", [])}).items():
            for name in names:
                say(f"  {state}: {name}")
    raise typer.Exit(DONE if report.ok else FAILED)


@app.command()
def export(
    run: RunArgument,
    format: Annotated[
        str | None, typer.Option("--format", "-f", help="ro-crate, prov, otlp, csv or html. Default: ro-crate.")
    ] = None,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="PATH", help="A file, or a crate's folder or .zip.")
    ] = None,
    license: Annotated[str | None, typer.Option(help="A crate's licence, as a URL or a name.")] = None,
    max_file_mb: Annotated[float, typer.Option(min=0, help="A crate names larger files, and leaves them out.")] = 100,
) -> None:
    """Write a run's record for a referee, an archive or another tool."""
    from labwarden.lab.export_files import format_of

    lab = open_lab()
    written = lab.export(run, format=format, output=output, license=license, max_file_mb=max_file_mb)
    is_crate = format_of(format, output) == "ro-crate"
    report = lab.verify_export(written) if is_crate else lab.verify(run)
    if not report.ok:
        warn(f"Wrote {written}, but it is NOT VERIFIED: {report.error}.")
    if wants_json():
        print_json({**report.to_json(), "output": str(written)})
    elif report.ok:
        shown = shlex.quote(min(str(written), os.path.relpath(written), key=len))
        say(f"Wrote {shown}, from {report.records} verified records.")
        if is_crate:
            for name in report.missing:
                say(f"  left out: {name}")
            say(f"Anyone can check it, with no lab: labwarden verify {shown}")
    raise typer.Exit(DONE if report.ok else FAILED)


@app.command()
def seal(
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="Where to write it. Default: stdout.")] = None,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help="The same as FILE.")] = None,
) -> None:
    """Write a signed head over all chains, to keep away from the store."""
    file = file or output
    sealed = open_lab().seal(file)
    done = f"Sealed. Keep {file} elsewhere, and check against it with `labwarden verify --seal {file}`."
    print_json(sealed) if file is None else show(sealed, done)


@app.command()
def reindex() -> None:
    """Derive the index of runs, requests and budgets again from the ledger."""
    open_lab().reindex()
    show({"ok": True}, "The index is rebuilt.")
