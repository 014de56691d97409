"""The morning page: what became of a campaign, and what to do about it."""

from __future__ import annotations

import contextlib
from collections import Counter

from fastapi import APIRouter, Response

from labwarden.console.rendering import render
from labwarden.console.site import Visiting
from labwarden.console.views.candidates import case_agent, find_candidates, verdict
from labwarden.console.views.diagnosis import diagnose
from labwarden.console.views.plots import result_plots
from labwarden.console.views.reading import outline_of
from labwarden.errors import BadInput, suggest
from labwarden.lab.calls import FAILED

router = APIRouter()
MOST_CELLS = 2000
_MOST_CAMPAIGNS = 50


@router.get("/")
def morning(visit: Visiting, campaign: str | None = None, run: str | None = None) -> Response:
    lab = visit.lab
    rows = lab._listed()
    if not rows:
        return render(visit, "welcome")
    titles = {it.campaign: f"{it.agent} {it.id}" if it.campaign == it.id else it.campaign for it in reversed(rows)}
    run = run and lab.get(run).id
    campaign = lab.get(run).campaign if run else campaign or rows[-1].campaign
    if campaign not in titles:
        raise BadInput(f"There is no campaign {campaign!r}. {suggest(campaign, titles)}")
    runs = [it.id for it in rows if it.campaign == campaign]
    runs = [one for one in runs if not lab._is_errand(one)] or runs
    shown = lab.get(run or runs[-1])
    outline = outline_of(visit, shown.id)
    candidates = find_candidates(outline)
    failures = Counter(candidate.error for candidate in candidates if candidate.status in FAILED)
    state = (failures.total(), outline.journal.status.get("seq"))
    diagnosis = None
    if failures or shown.status == "failed":
        with contextlib.suppress(BadInput):  # too little has ended to compare; the Suspects page says so
            diagnosis = diagnose(visit, shown.id, case_agent(candidates), state)
    waiting = [request for request in lab.inbox() if request.fields["campaign"] == campaign]
    return render(
        visit,
        "morning",
        campaign=campaign,
        titles=dict(list(titles.items())[:_MOST_CAMPAIGNS]) | {campaign: titles[campaign]},
        run=shown,
        runs=[lab.get(found).summary() for found in runs[-8:]],
        outline=outline,
        outcome=outline.value(outline.root, "result"),
        verdict=verdict(outline, candidates, len(waiting)),
        budget=lab.budget(campaign),
        waiting=waiting,
        candidates=candidates,
        failures=failures,
        diagnosis=diagnosis,
        most_cells=MOST_CELLS,
        plots=result_plots(candidates),
    )
