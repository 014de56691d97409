"""Reading, resuming and ending runs."""

from __future__ import annotations

import csv
import io
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from labwarden.console.api import Body, Why, reply
from labwarden.console.site import Visiting
from labwarden.console.wording import exact
from labwarden.lab.export_files import FORMATS, format_of
from labwarden.values.wording import as_cell

router = APIRouter(tags=["Run"])
_COLUMNS = (
    "path label agent tool status args result error cost walltime_s timestamp"
    " kind effect outcome reused rehearsed edited changed undone_by undoes"
)


class Undo(Body):
    to: str | None = None


class Seen(Body):
    until: float


def _cell(value: object) -> object:
    return as_cell(value) if isinstance(value, str) else exact(value) if isinstance(value, dict | list) else value


def as_csv(name: str, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Response:
    text = io.StringIO()
    # Quoted throughout, so that a semicolon cannot start a cell where that is the separator.
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerows([columns, *([_cell(row.get(column)) for column in columns] for row in rows)])
    headers = {"Content-Disposition": f'attachment; filename="{name}.csv"'}
    return Response(text.getvalue().encode("utf-8-sig", "backslashreplace"), media_type="text/csv", headers=headers)


@router.get("/morning")
def morning(visit: Visiting, campaign: str | None = None, everything: bool = False) -> Response:
    """What has happened since you last looked, and all that is unfinished."""
    return reply(visit.lab.morning(campaign, everything=everything))


@router.post("/morning/seen")
def mark_seen(visit: Visiting, body: Seen) -> Response:
    """Begin your next morning where the one with this `until` ended."""
    visit.lab.mark_seen(body.until)
    return reply(None)


@router.get("/runs")
def runs(visit: Visiting, campaign: str | None = None) -> Response:
    """The lab's runs, oldest first."""
    return reply([run.summary() for run in visit.lab.runs(campaign)])


@router.get("/runs/{run}")
def status(visit: Visiting, run: str) -> Response:
    """What a run is doing, and what it waits for."""
    return reply(visit.lab.status(run))


@router.get("/runs/{run}/log")
def log(
    visit: Visiting, run: str, failed: bool = False, effects: bool = False, format: Literal["json", "csv"] = "json"
) -> Response:
    """One row a tool call; with `effects`, model calls, questions and the rest too."""
    rows = visit.lab.log(run, failed=failed, effects=effects)
    return as_csv(visit.lab.get(run).id, _COLUMNS.split(), rows) if format == "csv" else reply(rows)


@router.get("/runs/{run}/transcript")
def transcript(visit: Visiting, run: str, skip: int = 0, limit: int | None = None) -> Response:
    """The conversation of a run or an imported trace, in order."""
    return reply(visit.lab.transcript(run, skip=skip, limit=limit).to_json())


@router.get("/runs/{run}/export")
def export(visit: Visiting, run: str, format: str = "ro-crate") -> Response:
    """The run as a file to download: `ro-crate` as a zip, `prov`, `otlp`, `csv` or `html`."""
    scratch = tempfile.TemporaryDirectory(prefix="labwarden-")  # if the export fails, it goes with this object
    format = format_of(format, None)
    name = visit.lab.get(run).id + FORMATS[format] + (".zip" if format == "ro-crate" else "")
    file = visit.lab.export(run, format=format, output=Path(scratch.name, name))
    return FileResponse(file, filename=file.name, background=BackgroundTask(scratch.cleanup))


@router.post("/runs/{run}/resume")
def resume(visit: Visiting, run: str) -> Response:
    """Go on with a run, in a process of its own."""
    visit.lab._access.person("run")  # the process that does it acts as whoever started the console
    found = visit.lab.get(run)
    visit.site.resumer.resume(found.id)
    return reply(found)


@router.post("/runs/{run}/cancel")
def cancel(visit: Visiting, run: str, body: Why = Why()) -> Response:
    """Stop a run for good."""
    return reply(visit.lab.cancel(run, body.reason))


@router.post("/runs/{run}/undo")
def undo(visit: Visiting, run: str, body: Undo = Undo()) -> Response:
    """Take back a run's reversible calls. The reply is the run that does so."""
    return reply(visit.lab.undo(run, body.to))
