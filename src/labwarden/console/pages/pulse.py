"""What open pages ask once a second."""

from __future__ import annotations

from fastapi import APIRouter, Response

from labwarden.console.api import reply
from labwarden.console.site import Visiting

router = APIRouter()


@router.get("/pulse")
def pulse(visit: Visiting) -> Response:
    """Its `version` changes whenever the lab does."""
    return reply(visit.pulse)
