"""The inbox: a list of requests beside the one that is open."""

from __future__ import annotations

from fastapi import APIRouter, Response

from labwarden.console.html import render
from labwarden.console.site import Visit, Visiting
from labwarden.console.views import requests
from labwarden.trust.requests import Request

router = APIRouter()
MOST_ROWS = 500


def _words(request: Request) -> str:
    about = (requests.title(request), requests.summary(request), request.fields.get("label"), request.group, request.id)
    return " ".join(filter(None, about)).casefold()


def _detail(visit: Visit, request: Request) -> dict[str, object]:
    mine = [one for one in visit.lab.ratings() if (one["request"], one["by"]) == (request.id, visit.person.name)]
    can_grant = request.state == "open" and request.fields.get("grantable") and request.tool
    alike = visit.lab.grants.waiting(str(request.tool), campaign=request.fields["campaign"]) if can_grant else []
    return {
        "request": request,
        "grantable": request.id in {one.id for one in alike},
        "others": [one for one in alike if one.id != request.id],
        "decisions": visit.lab.decisions(request),
        "budget": {row["unit"]: row for row in visit.lab.budget(request.fields["campaign"])},
        "rating": mine[-1]["score"] if mine else None,
    }


@router.get("/inbox")
@router.get("/inbox/{opened}")
@router.get("/requests/{opened}")
def inbox(
    visit: Visiting,
    opened: str | None = None,
    beside: str | None = None,
    state: str = "",
    kind: str = "",
    campaign: str = "",
    q: str = "",
) -> Response:
    """`beside` keeps a refreshed list on the request that it first showed."""
    found = visit.lab.inbox(everything=state == "closed")
    if state == "closed":
        found = [request for request in reversed(found) if request.state != "open"]
    kinds = sorted({request.kind for request in found} | {kind} - {""})
    listed = [
        request
        for request in found
        if kind in ("", request.kind)
        and campaign in ("", request.fields["campaign"])
        and (not q or q.casefold() in _words(request))
    ]
    groups: dict[str, list[Request]] = {}
    for request in listed[:MOST_ROWS]:
        groups.setdefault(request.group, []).append(request)
    named = opened or beside
    current = visit.lab.request(named) if named else next(iter(listed), None)
    return render(
        visit,
        "inbox",
        groups=groups,
        left_out=len(listed[MOST_ROWS:]),
        hidden=len(found) - len(listed),
        batchable={one.id for one in listed if visit.may("approve") and requests.can_batch(one, visit.person.name)},
        kinds=kinds,
        campaigns=sorted({request.fields["campaign"] for request in found} | {campaign} - {""}),
        filters={"state": state, "kind": kind, "campaign": campaign, "q": q},
        opened=opened,
        **(_detail(visit, current) if current else {}),
    )
