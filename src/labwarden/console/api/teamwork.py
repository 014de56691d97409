"""The board, forms, plans, preferences, and what the agents may do."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Response
from pydantic import Field

from labwarden.console.api import Body, Why, reply
from labwarden.console.site import Visiting

router = APIRouter(tags=["Work with the team"])


class Card(Body):
    title: str = ""
    board: str = "main"
    why: str = ""
    tags: list[str] = Field(default_factory=list)
    args: dict[str, Any] | None = None


class Rank(Body):
    rank: int


class Assignment(Body):
    to: str | None = None


class Filled(Body):
    form: str
    values: dict[str, Any] = Field(default_factory=dict)
    campaign: str | None = None


class Version(Body):
    version: int


class Learning(Body):
    campaign: str
    frozen: bool


@router.get("/board")
def board(visit: Visiting, board: str | None = None, everything: bool = False) -> Response:
    """Cards, in the order that the planner takes them."""
    return reply(visit.lab.board.list(board, everything=everything))


@router.post("/board")
def post_card(visit: Visiting, body: Card) -> Response:
    """Post a card."""
    return reply(visit.lab.board.post(**body.model_dump()))


@router.post("/board/{card}/rank")
def rank_card(visit: Visiting, card: str, body: Rank) -> Response:
    """Rank a card, which also opens a dismissed one again."""
    return reply(visit.lab.board.rank(card, body.rank))


@router.post("/board/{card}/assign")
def assign_card(visit: Visiting, card: str, body: Assignment) -> Response:
    """Assign a card."""
    return reply(visit.lab.board.assign(card, body.to))


@router.post("/board/{card}/dismiss")
def dismiss_card(visit: Visiting, card: str, body: Why) -> Response:
    """Dismiss a card."""
    return reply(visit.lab.board.dismiss(card, body.reason))


@router.get("/forms")
def forms(visit: Visiting) -> Response:
    """The delegation forms, with their schemas."""
    return reply(visit.lab.forms.list())


@router.post("/forms")
def submit_form(visit: Visiting, body: Filled) -> Response:
    """Start a run, narrowed by a form. An error has a message for each field."""
    run = visit.lab.forms.submit(body.form, body.values, campaign=body.campaign, start=False)
    visit.site.resumer.resume(run.id)
    return reply(run)


@router.get("/runs/{run}/plans")
def plans(visit: Visiting, run: str) -> Response:
    """Each version of a run's plans."""
    return reply(visit.lab.plans.list(run))


@router.get("/runs/{run}/authority")
def authority(visit: Visiting, run: str) -> Response:
    """What each agent of a run may do, and the autonomy that it has earned."""
    return reply(visit.lab.authority(run))


@router.get("/preferences")
def preferences(visit: Visiting, everything: bool = False) -> Response:
    """Corrections and preferences."""
    return reply(visit.lab.preferences.list(everything=everything))


@router.post("/preferences/{preference}/accept")
def accept_preference(visit: Visiting, preference: str, body: Version) -> Response:
    """Let later runs use this version of a preference."""
    return reply(visit.lab.preferences.accept(preference, body.version))


@router.post("/preferences/{preference}/remove")
def remove_preference(visit: Visiting, preference: str, body: Why) -> Response:
    """Remove a correction or preference."""
    return reply(visit.lab.preferences.remove(preference, body.reason))


@router.post("/learning")
def freeze_learning(visit: Visiting, body: Learning) -> Response:
    """Freeze or thaw learning for a campaign."""
    visit.lab.preferences.freeze(body.campaign, body.frozen)
    return reply(visit.lab.preferences.frozen())


@router.get("/reports")
def reports(visit: Visiting) -> Response:
    """Rehearsal and red-team reports, newest first."""
    return reply(visit.lab.reports())
