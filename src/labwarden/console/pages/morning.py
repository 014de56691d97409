"""The morning page: what became of a campaign, and what to do about it."""

from __future__ import annotations

import contextlib
from collections import Counter

from fastapi import APIRouter, Response

from labwarden.console.rendering import render
from labwarden.console.site import Visit, Visiting
from labwarden.console.views.candidates import case_agent, find_candidates, verdict
from labwarden.console.views.diagnosis import diagnose
from labwarden.console.views.plots import result_plots
from labwarden.console.views.reading import outline_of
from labwarden.errors import BadInput, suggest
from labwarden.lab.calls import FAILED
from labwarden.provenance.metrics_history import serves_another_run

router = APIRouter()
MOST_CELLS = 2000
_MOST_CAMPAIGNS = 50


def _own_runs(visit: Visit, runs: list[str]) -> list[str]:
    starts = (visit.lab._store.record(run, 0) for run in runs)
    return [start.chain for start in starts if start and not serves_another_run(start.data)] or runs


@router.get("/")
def morning(visit: Visiting, campaign: str | None = None, run: str | None = None) -> Response:
    lab = visit.lab
    rows = lab._store.query("SELECT id, campaign, agent FROM runs ORDER BY started") if lab.store.exists else []
    if not rows:
        return render(visit, "welcome")
    titles = {name: name if name != first else f"{agent} {name}" for first, name, agent in reversed(rows)}
    run = run and lab.get(run).id
    campaign = lab.get(run).campaign if run else campaign or rows[-1][1]
    if campaign not in titles:
        raise BadInput(f"There is no campaign {campaign!r}. {suggest(campaign, titles)}")
    runs = _own_runs(visit, [found for found, its, _ in rows if its == campaign])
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
