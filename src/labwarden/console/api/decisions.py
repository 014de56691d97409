"""Requests and decisions."""

from __future__ import annotations

from fastapi import APIRouter, Response
from pydantic import Field

from labwarden.console.api import Body, Why, reply
from labwarden.console.site import Visit, Visiting
from labwarden.trust.requests import Request
from labwarden.values.canonical import Json, Row

router = APIRouter(tags=["Decide"])


class Seen(Body):
    id: str
    shown: str = Field(description="The request's `shown`, as it was read. A request that has changed is refused.")


class Batch(Why):
    requests: list[Seen] = Field(min_length=1)


class Approval(Batch):
    edit: Row | None = None
    pick: int | None = None
    max_cost: dict[str, float] | None = None


class Answer(Body):
    shown: str
    value: Json


class Settlement(Why):
    shown: str
    outcome: str
    value: Json = None


class Rating(Body):
    score: int
    comment: str | None = None


class NewGrant(Body):
    tool: str
    campaign: str
    calls: int
    lasts: str | float
    max_cost: dict[str, float] | None = None
    requests: list[Seen] | None = Field(None, description="The open ones to approve. Default: as many as it can.")


def _as_seen(visit: Visit, request_id: str, shown: str) -> Request:
    request = visit.lab.request(request_id)
    request.shown = shown
    return request


def _go_on(visit: Visit, decided: Request | list[Request]) -> Response:
    visit.site.resumer.follow(*{one.run for one in (decided if isinstance(decided, list) else [decided])})
    return reply(decided)


@router.get("/inbox")
def inbox(visit: Visiting, run: str | None = None, group: str | None = None, everything: bool = False) -> Response:
    """Open requests, oldest first; with `everything`, closed ones too."""
    return reply(visit.lab.inbox(run, group=group, everything=everything))


@router.get("/requests/{request}")
def request(visit: Visiting, request: str) -> Response:
    """One request."""
    return reply(visit.lab.request(request))


@router.get("/requests/{request}/decisions")
def decisions(visit: Visiting, request: str) -> Response:
    """What people have said to a request, oldest first."""
    return reply(visit.lab.decisions(request))


@router.post("/approve")
def approve(visit: Visiting, body: Approval) -> Response:
    """Approve all of these requests, or none."""
    seen = [_as_seen(visit, one.id, one.shown) for one in body.requests]
    terms = body.model_dump(exclude={"requests"})
    return _go_on(visit, visit.lab.approve(seen, **terms))


@router.post("/deny")
def deny(visit: Visiting, body: Batch) -> Response:
    """Deny all of these requests, or none. The agents get the reason."""
    seen = [_as_seen(visit, one.id, one.shown) for one in body.requests]
    return _go_on(visit, visit.lab.deny(seen, reason=body.reason))


@router.post("/requests/{request}/answer")
def answer(visit: Visiting, request: str, body: Answer) -> Response:
    """Answer a question."""
    return _go_on(visit, visit.lab.answer(_as_seen(visit, request, body.shown), body.value))


@router.post("/requests/{request}/settle")
def settle(visit: Visiting, request: str, body: Settlement) -> Response:
    """Say what became of a call in doubt: `done`, `retry` or `failed`."""
    seen = _as_seen(visit, request, body.shown)
    return _go_on(visit, visit.lab.settle(seen, body.outcome, body.value, body.reason))


@router.post("/requests/{request}/rate")
def rate(visit: Visiting, request: str, body: Rating) -> Response:
    """Rate a recommendation from 1 to 5."""
    return reply(visit.lab.rate(request, body.score, comment=body.comment))


@router.get("/grants")
def grants(visit: Visiting) -> Response:
    """Standing grants and their uses."""
    return reply(visit.lab.grants.list())


@router.post("/grants")
def grant(visit: Visiting, body: NewGrant) -> Response:
    """Approve ahead, within a count, a cost and a time."""
    seen = None if body.requests is None else [_as_seen(visit, one.id, one.shown) for one in body.requests]
    given = visit.lab.grants.add(**body.model_dump(exclude={"requests"}), requests=seen)
    visit.site.resumer.follow(*{visit.lab.request(use).run for use in given.uses})
    return reply(given)


@router.post("/grants/{grant}/revoke")
def revoke_grant(visit: Visiting, grant: str) -> Response:
    """End a standing grant."""
    visit.lab.grants.revoke(grant)
    return reply()
