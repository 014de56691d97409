"""Forks, comparisons, causes and steering."""

from __future__ import annotations

from typing import Any, cast

from fastapi import APIRouter, Response
from pydantic import Field

from labwarden.console.api import Body, Why, reply
from labwarden.console.site import Visit, Visiting
from labwarden.lab.forking import Edits

router = APIRouter(tags=["Rewind and steer"])


class Fork(Body):
    at: str | None = None
    result: Any = None
    results: dict[str, Any] | None = None
    input: dict[str, Any] | None = None
    failed: bool = False
    set: dict[str, Any] | None = None
    knobs: dict[str, Any] | None = None
    seed: int | None = None
    prompt: str | dict[str, str] | None = None
    resample: bool = False
    live: bool = False
    paused: bool = False

    def edits(self) -> Edits:
        return cast(Edits, self.model_dump(exclude_unset=True))


class Step(Body):
    count: int = 1


class Breakpoint(Body):
    name: str
    on: bool = True


class Edited(Why):
    value: Any


class Letter(Body):
    body: Any
    to: str | None = None


class Turn(Body):
    name: str
    value: Any
    reason: str = ""


class Nudging(Body):
    nudge: dict[str, Any] | str = Field(default_factory=dict)


def _steered(visit: Visit, run: str, value: Any = None) -> Response:
    visit.site.resumer.follow(visit.lab.get(run).id)
    return reply(visit.lab.steering(run) if value is None else value)


@router.post("/runs/{run}/preview")
def preview(visit: Visiting, run: str, body: Fork) -> Response:
    """What a fork would run again, and its cost. Nothing is executed or stored."""
    return reply(visit.lab.fork(run, preview=True, **body.edits()))


@router.post("/runs/{run}/fork")
def fork(visit: Visiting, run: str, body: Fork) -> Response:
    """Start a fork. The reply comes at once, and names the new run."""
    made = visit.lab.fork(run, start=False, **body.edits())
    visit.site.resumer.resume(made.id)
    return reply(made)


@router.get("/runs/{run}/diff/{other}")
def diff(visit: Visiting, run: str, other: str) -> Response:
    """Two runs, aligned step by step."""
    return reply(visit.lab.diff(run, other))


@router.get("/runs/{run}/graph")
def graph(visit: Visiting, run: str, path: str | None = None) -> Response:
    """The causal graph, or the part that led to `path`."""
    return reply(visit.lab.graph(run) if path is None else visit.lab.why(run, path))


@router.get("/runs/{run}/steering")
def steering(visit: Visiting, run: str) -> Response:
    """Whether a run is paused, its breakpoints and its queue."""
    return reply(visit.lab.steering(run))


@router.post("/runs/{run}/pause")
def pause(visit: Visiting, run: str, body: Why) -> Response:
    """Hold new calls and messages in the queue."""
    visit.lab.pause(run, body.reason)
    return _steered(visit, run)


@router.post("/runs/{run}/play")
def play(visit: Visiting, run: str) -> Response:
    """End the pause, and let the queue go."""
    visit.lab.proceed(run, drive=False)
    return _steered(visit, run)


@router.post("/runs/{run}/step")
def step(visit: Visiting, run: str, body: Step) -> Response:
    """Let the oldest queued calls go, and stay paused."""
    return _steered(visit, run, visit.lab.step(run, body.count, drive=False))


@router.post("/runs/{run}/breakpoints")
def set_breakpoint(visit: Visiting, run: str, body: Breakpoint) -> Response:
    """Set or clear a breakpoint on an agent, role or tool."""
    return _steered(visit, run, visit.lab.set_breakpoint(run, body.name, body.on))


@router.post("/queue/{request}/edit")
def edit_queued(visit: Visiting, request: str, body: Edited) -> Response:
    """Let a queued message or call go, changed."""
    held = visit.lab.edit_queued(request, body.value, body.reason)
    return _steered(visit, held.run, held)


@router.post("/queue/{request}/drop")
def drop_queued(visit: Visiting, request: str, body: Why) -> Response:
    """Drop a queued message or call."""
    held = visit.lab.drop_queued(request, body.reason)
    return _steered(visit, held.run, held)


@router.post("/runs/{run}/send")
def send(visit: Visiting, run: str, body: Letter) -> Response:
    """Send a message to one agent, or to all."""
    visit.lab.send(run, body.body, body.to)
    return _steered(visit, run)


@router.get("/runs/{run}/knobs")
def knobs(visit: Visiting, run: str) -> Response:
    """Each knob, its range, and who turned it."""
    return reply(visit.lab.knobs(run))


@router.post("/runs/{run}/knobs")
def turn_knob(visit: Visiting, run: str, body: Turn) -> Response:
    """Turn a knob."""
    return _steered(visit, run, visit.lab.turn_knob(run, body.name, body.value, body.reason))


@router.post("/runs/{run}/nudge")
def nudge(visit: Visiting, run: str, body: Nudging) -> Response:
    """Nudge a study. The reply restates the nudge."""
    return _steered(visit, run, visit.lab.nudge(run, body.nudge))
