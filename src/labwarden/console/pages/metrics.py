"""How is the collaboration going?"""

from __future__ import annotations

from fastapi import APIRouter, Response

from labwarden.console.html import render
from labwarden.console.site import Visiting
from labwarden.provenance.metrics.measures import HASTY
from labwarden.provenance.metrics.wording import findings

router = APIRouter()


@router.get("/metrics")
def metrics(visit: Visiting, campaign: str = "") -> Response:
    lab = visit.lab
    measured = lab.metrics(campaign or None)
    return render(
        visit,
        "metrics",
        measured=measured,
        findings=findings(measured),
        campaign=campaign,
        campaigns=sorted(visit.campaigns),
        comments=[rating for rating in reversed(lab.ratings()) if rating["comment"] and not campaign][:10],
        hasty=HASTY,
    )
