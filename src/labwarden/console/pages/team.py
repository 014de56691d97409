"""The team, the triage board, plans and delegation forms."""

from __future__ import annotations

import time

from fastapi import APIRouter, Response

from labwarden.console.html import render
from labwarden.console.site import Visiting
from labwarden.console.views.agents import RECENT_RUNS, describe_team
from labwarden.errors import BadInput, suggest

router = APIRouter()
_VERIFIED_FOR = 300  # seconds; checking every signature takes too long to do for each refresh


@router.get("/team")
def team(visit: Visiting, verify: str = "") -> Response:
    """A new value of `verify` checks the ledger again."""
    lab, recent = visit.lab, visit.site.recent
    moment = (verify, time.time() // _VERIFIED_FOR)
    checked = recent.get("verify", moment, lambda: (lab.verify(), time.time())) if lab.store.exists else (None, None)
    if checked[0] is not None and not checked[0].ok:  # the rest would be read from a ledger that cannot be trusted
        return render(visit, "team", verification=checked[0], verified_at=checked[1])
    return render(
        visit,
        "team",
        verification=checked[0],
        verified_at=checked[1],
        teams=recent.get("team", visit.pulse.version, lambda: describe_team(visit)),
        recent_runs=RECENT_RUNS,
        preferences=lab.preferences.list(),
        campaigns=sorted({*visit.campaigns, *lab.preferences.frozen()}),
        frozen=lab.preferences.frozen(),
        notices=lab.notices()[::-1],
        reports=lab.reports() if lab.store.exists else [],
        grants=[grant for grant in lab.grants.list() if grant.active],
        people=lab.people.list() if lab.store.exists else [],
    )


@router.get("/board")
def board(visit: Visiting, board: str = "") -> Response:
    """By default, the board that the newest unfinished run reads."""
    known = visit.site.recent.get("boards", visit.pulse.version, visit.lab.board.boards)
    readers = {one["name"]: one["read_by"] for one in known}
    board = board or next(iter(readers), "main")
    cards = visit.lab.board.list(board, everything=True)
    return render(visit, "board", readers={**readers, board: readers.get(board, [])}, board=board, cards=cards)


@router.get("/plans")
def plans(visit: Visiting, run: str = "", number: int = 0) -> Response:
    """`number` counts the versions of all the run's plans from 1."""
    lab = visit.lab
    proposing = [request.run for request in reversed(lab.inbox(everything=True)) if request.kind == "plan"]
    recent = list(dict.fromkeys(proposing))[:RECENT_RUNS]  # one that has only proposed a schedule has no plan yet
    run = lab.get(run).id if run else next((one for one in recent if lab.plans.list(one)), next(iter(recent), ""))
    versions = lab.plans.list(run) if run else []
    return render(
        visit,
        "plans",
        run=run,
        runs={one: f"{lab.get(one).summary()['agent']} {one}" for one in dict.fromkeys([*proposing, run]) if one},
        versions=versions,
        chosen=bool(number),
        number=number if 0 < number <= len(versions) else len(versions),
        waiting=[request for request in lab.inbox(run) if request.kind == "plan"] if run else [],
    )


@router.get("/forms")
def forms(visit: Visiting, name: str = "") -> Response:
    offered = {form["name"]: form for form in visit.lab.forms.list()}
    if name and name not in offered:
        raise BadInput(f"There is no form {name!r}. {suggest(name, offered)}")
    form = offered.get(name or next(iter(offered), ""))
    schema = form and {
        **form["schema"],
        "properties": {key: form["schema"]["properties"][key] for key in form["order"]},
    }
    frozen = visit.lab.preferences.frozen()
    campaigns = sorted({*visit.campaigns, *frozen})
    return render(visit, "forms", names=list(offered), form=form, schema=schema, campaigns=campaigns, frozen=frozen)
