"""The board, forms, plans, preferences, and what the agents may do."""

from __future__ import annotations

from fastapi import APIRouter, Response
from pydantic import Field

from labwarden.console.api import Body, Why, reply
from labwarden.console.site import Visiting
from labwarden.values.canonical import Row

router = APIRouter(tags=["Work with the team"])


class Card(Body):
    title: str
    board: str = "main"
    why: str = ""
    tags: list[str] = Field(default_factory=list)
    args: Row | None = None
    score: float = 0.0


class Rank(Body):
    rank: int


class Assignment(Body):
    to: str | None = None


class Filled(Body):
    values: Row = Field(default_factory=dict)
    campaign: str | None = None


class Version(Body):
    version: int


class Removal(Why):
    version: int | None = None


class Correction(Why):
    tool: str
    set: Row
    when: Row | None = None


class Freeze(Body):
    campaign: str
    lift: bool = False


class Nudging(Body):
    nudge: Row | str = Field(default_factory=dict)


@router.get("/board")
def board(visit: Visiting, board: str | None = None, everything: bool = False) -> Response:
    """Cards, ranked ones first."""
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
def assign_card(visit: Visiting, card: str, body: Assignment = Assignment()) -> Response:
    """Assign a card."""
    return reply(visit.lab.board.assign(card, body.to))


@router.post("/board/{card}/dismiss")
def dismiss_card(visit: Visiting, card: str, body: Why = Why()) -> Response:
    """Dismiss a card."""
    return reply(visit.lab.board.dismiss(card, reason=body.reason))


@router.get("/forms")
def forms(visit: Visiting) -> Response:
    """The delegation forms, with their schemas."""
    return reply(visit.lab.forms.list())


@router.post("/forms/{form}/submit")
def submit_form(visit: Visiting, form: str, body: Filled) -> Response:
    """Start a run, narrowed by a form. An error has a message for each field."""
    run = visit.lab.forms.submit(form, body.values, campaign=body.campaign, detach=True)
    visit.site.resumer.resume(run.id)
    return reply(run)


@router.get("/runs/{run}/plans")
def plans(visit: Visiting, run: str) -> Response:
    """Each version of a run's plans."""
    return reply(visit.lab.plans.list(run))


@router.get("/runs/{run}/nudges")
def nudges(visit: Visiting, run: str) -> Response:
    """The nudges sent to a study, and what one can name."""
    return reply(visit.lab.nudges(run))


@router.post("/runs/{run}/nudge")
def nudge(visit: Visiting, run: str, body: Nudging) -> Response:
    """Nudge a study. The reply restates the nudge."""
    sent = visit.lab.nudge(run, body.nudge)
    visit.site.resumer.follow(sent["run"])
    return reply(sent)


@router.get("/recall")
def recall(visit: Visiting, question: str, limit: int = 10) -> Response:
    """Ask the Archivist what happened, when and why."""
    return reply(visit.lab.recall(question, limit=limit))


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
    return reply(visit.lab.preferences.accept(preference, version=body.version))


@router.post("/preferences/{preference}/remove")
def remove_preference(visit: Visiting, preference: str, body: Removal = Removal()) -> Response:
    """Drop a proposal, or else what is in force."""
    return reply(visit.lab.preferences.remove(preference, reason=body.reason, version=body.version))


@router.post("/preferences/correct")
def correct(visit: Visiting, body: Correction) -> Response:
    """Correct a tool's arguments once, for all like cases."""
    return reply(visit.lab.preferences.correct(body.tool, body.set, when=body.when, reason=body.reason))


@router.post("/preferences/freeze")
def freeze(visit: Visiting, body: Freeze) -> Response:
    """Freeze learning for a campaign, or with `lift` let it learn again."""
    return reply(visit.lab.preferences.freeze(body.campaign, lift=body.lift))


@router.get("/reports")
def reports(visit: Visiting) -> Response:
    """Rehearsal and red-team reports, newest first."""
    return reply(visit.lab.reports())
