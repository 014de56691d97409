"""Suspects, and the traces that they point into."""

from __future__ import annotations

from collections import Counter

from fastapi import APIRouter, Response

from labwarden.account.candidates import case_agent, find_candidates
from labwarden.account.forks import serves_another_run
from labwarden.console.html import render
from labwarden.console.site import Visit, Visiting
from labwarden.console.views.diagnosis import diagnose
from labwarden.console.views.outlines import outline_of
from labwarden.errors import BadInput
from labwarden.lab.morning import MOST_RUNS, read_morning
from labwarden.ledger.reading import runs_of_campaign, start_of
from labwarden.ledger.store import Store
from labwarden.runs.labels import apply_labelled_outcomes

router = APIRouter()
PAGE = 200
_MOST_SOURCES = 50
_WINDOWS = ("none", "absolute:3", "relative:5", "relative:10", "relative:39", "sliding:1:38", "dynamic:2")


def _sources(visit: Visit) -> dict[str, str]:
    """What can be diagnosed, in words: first runs, newest first, then campaigns of several, then imports."""
    if not visit.lab.store.exists:
        return {}
    rows = [it for it in reversed(visit.lab._access.runs()) if it.parent is None]
    runs = {it.id: f"Run {it.agent} {it.id}" for it in rows[:_MOST_SOURCES]}
    several = {name: f"Campaign {name}" for name, count in Counter(it.campaign for it in rows).items() if count > 1}
    return runs | several | {row["campaign"]: f"Imported {row['campaign']}" for row in visit.lab.imports()}


def _first_runs(store: Store, campaign: str) -> list[str]:
    """Without forks and errands, as `locate` reads a campaign."""
    starts = (start_of(store, run) for run in runs_of_campaign(store, campaign))
    return [start["chain"] for start in starts if "parent" not in start and not serves_another_run(start)]


@router.get("/suspects")
def suspects(visit: Visiting, source: str = "", by: str = "", window: str = "", formula: str = "") -> Response:
    from labwarden.locate.explain import show
    from labwarden.locate.formulae import FORMULAE
    from labwarden.locate.report import heat_map
    from labwarden.locate.windows import Window

    lab, sources = visit.lab, _sources(visit)
    if not sources:
        return render(visit, "suspects")
    if not source:  # what Morning would explain
        morning = read_morning(lab._access, None, None, True, lambda run: outline_of(visit, run))
        source = next((about[0] for one in morning.campaigns if (about := one.to_diagnose)), next(iter(sources)))
    runs = [source] if source in {it.id for it in lab._access.runs()} else _first_runs(lab._store, source)[:MOST_RUNS]
    outlines = [outline_of(visit, run) for run in runs]
    agents = sorted(
        {node.name for one in outlines for node in one.nodes.values() if node.kind == "agent" and node.parent}
    )
    by = by if by in (*agents, "-") else case_agent(find_candidates(outlines))
    by = by if by in agents else ""
    values = {
        "sources": {source: source} | sources,
        "agents": agents,
        "windows": dict.fromkeys([*_WINDOWS, window or "none"]).keys(),
        "formulae": list(FORMULAE),
        "filters": {"source": source, "by": by, "window": window, "formula": formula},
        "labels": {of: lab.labels(of=of) for of in ("person", "model")},
    }
    try:
        diagnosis = diagnose(visit, source, by, visit.pulse.version, window if formula else "", formula)
        heat = heat_map(diagnosis.found, Window.parse(window) if window else None)
    except BadInput as error:
        return render(visit, "suspects", problem=str(error), **values)
    return render(visit, "suspects", diagnosis=diagnosis, heat=heat, condition=show, **values)


@router.get("/traces")
def traces(visit: Visiting, q: str = "", skip: int = 0) -> Response:
    words, skip = q.casefold(), max(skip, 0)
    rows = [
        row
        for row in visit.lab.imports()
        if words in f"{row['title']} {row['name']} {row['campaign']} {row['outcome']}".casefold()
    ]
    return render(visit, "traces", rows=rows[skip : skip + PAGE], q=q, skip=skip, page=PAGE, total=len(rows))


@router.get("/trace")
def trace(
    visit: Visiting,
    id: str,
    step: int | None = None,
    place: int | None = None,
    q: str = "",
    source: str = "",
    by: str = "",
    window: str = "",
    formula: str = "",
) -> Response:
    """`step` is the source's own index, which several steps may share. `place` counts the rows from 0.

    The suspects are those of the diagnosis of `source`, or else of this trace alone.
    """
    from labwarden.locate import locate
    from labwarden.locate.explain import excerpt

    found = visit.lab.trace(id)
    steps, chosen = list(found.steps), place is not None or step is not None
    recorded = found.outcome
    apply_labelled_outcomes(visit.lab._access, [found])
    among = diagnose(visit, source, by, visit.pulse.version, window, formula).found if source else locate([found])
    short_list = next((run.short_list() for run in among.runs if run.trace.id == found.id), [])
    if place is None:
        wanted = step if step is not None else short_list[0][0].index if short_list else None
        place = next((number for number, one in enumerate(steps) if one.index == wanted), 0)
    places = [
        number
        for number, one in enumerate(steps)
        if not q or q.casefold() in f"{one.agent} {one.action} {excerpt(one, 100_000)}".casefold()
    ]
    first = places.index(place) // PAGE * PAGE if place in places else 0
    labels = [row for of in (visit.lab.labels(of="person"), visit.lab.labels(of="model")) for row in of]
    return render(
        visit,
        "trace",
        trace=found,
        recorded=recorded,
        asked={"source": source, "by": by, "window": window, "formula": formula},
        own_run=(found.id or "").partition("/")[0] if found.source == visit.lab.store.location else None,
        steps=steps,
        place=min(max(place, 0), len(steps) - 1),
        chosen=chosen,
        q=q,
        earlier=places[:first],
        places=places[first : first + PAGE],
        later=places[first + PAGE :],
        suspected={(one.index, one.action): (rank, why) for rank, (one, _, why) in enumerate(short_list, 1)},
        labels=[row for row in labels if row["run"] == found.id],
        excerpt=excerpt,
    )
