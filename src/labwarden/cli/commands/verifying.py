"""verify, seal, reindex."""

from __future__ import annotations

from typing import Annotated

import typer

from labwarden.cli.common import DONE, FAILED, AsJson, StoreOption, open_lab, print_json, say, warn

app = typer.Typer()
PANEL = "Keep the record"


@app.command(rich_help_panel=PANEL)
def verify(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]")] = None,
    key: Annotated[str | None, typer.Option(metavar="FILE", help="A public key that you kept.")] = None,
    seal: Annotated[str | None, typer.Option(metavar="FILE", help="A seal that you kept.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Check every signature and link in the ledger, or in one run."""
    report = open_lab(store).verify(run, key=key, seal=seal)
    if not report.ok:
        warn(f"NOT VERIFIED: {report.error}.")
    if as_json:
        print_json(report.to_json())
    else:
        if report.ok:
            say(f"Verified {report.records} records, signed by key {report.key}.")
        for state, names in (("missing", report.missing), ("changed since it was recorded", report.changed)):
            for name in names:
                say(f"  {state}: {name}")
    raise typer.Exit(DONE if report.ok else FAILED)


@app.command(rich_help_panel=PANEL)
def seal(
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="Where to write it. Default: stdout.")] = None,
    output: Annotated[str | None, typer.Option("--output", "-o", metavar="FILE", help="The same as FILE.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Write a signed head over all chains, to keep away from the store."""
    file = file or output
    sealed = open_lab(store).seal(file)
    if as_json or file is None:
        print_json(sealed)
    else:
        say(f"Sealed. Keep {file} elsewhere, and check against it with `labwarden verify --seal {file}`.")


@app.command(rich_help_panel=PANEL)
def reindex(store: StoreOption = None, as_json: AsJson = False) -> None:
    """Derive the index of runs, requests and budgets again from the ledger."""
    open_lab(store).reindex()
    print_json({"ok": True}) if as_json else say("The index is rebuilt.")
