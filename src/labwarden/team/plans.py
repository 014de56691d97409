"""Plans are versioned data, so they can be checked, compared and edited before anything runs."""

from __future__ import annotations

import graphlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PrivateAttr, model_validator

from labwarden.errors import suggest
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import ValueNote, ValueType
from labwarden.team.recording import fingerprint
from labwarden.team.space import Args
from labwarden.team.validation import Data, FieldProblems
from labwarden.trust.contract import Amount, Names, Range
from labwarden.values.canonical import Json, Row
from labwarden.values.cel import Condition

ABORT_VARIABLES = ("result", "args")


def _compiles(when: str) -> str:
    Condition(when, ABORT_VARIABLES)
    return when


@dataclass(frozen=True)
class Origin:
    """What a step's arguments were at first. It is no part of what the step does, so it is never stored or compared."""

    args: Args | None = field(default=None, compare=False)
    #: By argument, who changed it last: `person`, `planner`, or the id of a preference.
    by: Mapping[str, str] = field(default_factory=dict, compare=False)


class Step(Data):
    id: Annotated[str, Field(min_length=1)]
    tool: str
    args: Args = {}
    needs: Names = []
    """Steps that must succeed first."""
    inputs: dict[str, tuple[str, str]] = {}
    """For an argument, the step and the field of its result that give it."""
    fallback: Names = []
    """Providers with the same arguments, tried in order if `tool` fails."""
    control: bool = False
    tags: Names = []
    _origin: Origin = PrivateAttr(default_factory=Origin)

    def _changed_from(self, earlier: Step, by: str | Mapping[str, str]) -> Step:
        """This step, remembering that it is `earlier` with other arguments. `by` may be given for each argument."""
        names = [name for name in {**earlier.args, **self.args} if earlier.args.get(name) != self.args.get(name)]
        step, origin = self.model_copy(), earlier._origin
        changers = {name: by if isinstance(by, str) else by[name] for name in names}
        step._origin = Origin(earlier.args if origin.args is None else origin.args, {**origin.by, **changers})
        return step

    @property
    def after(self) -> list[str]:
        return list(dict.fromkeys([*self.needs, *(step for step, _ in self.inputs.values())]))


class Abort(Data):
    """When the Operator starts no further step, and takes back the reversible ones."""

    max_failures: Annotated[int, Field(ge=0)] | None = None
    when: Annotated[str, AfterValidator(_compiles)] | None = None
    """A CEL condition on a step's `result` and `args`. One that cannot be evaluated aborts too."""


class Plan(Data):
    name: Annotated[str, Field(min_length=1)] = "plan"
    version: Annotated[int, Field(ge=1)] = 1
    objective: str = ""
    steps: Annotated[list[Step], Field(min_length=1)]
    budget: dict[str, Amount] = {}
    """The most that its steps may be estimated to cost."""
    limits: dict[str, Range] = {}
    """For an argument of any step, its inclusive [lowest, highest]."""
    abort: Abort = Field(default_factory=Abort)
    parallel: Annotated[int, Field(ge=1)] = 8

    @model_validator(mode="after")
    def _steps_fit_together(self) -> Self:
        ids, problems = [step.id for step in self.steps], {}
        for number, step in enumerate(self.steps):
            if ids.index(step.id) != number:
                problems[f"steps.{number}.id"] = f"an earlier step is also called {step.id!r}"
            for needed in set(step.after) - set(ids):
                problems[f"steps.{number}.needs"] = f"there is no step {needed!r}. {suggest(needed, ids)}"
        for name in self.limits:
            if name.partition(".")[0] not in (known := {arg for s in self.steps for arg in (*s.args, *s.inputs)}):
                problems[f"limits.{name}"] = f"no step has this argument. {suggest(name, known)}"
        try:
            graphlib.TopologicalSorter({step.id: step.after for step in self.steps}).prepare()
        except graphlib.CycleError as error:
            problems["steps"] = f"these wait for each other: {' -> '.join(error.args[1])}"
        if problems:
            raise FieldProblems(problems)
        return self

    @property
    def title(self) -> str:
        return f"{self.name} v{self.version}"

    @property
    def digest(self) -> str:
        """Of what it would do, whatever its version is called."""
        return fingerprint(self.model_dump(exclude={"version"}))


def _call(step: Mapping[str, Any]) -> str:
    args = ", ".join(f"{name}={value}" for name, value in step["args"].items())
    more = [f"{name}: {step[name]}" for name in ("needs", "inputs", "fallback") if step[name]]
    return " ".join([f"{step['id']}: {step['tool']}({args})", *(["[control]"] if step["control"] else []), *more])


def plan_lines(plan: Plan) -> list[str]:
    rules = plan.model_dump(include={"budget", "limits", "abort"}, exclude_defaults=True)
    return [*(_call(step.model_dump()) for step in plan.steps), *(f"{name}: {v}" for name, v in rules.items() if v)]


def _changes(where: str, old: object, new: object) -> list[str]:
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return [line for key in {**old, **new} for line in _changes(f"{where} {key}", old.get(key), new.get(key))]
    return [] if old == new else [f"~{where}: {old} -> {new}"]


def diff(old: Plan, new: Plan) -> list[str]:
    """A line for each step that was added (+), removed (-) or changed (~), and for each changed rule."""
    before, after = (plan.model_dump(exclude={"version"}) for plan in (old, new))
    were, are = ({step["id"]: step for step in side.pop("steps")} for side in (before, after))
    lines = [f"- {_call(step)}" for name, step in were.items() if name not in are]
    for name, step in are.items():
        lines += _changes(f" {name}", were[name], step) if name in were else [f"+ {_call(step)}"]
    return lines + _changes("", before, after)


def notes_of(journal: Journal, kind: ValueType) -> list[Json]:
    return [journal.plain(note["result"]) for note in journal.notes_of(ValueNote) if note["type"] == kind]


def versions_in(journal: Journal) -> list[Row]:
    """Each version of each plan of a run, oldest first, with its diff from the one before."""
    critiques = {(said["name"], said["version"]): said for said in notes_of(journal, "critique")}
    approvals = {(said["name"], said["version"]) for said in notes_of(journal, "approved")}
    latest: dict[str, Plan] = {}
    versions = []
    for entry in notes_of(journal, "version"):
        plan = Plan.model_validate(entry["plan"])
        key, earlier = (plan.name, plan.version), latest.get(plan.name)
        about = {"name": plan.name, "version": plan.version, "approved": key in approvals}
        versions.append({**about, **entry, "critique": critiques.get(key), "diff": earlier and diff(earlier, plan)})
        latest[plan.name] = plan
    return versions
