"""The morning page: what has happened since the person last looked, and what to do about it."""

from __future__ import annotations

import contextlib
from collections import Counter

from fastapi import APIRouter, Response

from labwarden.console.html import render
from labwarden.console.site import Visit, Visiting
from labwarden.console.views.diagnosis import diagnose
from labwarden.console.views.outlines import outline_of
from labwarden.console.views.plots import result_plots
from labwarden.errors import BadInput
from labwarden.lab.morning import MOST_RUNS, Campaign, read_morning

router = APIRouter()
MOST_CELLS = 2000
MOST_ROWS = 50


def _details(visit: Visit, campaign: Campaign) -> dict[str, object]:
    candidates, newest = campaign.candidates, visit.lab.get(campaign.counted[-1]["run"])
    diagnosis = None
    if about := campaign.to_diagnose:
        version = [(run["run"], run["state"], run["outcomes"]) for run in campaign.runs]
        with contextlib.suppress(BadInput):  # too little has ended to compare; the Suspects page says so
            diagnosis = diagnose(visit, *about, repr(version))
    only = campaign.outlines[0] if len(campaign.counted) == 1 else None
    return {
        "only": only,
        "run": newest,
        "outcome": only and only.value(only.root, "result"),
        "budget": visit.lab.budget(newest) if len({run["campaign"] for run in campaign.runs}) == 1 else None,
        "candidates": candidates,
        "failures": Counter(one.error for one in candidates if one.outcome == "failed"),
        "diagnosis": diagnosis,
        "plots": result_plots(candidates),
    }


@router.get("/")
def morning(visit: Visiting, campaign: str = "", run: str = "", everything: bool = False) -> Response:
    if not visit.lab._access.runs():
        return render(visit, "welcome")
    found = read_morning(
        visit.lab._access, campaign or None, run or None, everything, lambda one: outline_of(visit, one)
    )
    focus = next(iter(found.campaigns), None)
    return render(
        visit,
        "morning",
        morning=found,
        focus=focus,
        is_whole=not (campaign or run),
        filters={"campaign": focus.name if focus and (campaign or run) else "", "everything": everything},
        most={"cells": MOST_CELLS, "rows": MOST_ROWS, "runs": MOST_RUNS},
        **(_details(visit, focus) if focus else {}),
    )
