"""The lab as a whole."""

from __future__ import annotations

from fastapi import APIRouter, Response

from labwarden.console.api import Why, reply
from labwarden.console.site import Visiting

router = APIRouter(tags=["Stay in charge"])


@router.get("/whoami")
def whoami(visit: Visiting) -> Response:
    """Who is signed in, and their scopes."""
    return reply(visit.person)


@router.get("/budget")
def budget(visit: Visiting, campaign: str | None = None) -> Response:
    """Spend against budget, by campaign and unit."""
    return reply(visit.lab.budget(campaign))


@router.get("/notices")
def notices(visit: Visiting) -> Response:
    """Alarms, and changes of tool, agent, model, prompt or contract."""
    return reply(visit.lab.notices())


@router.get("/metrics")
def metrics(visit: Visiting, campaign: str | None = None) -> Response:
    """How the collaboration is going."""
    return reply(visit.lab.metrics(campaign))


@router.get("/verify")
def verify(visit: Visiting, run: str | None = None) -> Response:
    """Check every signature and link, of the lab or of one run."""
    return reply(visit.lab.verify(run))


@router.get("/stop")
def stopped(visit: Visiting) -> Response:
    """`stopped` is null, or says who halted the lab and why."""
    return reply({"stopped": visit.lab.stopped})


@router.post("/stop")
def stop(visit: Visiting, body: Why = Why()) -> Response:
    """Halt every run in the lab."""
    visit.lab.stop(body.reason)
    return stopped(visit)


@router.post("/stop/lift")
def lift_stop(visit: Visiting, body: Why = Why()) -> Response:
    """Let the halted runs go on."""
    visit.lab.lift_stop(body.reason)
    visit.site.resumer.follow(*(run.id for run in visit.lab.runs() if run.status == "paused"))
    return stopped(visit)


@router.get("/openapi.json")
def openapi(visit: Visiting) -> Response:
    """This API as OpenAPI."""
    schemes = {"token": {"type": "http", "scheme": "bearer"}}
    described = visit.request.app.openapi()
    components = {**described["components"], "securitySchemes": schemes}
    return reply({**described, "components": components, "security": [{"token": []}]})
