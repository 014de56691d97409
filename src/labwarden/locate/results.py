"""What `locate` returns."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import orjson

from labwarden.locate.confirmation import Confirmation, StepSearch
from labwarden.locate.families import Condition
from labwarden.traces import Step, Trace
from labwarden.values.canonical import Row

SHORT_LIST = 5
Role = Literal["cause", "symptom", "companion", "lead"]


@dataclass(frozen=True)
class Place:
    run: str
    index: int
    agent: str
    action: str
    path: str | None

    @classmethod
    def _of(cls, trace: Trace, step: Step) -> Place:
        return cls(trace.name, step.index, step.agent, step.action, step.path)

    def __str__(self) -> str:
        in_case = self.path and "/" in self.run and self.path.startswith(self.run.partition("/")[2])
        return f"{self.run.partition('/')[0]} at {self.path}" if in_case else f"{self.run}, step {self.index}"


@dataclass
class Suspect:
    """A `cause` is the earliest condition that accounts for some failures. A `symptom` comes after one,
    a `companion` merely goes with one, and a `lead` is not significant.

    `_claim` is the middle of `summary`. `places` has one step for each failed run with the condition, up to
    a limit. `passing_value` is a typical value of the field in passing runs, as they recorded it.

    `failures` of `failed`, and `passes` of `passed`, have the condition. A missing step is counted only in tasks that
    ever have it, and then `overall` has those four counts for all runs. Where totals mislead, `within_tasks` has them
    for the tasks on which the finding rests.
    """

    agent: str
    action: str
    condition: Condition | None
    score: float
    significant: bool
    summary: str
    role: Role = "lead"
    p_value: float | None = None
    failures: int = 0
    passes: int = 0
    error: str | None = None
    window: int | None = None
    set_by: str | None = None
    set_at: Place | None = None
    passing_value: Any = None
    _claim: str = ""
    places: list[Place] = field(default_factory=list)
    failed: int = 0
    passed: int = 0
    overall: dict[str, int] | None = None
    within_tasks: dict[str, int] | None = None

    def to_json(self) -> Row:
        fields = {name: value for name, value in vars(self).items() if name not in ("places", "_claim")}
        return fields | {
            "condition": self.condition and self.condition.to_json(),
            "set_at": self.set_at and asdict(self.set_at),
            "passing_value": json.loads(json.dumps(self.passing_value, default=str), parse_constant=str),
            "examples": [asdict(place) for place in self.places[:3]],
        }


@dataclass(slots=True)
class RankedRun:
    """A run's steps, most suspicious first, as parallel lists. `evidence` covers the short list."""

    trace: Trace
    n_steps: int
    indexes: Sequence[int] = ()
    agents: Sequence[str] = ()
    actions: Sequence[str] = ()
    scores: Sequence[float] = ()
    evidence: Sequence[Sequence[str]] = ()
    judged_by: str | None = None
    #: For the short list, the field that made each step suspect, if one did.
    _fields: Sequence[str | None] = ()

    def short_list(self, most: int = SHORT_LIST) -> list[tuple[Step, float, Sequence[str]]]:
        wanted = list(zip(self.indexes[:most], self.actions, strict=False))
        steps = {key: step for step in self.trace.steps if (key := (step.index, step.action)) in wanted}
        evidence = [*self.evidence, *[()] * most]
        return [(steps[key], self.scores[rank], evidence[rank]) for rank, key in enumerate(wanted)]

    def _promote(self, index: int, reason: str) -> None:
        """Moves a step to the top."""
        rank = list(self.indexes).index(index)
        order = [rank, *(other for other in range(len(self.indexes)) if other != rank)]
        evidence = [self.evidence[at] if at < len(self.evidence) else () for at in order[:SHORT_LIST]]
        self.evidence = [(reason, *evidence[0]), *evidence[1:]]
        self._fields = [self._fields[at] if at < len(self._fields) else None for at in order[:SHORT_LIST]]
        self.scores = [self.scores[0] + 1, *(self.scores[at] for at in order[1:])]
        self.indexes = [self.indexes[at] for at in order]
        self.agents = [self.agents[at] for at in order]
        self.actions = [self.actions[at] for at in order]

    def to_json(self) -> Row:
        steps: list[Row] = [
            {"index": index, "agent": agent, "action": action, "score": score}
            for index, agent, action, score in zip(self.indexes, self.agents, self.actions, self.scores, strict=True)
        ]
        for step, evidence in zip(steps, self.evidence, strict=False):
            step["evidence"] = list(evidence)
        trace = self.trace
        if trace.id:  # a path is what `fork --at` takes
            paths = {step.index: step.path for step in trace.steps} if steps else {}
            steps = [step | {"path": paths[step["index"]]} for step in steps]
        return {
            "run": trace.name,
            **({"id": trace.id} if trace.id else {}),
            "outcome": trace.outcome,
            "task": trace.task,
            "n_steps": self.n_steps,
            "tokens": trace.tokens,
            "judged_by": self.judged_by,
            "steps": steps,
        }


@dataclass
class Localization:
    verdict: str
    method: str
    failed: int
    passed: int
    suspects: list[Suspect]
    runs: list[RankedRun]
    notes: list[str]
    #: What forks showed, one entry for each suspect that was put to the test.
    confirmations: list[Confirmation] = field(default_factory=list)
    #: One entry for each other failure that was searched in forks.
    searches: list[StepSearch] = field(default_factory=list)

    @property
    def unknown(self) -> int:
        """How many runs state no outcome."""
        return sum(run.trace.outcome is None for run in self.runs)

    @property
    def _counted(self) -> str:
        unknown = f", {self.unknown:,} of unknown outcome" if self.unknown else ""
        return f"{self.failed:,} failed, {self.passed:,} passed{unknown}"

    def to_json(self) -> Row:
        return self._head() | {"runs": [run.to_json() for run in self.runs]}

    def _json_pieces(self) -> Iterator[bytes]:
        """The same JSON a run at a time, so that a million steps need not be in memory twice."""
        yield _dumps(self._head(), orjson.OPT_INDENT_2)[:-2] + b',\n  "runs": ['
        for number, run in enumerate(self.runs):
            yield (b",\n    " if number else b"\n    ") + _dumps(run.to_json())
        yield b"\n  ]\n}\n"

    def _head(self) -> Row:
        return {
            "verdict": self.verdict,
            "method": self.method,
            "failed": self.failed,
            "passed": self.passed,
            "unknown": self.unknown,
            "notes": self.notes,
            "suspects": [suspect.to_json() for suspect in self.suspects],
            "confirmations": [confirmation.to_json() for confirmation in self.confirmations],
            "searches": [search.to_json() for search in self.searches],
        }


def _dumps(value: object, option: int | None = None) -> bytes:
    try:
        return orjson.dumps(value, option=option)
    except orjson.JSONEncodeError:  # half a surrogate pair, or an integer past 64 bits
        return json.dumps(value, indent=2 if option else None).encode()
