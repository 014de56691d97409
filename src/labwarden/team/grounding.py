"""Conversational grounding: what a recommendation must carry, its track record, and restating ambiguous input."""

from __future__ import annotations

import re
import weakref
from collections.abc import Iterable
from itertools import islice
from typing import Annotated

from pydantic import Field

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import ClaimRecord
from labwarden.ledger.kinds.parts import Author
from labwarden.runtime.effects.questions import ask
from labwarden.runtime.replay.call import Call, current_scope
from labwarden.team import recording
from labwarden.team.nudges import Share
from labwarden.team.plans import Plan
from labwarden.team.validation import Data
from labwarden.trust.lab_chain import LabChain
from labwarden.values import units
from labwarden.values.wording import amounts

Sentences = Annotated[list[Annotated[str, Field(min_length=1)]], Field(min_length=1)]
_SIMILAR = 0.1  # how near a past confidence must be to count as "like this"
_RECENT_RUNS = 200  # whose calls make a tool's track record


class UndoPath(Data):
    """If `step` gives a value further than `bound` from `predicted`, go back to version `revert_to` and plan again."""

    text: Annotated[str, Field(min_length=1)]
    step: str | None = None
    predicted: float | None = None
    bound: float | None = None
    revert_to: int | None = None


class Grounding(Data):
    """No field but `spread` and `outside` may be missing or empty."""

    claim: Annotated[str, Field(min_length=1)]
    """What the confidence is of."""
    confidence: Share
    spread: Share | None = None
    """The standard deviation of the confidence, as over an ensemble of models."""
    calibration: Annotated[str, Field(min_length=1)]
    assumptions: Sentences
    rejected: Sentences
    cost: dict[str, float]
    time: Annotated[str, Field(min_length=1)]
    undo: UndoPath
    basis: Sentences
    """The data and models that it rests on."""
    outside: list[str] = []
    """Where it goes beyond what the agent knows."""

    def lines(self) -> list[str]:
        spread = "" if self.spread is None else f" ± {self.spread:.2f}"
        return [
            f"confidence {self.confidence:.2f}{spread} that {self.claim}. {self.calibration}",
            *(f"outside what I know: {text}" for text in self.outside),
            *(f"assumes: {text}" for text in self.assumptions),
            *(f"rejected: {text}" for text in self.rejected),
            f"cost: {amounts(self.cost) or 'none declared'}; time: {self.time}",
            f"undo: {self.undo.text}",
            f"rests on: {'; '.join(self.basis)}",
        ]


class Recommendation(Data):
    plan: Plan
    grounding: Grounding
    most_improvement: float | None = None
    """The highest expected improvement of any candidate left."""


class TrackRecord(Data):
    """How the lab's earlier recommendations for one tool turned out."""

    #: Each one's confidence, and whether its claim held.
    claims: list[tuple[float, bool]] = []
    steps: int = 0
    succeeded: int = 0
    seconds: float = 0.0

    def hint(self, confidence: float) -> str:
        alike = [held for stated, held in self.claims if abs(stated - confidence) <= _SIMILAR + 1e-9]
        if not alike:
            return "There is no history of recommendations like this."
        return f"{sum(alike)} of {len(alike)} like this succeeded."

    def time_for(self, steps: int) -> str:
        if not self.steps:
            return "unknown, with no history of this tool"
        return f"about {duration(steps * self.seconds / self.steps)}, going by {self.steps} earlier steps"


def duration(seconds: float) -> str:
    size, unit = next(((n, u) for n, u in ((3600, "h"), (60, "min")) if seconds >= 2 * n), (1, "s"))
    return f"{seconds / size:.3g} {unit}" if seconds >= 1 else "1 s"


#: For a run in memory, the calls of the lab's other runs. They are read once, since each plan asks.
_other_runs: weakref.WeakKeyDictionary[Journal, dict[str, list[tuple[bool, float]]]] = weakref.WeakKeyDictionary()


