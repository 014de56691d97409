"""The list of runs, and one run's tree beside its detail."""

from __future__ import annotations

from typing import Literal

from fastapi import APIRouter, Response

from labwarden.account.outline import Node, Outline
from labwarden.account.state import RunState
from labwarden.console.api import reply
from labwarden.console.html import render
from labwarden.console.site import Visit, Visiting
from labwarden.console.views.outlines import first_outline, outline_of
from labwarden.console.views.tree import found_rows, tree_rows
from labwarden.errors import BadInput, suggest

router = APIRouter()
PAGE = 100


def run_header(visit: Visit, outline: Outline) -> dict[str, object]:
    """What every tab of a run shows at its top."""
    run = visit.lab.get(outline.journal.run)
    situation = run._situation()
    return {
        "run": run,
        "outline": outline,
        "situation": RunState("running") if situation.resumable and run.id in visit.site.resumer.busy else situation,
        "paused": visit.lab.steering(run)["paused"],
    }


def node_at(outline: Outline, path: str) -> Node:
    path = path if path in outline.nodes else path.removesuffix("/return")  # how a trace names an agent's end
    if path and path not in outline.nodes:
        raise BadInput(f"Run {outline.journal.run} has nothing at {path!r}. {suggest(path, outline.nodes)}")
    return outline.nodes.get(path, outline.root)


@router.get("/runs")
def runs(visit: Visiting, q: str = "", status: str = "", skip: int = 0) -> Response:
    lab, skip = visit.lab, max(skip, 0)
    rows, words = lab._access.runs()[::-1], q.casefold()
    # The index settles it for most runs, which have simply completed.
    states = {
        it.id: it.status if it.status == "completed" and it.agent != "undo" else lab.get(it.id).state for it in rows
    }
    shown = (it for it in rows if status in ("", states[it.id]))
    found = [it.id for it in shown if words in f"{it.id} {it.campaign} {it.agent} {states[it.id]}".casefold()]
    return render(
        visit,
        "runs",
        runs=[lab.get(run).summary() for run in found[skip : skip + PAGE]],
        statuses=sorted({*states.values(), status} - {""}),
        filters={"q": q, "status": status},
        skip=skip,
        page=PAGE,
        total=len(found),
    )


@router.get("/runs/{run}")
def run_tree(visit: Visiting, run: str, at: str = "", q: str = "", only: str = "") -> Response:
    run = visit.lab.get(run).id
    wants_whole = at or q or only or "x-whole" in visit.request.headers
    outline = outline_of(visit, run) if wants_whole else first_outline(visit, run)
    node = node_at(outline, at)
    found = outline.search(q, only) if q or only else None
    return render(
        visit,
        "run",
        **run_header(visit, outline),
        node=node,
        at=at,
        rows=tree_rows(outline, node) if found is None else found_rows(found, node),
        found=found,
        filters={"q": q, "only": only},
    )


@router.get("/runs/{run}/value")
def value(visit: Visiting, run: str, path: str, part: Literal["args", "result"] = "result") -> Response:
    """The whole of one call's arguments or result, for a value that the page cuts off."""
    outline = outline_of(visit, run)
    return reply({part: outline.value(node_at(outline, path), part)})
