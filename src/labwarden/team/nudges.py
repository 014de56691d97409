"""Nudges steer a study without naming tool calls. The planner answers each with a schedule to approve."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from labwarden.errors import suggest
from labwarden.runtime.revisions import revision
from labwarden.team.space import Candidate, Goal, is_number
from labwarden.team.validation import Data, FieldProblems, InvalidFields
from labwarden.trust.contract import Amount, Count, Names
from labwarden.values.canonical import Row
from labwarden.values.wording import amounts

Share = Annotated[float, Field(ge=0, le=1)]
_OUTWARD = {"above": math.inf, "below": -math.inf}


class Penalty(Data):
    """Also written as text: `formation_energy > 0.5`."""

    field: str
    """The goal's measure, which is predicted, or a numeric argument."""
    above: float | None = None
    below: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: object) -> object:
        if not isinstance(given, str):
            return given
        if not (match := re.fullmatch(r"\s*([\w.]+)\s*([<>]=?|≥|≤)\s*(\S+)\s*", given)):
            raise ValueError(f"{given!r} is not a penalty, such as 'formation_energy > 0.5'. Leave out the unit")
        side, bound = "above" if match[2][0] in ">≥" else "below", match[3].replace("−", "-")
        if match[2] not in "<>" and revision() > 1:  # the bound itself is penalized too
            with contextlib.suppress(ValueError):
                bound = math.nextafter(float(bound), -_OUTWARD[side])
        return {"field": match[1], side: bound}

    @model_validator(mode="after")
    def _has_a_side(self) -> Self:
        if self.above is None and self.below is None:
            raise ValueError("give `above` or `below`")
        return self

    def __str__(self) -> str:
        sides = []
        for side, value in ((side, value) for side in _OUTWARD if (value := getattr(self, side)) is not None):
            next_out = math.nextafter(value, _OUTWARD[side])
            includes = value != 0 and float(f"{next_out:.12g}") == next_out
            sides.append(f"at or {side} {next_out + 0:g}" if includes else f"{side} {value:g}")
        return f"{self.field} {' or '.join(sides)}"


class Nudge(Data):
    """A field that is given replaces what earlier nudges said. An empty one clears it."""

    prioritize: Names | None = None
    """Tags of the candidates to favour."""
    penalize: list[Penalty] | None = None
    exclude: Names | None = None
    """Tags of the candidates that must not be evaluated at all."""
    budget: dict[str, Amount] | None = None
    """The most that the study may spend, by unit. The contract's budget still holds."""
    diversity: dict[str, Count] | None = None
    """For an argument, the fewest distinct values in each batch."""
    reserve: dict[str, Amount] | None = None
    """The part of the budget to hold back."""
    adapt_above: Annotated[float, Field(gt=0)] | None = None
    """Explore more while the surrogate's uncertainty is above this, in the measure's unit."""

    @field_validator("adapt_above", mode="wrap")
    @classmethod
    def _may_be_empty(cls, given: Any, read: Any) -> Any:
        return "" if isinstance(given, str) and given.strip().lower() in ("", "none") else read(given)

    def _then(self, later: Nudge) -> Nudge:
        """A reserve keeps its share of a budget that changes."""
        changes = {name: value for name, value in later if value is not None}
        if later.budget and self.budget and self.reserve and later.reserve is None:
            ratios = {
                unit: amount / self.budget[unit] for unit, amount in later.budget.items() if self.budget.get(unit)
            }
            changes["reserve"] = {unit: amount * ratios.get(unit, 1) for unit, amount in self.reserve.items()}
        return self.model_copy(update=changes)

    def _restated(self) -> list[str]:
        is_default = self.reserve == {} and revision() > 1
        said = {
            "prioritize": self.prioritize and ", ".join(self.prioritize),
            "penalize": self.penalize and "; ".join(map(str, self.penalize)),
            "exclude": self.exclude and ", ".join(self.exclude),
            "budget": self.budget and amounts(self.budget),
            "diversity": self.diversity and ", ".join(f"at least {n} of {name}" for name, n in self.diversity.items()),
            "reserve": "the default, a tenth" if is_default else self.reserve and amounts(self.reserve),
            "adapt_above": self.adapt_above,
        }
        return [f"{name}: {text or 'none'}" for name, text in said.items() if text is not None]