def _real_calls(journals: Iterable[Journal]) -> dict[str, list[tuple[bool, float]]]:
    """By tool, whether each call that really ran succeeded, and how long it took."""
    calls: dict[str, list[tuple[bool, float]]] = {}
    for entry in (entry for journal in journals for entry in journal.results.values() if entry["type"] == "tool"):
        if entry.get("executed") and not any(entry.get(mark) for mark in ("reused", "rehearsed", "edited")):
            calls.setdefault(entry["name"], []).append((entry["status"] == "ok", entry.get("walltime_s", 0.0)))
    return calls


async def track_record(tool: str) -> TrackRecord:
    def read(call: Call) -> TrackRecord:
        chain, journal = call.session.chain, call.session.journal
        past = [record for record in chain.of_kind(ClaimRecord) if record["tool"] == tool]
        if journal not in _other_runs:
            _other_runs[journal] = _real_calls(islice(recording.other_journals(chain, journal.run), _RECENT_RUNS))
        calls = _other_runs[journal].get(tool, []) + _real_calls([journal]).get(tool, [])
        # An agent that carries out steps is no call, and only claims count it.
        claimed = [(claim["steps"], claim["succeeded"], claim["seconds"]) for claim in past]
        parts = [(1, int(ok), seconds) for ok, seconds in calls] or claimed
        return TrackRecord(
            claims=[(claim["confidence"], claim["held"]) for claim in past],
            steps=sum(part[0] for part in parts),
            succeeded=sum(part[1] for part in parts),
            seconds=sum(part[2] for part in parts),
        )

    return await recording.look_up("track_record", {"tool": tool}, read)


async def record_claim(tool: str, confidence: float, held: bool, steps: int, succeeded: int, seconds: float) -> None:
    """Whether a recommendation's claim held, and how its plan's steps went."""
    claim: ClaimRecord = {"kind": "claim", "tool": tool, "confidence": confidence, "held": held}
    claim |= {"steps": steps, "succeeded": succeeded, "seconds": seconds}
    campaign = current_scope("team.claim").session.journal.campaign

    def write(chain: LabChain, author: Author) -> None:
        if not any(record["call"] == author["call"] for record in chain.of_kind(ClaimRecord)):  # after a crash
            chain.tell({**claim, "campaign": campaign, **author})

    await recording.post("claim", {name: value for name, value in claim.items() if name != "kind"}, write)


def _readings(given: str | float, unit: str) -> list[str]:
    """What the input could mean, the likeliest first."""
    number, written = units.split_quantity(str(given))
    is_temperature = units.parse_unit(unit).dimensionality == units.parse_unit("K").dimensionality
    if is_temperature and written in ("C", "F"):
        return [units.show(number, f"°{written}")]
    if is_temperature and re.fullmatch(r"|°|deg(rees?)?", written, re.IGNORECASE):
        return [units.show(number, one) for one in (("°C", "°F", "K") if written else ("K", "°C"))]
    return [units.show(number, written or unit)]


async def clarify(name: str, given: str | float, unit: str) -> float:
    """In an agent: a person's quantity in `unit`. One that could mean two things is restated for them to confirm."""
    try:
        readings = _readings(given, unit)
        value = units.magnitude(readings[0], unit)
        if len(readings) == 1 and units.split_quantity(str(given))[1]:
            return value
    except ValueError as error:
        question = f"I cannot read the {name} {given!r}: {error}. What should it be?"
        return float(await ask(question, type=Annotated[float, units.Unit(unit)]))
    if len(readings) > 1:
        question = f"Just to confirm the {name}: {readings[0]}, not {readings[1]}?"
        return units.magnitude(await ask(question, choices=readings), unit)
    if await ask(f"Just to confirm the {name}: {readings[0]}?", choices=["yes", "no"]) == "no":
        return float(await ask(f"What should the {name} be? Name its unit.", type=Annotated[float, units.Unit(unit)]))
    return value
