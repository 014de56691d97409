"""A run's conversation, and an imported trace's."""

from __future__ import annotations

from fastapi import APIRouter, Response

from labwarden.account.transcript import Conversation, of_trace
from labwarden.console.html import render
from labwarden.console.pages.runs import node_at, run_header
from labwarden.console.site import Visiting
from labwarden.console.views.outlines import outline_of

router = APIRouter()
PAGE = 100


def _page_of(turn: int) -> int:
    return max(turn - 1, 0) // PAGE * PAGE


@router.get("/runs/{run}/transcript")
def transcript(visit: Visiting, run: str, turn: int = 0, at: str = "") -> Response:
    """The page that holds a turn, given by its number or its path."""
    outline = outline_of(visit, run)
    talk = visit.site.recent.get(("transcript", outline.journal.run), outline, lambda: Conversation(outline.calls))
    turn = talk.places.get(node_at(outline, at).path, -1) + 1 if at else turn
    found = talk.read(_page_of(turn), PAGE)
    return render(visit, "transcript", **run_header(visit, outline), transcript=found, chosen=turn, page=PAGE)


@router.get("/trace/transcript")
def trace_transcript(visit: Visiting, id: str, turn: int = 0) -> Response:
    trace = visit.lab.trace(id)
    found = of_trace(trace, _page_of(turn), PAGE)
    return render(visit, "trace_transcript", trace=trace, transcript=found, chosen=turn, page=PAGE)
