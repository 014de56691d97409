"""Suspects, imported traces and labels."""

from __future__ import annotations

from typing import Literal

from fastapi import APIRouter, Response

from labwarden.console.api import Body, Why, reply
from labwarden.console.api.runs import as_csv
from labwarden.console.site import Visiting
from labwarden.errors import NotOwner
from labwarden.traces.sources import Kept

router = APIRouter(tags=["Find out why"])
_LABEL_COLUMNS = ("run", "name", "outcome", "step", "agent", "action", "path", "reason", "kind", "timestamp")


class Trials(Body):
    source: str
    by: str | None = None
    trials: int = 10
    budget: dict[str, float] | None = None


class Label(Why):
    run: str
    outcome: str | None = None
    step: int | str | None = None
    withdraw: bool = False


@router.get("/locate")
def locate(
    visit: Visiting, source: str, by: str | None = None, window: str | None = None, formula: str | None = None
) -> Response:
    """What sets the failures of a run, a campaign or an import apart."""
    return reply(visit.lab.locate(Kept(source), by=by, window=window, formula=formula))


@router.post("/locate/confirm")
def confirm(visit: Visiting, body: Trials) -> Response:
    """Test the suspects in rehearsed forks. The reply comes when they have ended."""
    lab, kept, key = visit.lab, visit.site.confirmations, (body.source, body.by or "")
    if (said := kept.get(key, [])) is None:
        raise NotOwner("These suspects are being tested already. The result will show on their page.")
    kept[key] = None
    try:
        found = lab.locate(Kept(body.source), confirm=True, by=body.by or None, trials=body.trials, budget=body.budget)
        said = [test.summary for test in found.confirmations] + [search.summary for search in found.searches]
        said = said or found.notes[-1:]
    finally:
        kept[key] = said
    return reply(found)


@router.get("/imports")
def imports(visit: Visiting, campaign: str | None = None) -> Response:
    """The traces that were imported."""
    return reply(visit.lab.imports(campaign=campaign))


@router.get("/labels")
def labels(
    visit: Visiting, of: Literal["person", "model"] = "person", format: Literal["json", "csv"] = "json"
) -> Response:
    """People's labels, or the model-labelled ones. The two are never mixed."""
    rows, columns = visit.lab.labels(of=of), (*_LABEL_COLUMNS, "by" if of == "person" else "labelled_by")
    return as_csv(f"{of}-labels", columns, rows) if format == "csv" else reply(rows)


@router.post("/labels")
def label(visit: Visiting, body: Label) -> Response:
    """Say how a run ended, and at which step it went wrong, or withdraw your label."""
    return reply(visit.lab.label(**body.model_dump()))