def form_schema() -> Row:
    """As a person may write a nudge. `Nudge`'s own schema is what a model is asked for, and so is in digests."""
    schema = Nudge.model_json_schema()
    penalize, adapt_above = schema["properties"]["penalize"], schema["properties"]["adapt_above"]
    listed = penalize["anyOf"][0]
    listed["items"] = {"anyOf": [{"type": "string"}, listed["items"]]}
    penalize["description"] = "Candidates to take last, as in `formation_energy > 0.5`."
    adapt_above["description"] += " Write `none` to stop."
    return schema


class Vocabulary(Data):
    """What a nudge to one study can name."""

    tags: list[str]
    fields: list[str]
    #: For each argument, how many distinct values the candidates have.
    groups: dict[str, int]
    units: list[str]
    takes_words: bool

    @classmethod
    def of(cls, goal: Goal, candidates: Sequence[Candidate], units: Iterable[str], takes_words: bool) -> Vocabulary:
        names = dict.fromkeys(name for candidate in candidates for name in candidate.args)
        values = {name: [candidate.args.get(name) for candidate in candidates] for name in names}
        return cls(
            tags=sorted({tag for candidate in candidates for tag in candidate.tags}),
            fields=[goal.measure or "result", *(name for name in names if all(map(is_number, values[name])))],
            groups={name: len(set(map(repr, values[name]))) for name in names},
            units=sorted({*units, *goal.budget}),
            takes_words=takes_words,
        )

    def check(self, nudge: Nudge, what: str = "The nudge") -> None:
        named: dict[str, tuple[Iterable[str], Iterable[str]]] = {
            "prioritize": (nudge.prioritize or (), self.tags),
            "penalize": ([penalty.field for penalty in nudge.penalize or ()], self.fields),
            "exclude": (nudge.exclude or (), self.tags),
            "budget": (nudge.budget or (), self.units),
            "reserve": (nudge.reserve or (), self.units),
            "diversity": (nudge.diversity or (), self.groups),
        }
        problems = {
            field: f"this study has no {name!r}. {suggest(name, known)}"
            for field, (given, known) in named.items()
            for name in given
            if name not in known
        }
        for name, count in (nudge.diversity or {}).items():
            if count > self.groups.get(name, count):
                problems["diversity"] = f"the candidates have only {self.groups[name]} values of {name}"
        for unit, amount in (nudge.reserve or {}).items():
            if amount > (nudge.budget or {}).get(unit, amount):
                problems["reserve"] = f"{amount:g} {unit} is more than the budget"
        if problems:
            raise InvalidFields(what, problems)


class Schedule(Data):
    """How a study will spend its budget. Once a person approves it, its batches need no further review."""

    budget: dict[str, Amount]
    reserve: dict[str, Amount]
    """Held back from the budget, and never planned for."""
    focus: Share = 2 / 3
    """The share of evaluations that goes to prioritized candidates."""
    prioritize: Names = []
    penalize: list[Penalty] = []
    exclude: Names = []
    diversity: dict[str, Count] = {}
    adapt_above: Annotated[float, Field(gt=0)] | None = None

    @model_validator(mode="after")
    def _reserve_fits(self) -> Self:
        if over := [unit for unit, amount in self.reserve.items() if amount > self.budget.get(unit, 0)]:
            raise FieldProblems({"reserve": f"it is more than the budget in {over[0]}"})
        return self

    @property
    def usable(self) -> dict[str, float]:
        return {unit: amount - self.reserve.get(unit, 0) for unit, amount in self.budget.items()}

    def _rules(self) -> list[str]:
        return Nudge(**{name: value for name, value in self.as_nudge() if value})._restated()

    def as_nudge(self) -> Nudge:
        return Nudge(**{name: value for name, value in self if name != "focus"})
