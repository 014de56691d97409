"""A run's other tabs: its causal graph, its steering, and its forks."""

from __future__ import annotations

from fastapi import APIRouter, Response

from labwarden.console.api.debug import Fork
from labwarden.console.html import render
from labwarden.console.pages.runs import run_header
from labwarden.console.site import Visiting
from labwarden.console.views import minimap
from labwarden.console.views.lanes import MOST_STEPS, lay_out
from labwarden.console.views.outlines import outline_of

router = APIRouter()
MOST_DIFFERENCES = 200


@router.get("/runs/{run}/graph")
def graph(visit: Visiting, run: str, at: str = "", skip: int | None = None) -> Response:
    """What led to `at`, or else the steps from `skip`. With neither, a long run shows its first failure."""
    outline = outline_of(visit, run)
    journal = outline.journal
    whole = visit.site.recent.get(("graph", journal.run), journal.head, lambda: visit.lab.graph(journal.run))
    if not at and skip is None and len(whole.nodes) > MOST_STEPS:
        calls = [node for node in outline.nodes.values() if node.kind == "tool" and node.path in whole.nodes]
        at = next((node.path for node in [*(one for one in calls if one.outcome == "failed"), *calls[-1:]]), "")
    skip = max(skip or 0, 0)
    shown = list(whole.leading_to(at).nodes) if at else list(whole.nodes)[skip:]
    return render(
        visit,
        "graph",
        **run_header(visit, outline),
        at=at,
        skip=skip,
        page=MOST_STEPS,
        lanes=lay_out(whole, shown),
        relevant=len(shown),
        total=len(whole.nodes),
    )


@router.get("/runs/{run}/steer")
def steer(visit: Visiting, run: str) -> Response:
    lab, outline = visit.lab, outline_of(visit, run)
    return render(
        visit,
        "steer",
        **run_header(visit, outline),
        steering=lab.steering(run),
        sent=lab.sent(run),
        knobs=lab.knobs(run),
        nudges=lab.nudges(run),
        agents=sorted({node.name for node in outline.nodes.values() if node.kind == "agent"}),
    )


@router.get("/runs/{run}/forks")
def forks(visit: Visiting, run: str, other: str = "") -> Response:
    lab, outline = visit.lab, outline_of(visit, run)
    run, parent = outline.journal.run, outline.journal.parent
    kin = lab.get(run)._family()
    shown = [one for one in kin if one in (kin[0], run) or one in kin[2 - minimap.MOST_COLUMNS :]]
    columns, height = minimap.columns([outline_of(visit, one) for one in shown])
    other = lab.get(other).id if other else parent.run if parent else kin[-1]
    pair = sorted({run, other}, key=lambda one: lab.get(one).summary()["started"])
    return render(
        visit,
        "forks",
        **run_header(visit, outline),
        columns=columns,
        height=height,
        fates=minimap.FATES,
        kin=kin,
        other=other,
        diff=lab.diff(*pair) if other != run else None,
        most=MOST_DIFFERENCES,
    )


@router.post("/runs/{run}/preview")
def preview(visit: Visiting, run: str, body: Fork, onto: str = "") -> Response:
    """Part of a page. Its button makes exactly the fork that it describes."""
    edits = body.edits()
    if body.live:  # the page's box promises it
        edits["ask_each"] = True
    found = visit.lab.preview(run, **edits)
    return render(visit, "preview", run=visit.lab.get(run), preview=found, edits=edits, onto_morning=onto == "morning")
