"""How is the collaboration going?"""

from __future__ import annotations

from fastapi import APIRouter, Response

from labwarden.console.rendering import render
from labwarden.console.site import Visiting
from labwarden.provenance.metrics import HASTY
from labwarden.provenance.metrics_wording import findings

router = APIRouter()


@router.get("/metrics")
def metrics(visit: Visiting, campaign: str = "") -> Response:
    lab = visit.lab
    measured = lab.metrics(campaign or None)
    named = lab._store.query("SELECT DISTINCT campaign FROM runs WHERE campaign != id") if lab.store.exists else []
    return render(
        visit,
        "metrics",
        measured=measured,
        findings=findings(measured),
        campaign=campaign,
        campaigns=sorted(name for (name,) in named),
        comments=[rating for rating in reversed(lab.ratings()) if rating["comment"] and not campaign][:10],
        hasty=HASTY,
    )
