"""Forks, comparisons, causes and steering."""

from __future__ import annotations

from typing import cast

from fastapi import APIRouter, Response

from labwarden.console.api import Body, Why, reply
from labwarden.console.site import Visit, Visiting
from labwarden.debug.fork_options import Edits
from labwarden.errors import BadInput
from labwarden.values.canonical import Json, Row

router = APIRouter(tags=["Rewind and steer"])


class Fork(Body):
    at: str | None = None
    result: Json = None
    results: Row | None = None
    input: Row | None = None
    failed: bool = False
    set: Row | None = None
    knobs: Row | None = None
    seed: int | None = None
    prompt: str | dict[str, str] | None = None
    resample: bool = False
    live: bool = False
    ask_each: bool = False
    paused: bool = False

    def edits(self) -> Edits:
        edits = self.model_dump(exclude_unset=True, exclude={"at", "result"})
        if (self.at is not None) != ("result" in self.model_fields_set):
            raise BadInput("Give both the step, and what it gives in the fork.")
        if self.at is not None:  # a form has a field for each
            edits["results"] = {**(self.results or {}), self.at: self.result}
        return cast(Edits, edits)


class Step(Body):
    count: int = 1
    held: str | None = None


class Proceed(Body):
    held: list[str] | None = None


class Breakpoint(Body):
    name: str
    on: bool = True


class Edited(Why):
    value: Json


class Letter(Body):
    body: Json
    to: str | None = None


class Turn(Body):
    name: str
    value: Json
    reason: str


def _steered(visit: Visit, run: str, value: object) -> Response:
    visit.site.resumer.follow(visit.lab.get(run).id)
    return reply(value)


@router.post("/runs/{run}/preview")
def preview(visit: Visiting, run: str, body: Fork = Fork()) -> Response:
    """What a fork would run again, and its cost. Nothing is executed or stored."""
    return reply(visit.lab.preview(run, **body.edits()))


@router.post("/runs/{run}/fork")
def fork(visit: Visiting, run: str, body: Fork = Fork()) -> Response:
    """Start a fork. The reply comes at once, and names the new run."""
    made = visit.lab.fork(run, detach=True, **body.edits())
    visit.site.resumer.resume(made.id)
    return reply(made)


@router.get("/runs/{run}/diff/{other}")
def diff(visit: Visiting, run: str, other: str) -> Response:
    """Two runs, aligned step by step."""
    return reply(visit.lab.diff(run, other))


@router.get("/runs/{run}/graph")
def graph(visit: Visiting, run: str) -> Response:
    """The causal graph."""
    return reply(visit.lab.graph(run))


@router.get("/runs/{run}/why")
def why(visit: Visiting, run: str, path: str, depth: int | None = None) -> Response:
    """The part of the causal graph that led to a step."""
    return reply(visit.lab.why(run, path, depth=depth))


@router.get("/runs/{run}/steering")
def steering(visit: Visiting, run: str) -> Response:
    """Whether a run is paused, its breakpoints and its queue."""
    return reply(visit.lab.steering(run))


@router.post("/runs/{run}/pause")
def pause(visit: Visiting, run: str, body: Why = Why()) -> Response:
    """Hold new calls and messages in the queue."""
    return _steered(visit, run, visit.lab.pause(run, body.reason))


@router.post("/runs/{run}/continue")
def proceed(visit: Visiting, run: str, body: Proceed = Proceed()) -> Response:
    """End the pause, and let the queue go."""
    return _steered(visit, run, visit.lab.proceed(run, drive=False, held=body.held))


@router.post("/runs/{run}/step")
def step(visit: Visiting, run: str, body: Step = Step()) -> Response:
    """Let the oldest queued calls go, and stay paused."""
    return _steered(visit, run, visit.lab.step(run, body.count, drive=False, held=body.held))


@router.post("/runs/{run}/break")
def set_breakpoint(visit: Visiting, run: str, body: Breakpoint) -> Response:
    """Set or clear a breakpoint on an agent, role or tool."""
    return _steered(visit, run, visit.lab.set_breakpoint(run, body.name, on=body.on))


@router.post("/requests/{request}/edit")
def edit_queued(visit: Visiting, request: str, body: Edited) -> Response:
    """Let a queued message or call go, changed."""
    held = visit.lab.edit_queued(request, body.value, body.reason)
    return _steered(visit, held.run, held)


@router.post("/requests/{request}/drop")
def drop_queued(visit: Visiting, request: str, body: Why = Why()) -> Response:
    """Drop a queued message or call."""
    held = visit.lab.drop_queued(request, body.reason)
    return _steered(visit, held.run, held)


@router.post("/runs/{run}/send")
def send(visit: Visiting, run: str, body: Letter) -> Response:
    """Send a message to one agent, or to all."""
    return _steered(visit, run, {"ok": True, **visit.lab.send(run, body.body, body.to)})


@router.get("/runs/{run}/knobs")
def knobs(visit: Visiting, run: str) -> Response:
    """Each knob, its range, and who turned it."""
    return reply(visit.lab.knobs(run))


@router.post("/runs/{run}/knobs")
def turn_knob(visit: Visiting, run: str, body: Turn) -> Response:
    """Turn a knob."""
    return _steered(visit, run, visit.lab.turn_knob(run, body.name, body.value, body.reason))
