"""The faults that can be injected, and where. Clean runs of the workflow show which effects there are."""

from __future__ import annotations

import math
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

from labwarden.ledger.journal import Journal
from labwarden.trust.actions import Schema, field_schemas, unit_of
from labwarden.values.canonical import TAG, Json, Row


class Fault(TypedDict, total=False):
    kind: str
    path: str
    #: The argument to spoil, and either its new value or what is done to the number.
    argument: str
    value: Json
    times: float
    plus: float
    #: What the agent gets in place of the result: `stale` after the call, `assume` and `reply` without it.
    stale: Json
    assume: Json
    reply: Json
    #: The field of the result to cut short or to rename. None cuts the result itself.
    cut: str | None
    rename: str
    to: str
    #: How many later turns give this turn's reply again.
    repeats: int


_CHECK = re.compile(r"check|verif|validat|inspect|test", re.IGNORECASE)
#: For a declared unit, the factor or offset of giving the number in the unit that it is mistaken for.
_MISTAKEN: dict[str, list[Fault]] = {
    "K": [{"plus": -273.15}],
    "degC": [{"plus": 273.15}],
    "s": [{"times": 1 / 60}],
    "min": [{"times": 60}],
    "eV": [{"times": 1 / 13.6057}],
    "angstrom": [{"times": 0.1}, {"times": 1.8897}],
}
_PREFIXES: list[Fault] = [{"times": 1000.0}, {"times": 0.001}]


@dataclass(frozen=True)
class Effect:
    """A tool call or model reply of a clean run, with its values encoded."""

    run: int
    path: str
    kind: str
    name: str
    agent: str
    reads: bool
    args: Json
    result: Json

    @property
    def calls_tools(self) -> bool:
        return self.kind == "model" and isinstance(self.result, dict) and bool(self.result.get("tool_calls"))


class Survey:
    def __init__(self, journals: Sequence[Journal], schemas: Mapping[str, Schema]) -> None:
        self.schemas = schemas
        self.runs = len(journals)
        self.effects = [
            Effect(
                number,
                entry["path"],
                entry["type"],
                entry["name"],
                entry["agent"],
                entry.get("effect") == "read",
                journal.unpack(entry["args"]) if entry["type"] == "tool" else None,
                journal.unpack(entry.get("result")),
            )
            for number, journal in enumerate(journals)
            for entry in journal.results.values()
            if entry["type"] in ("tool", "model") and entry["status"] == "ok"
        ]
        self.tools = [effect for effect in self.effects if effect.kind == "tool"]
        self.turns = [effect for effect in self.effects if effect.calls_tools]

    def sites(self, kind: str, rng: random.Random) -> list[Fault]:
        """One fault of this kind for each place that could have it."""
        return [{"kind": kind, **fault} for fault in FAULTS[kind](self, rng)]

    def draw(self, kinds: Sequence[str], rng: random.Random) -> list[Fault]:
        """None in a quarter of runs, one in 60%, and two in the rest."""
        number = rng.choices((0, 1, 2), (25, 60, 15))[0]
        faults = {}
        for _ in range(number):
            sites = self.sites(rng.choice(kinds), rng)
            # Each tool is as likely as any other, however often it is called.
            uses = Counter(callers := [site["path"].rpartition("#")[0] for site in sites])
            (fault,) = rng.choices(sites, [1 / uses[caller] for caller in callers])
            faults[fault["path"]] = fault
        return list(faults.values())

    def numbers(self) -> Iterator[tuple[Effect, str, str | None]]:
        """Each numeric argument of each call, with its declared unit."""
        for call in self.tools:
            for name, value in call.args.items():
                if type(value) in (int, float) and value:
                    yield call, name, unit_of(self.schemas.get(call.name, {}), name)

    def like(self, call: Effect) -> list[Effect]:
        return [other for other in self.tools if other.name == call.name]


def fields_of(result: Json) -> Row:
    """The keys of a dict or the fields of an object, to be changed in place."""
    if isinstance(result, dict) and result.get(TAG) == "object":
        result = result["v"]
    return result if isinstance(result, dict) and TAG not in result else {}


def _wrong_unit(survey: Survey, rng: random.Random) -> Iterator[Fault]:
    numbers = list(survey.numbers())
    measured = [number for number in numbers if number[2]] or [n for n in numbers if type(n[0].args[n[1]]) is float]
    for call, name, unit in measured:
        yield {"path": call.path, "argument": name, **rng.choice(_MISTAKEN.get(unit or "", _PREFIXES))}


def _bad_parameter(survey: Survey, rng: random.Random) -> Iterator[Fault]:
    for call, name, _ in survey.numbers():
        factor = math.exp(rng.uniform(math.log(1.1), math.log(4))) ** rng.choice((1, -1))
        yield {"path": call.path, "argument": name, "times": factor}


def _wrong_source(survey: Survey, rng: random.Random) -> Iterator[Fault]:
    for call in (call for call in survey.tools if call.reads):
        for name, value in call.args.items():
            shapes = field_schemas(survey.schemas.get(call.name, {}), name) or []
            allowed = [choice for shape in shapes for choice in shape.get("enum", ())]
            choices = allowed or [other.args.get(name) for other in survey.like(call)]
            if others := [other for other in choices if isinstance(other, str) and other != value]:
                yield {"path": call.path, "argument": name, "value": rng.choice(others)}


def _stale_result(survey: Survey, rng: random.Random) -> Iterator[Fault]:
    """The tool's previous result in the run is used. `stale` stands in where this is its first call."""
    for call in survey.tools:
        if others := [other.result for other in survey.like(call) if other.result != call.result]:
            yield {"path": call.path, "stale": rng.choice(others)}


def _partial_result(survey: Survey, rng: random.Random) -> Iterator[Fault]:
    for call in survey.tools:
        if len(fields := fields_of(call.result)) > 1 or any(isinstance(value, list) for value in fields.values()):
            yield {"path": call.path, "cut": rng.choice(sorted(fields))}
        elif isinstance(call.result, list) and len(call.result) > 1:
            yield {"path": call.path, "cut": None}


def _schema_drift(survey: Survey, rng: random.Random) -> Iterator[Fault]:
    for call in survey.tools:
        if fields := fields_of(call.result):
            name = rng.choice(sorted(fields))
            yield {"path": call.path, "rename": name, "to": rng.choice((f"{name}_value", f"result_{name}"))}


def _skipped_check(survey: Survey, rng: random.Random) -> Iterator[Fault]:
    """The call is not made, and the agent goes on as after a result that said all was well."""
    for call in (call for call in survey.tools if _CHECK.search(call.name)):
        results = [other.result for other in survey.like(call)]
        fine = [result for result in results if any(flag is True for flag in (result, *fields_of(result).values()))]
        yield {"path": call.path, "assume": rng.choice(fine or results)}


def _loop(survey: Survey, rng: random.Random) -> Iterator[Fault]:
    for turn in survey.turns:
        yield {"path": turn.path, "repeats": rng.randint(2, 8)}


def _early_stop(survey: Survey, rng: random.Random) -> Iterator[Fault]:
    """The model answers at once, with what it said at the end of some other run."""
    for turn in survey.turns:
        replies = (effect for effect in survey.effects if effect.kind == "model" and not effect.calls_tools)
        if endings := [reply.result for reply in replies if reply.agent == turn.agent]:
            yield {"path": turn.path, "reply": rng.choice(endings)}


def _mistimed_step(survey: Survey, rng: random.Random) -> Iterator[Fault]:
    """A call that only some clean runs make, made at any turn. The task decides when that does harm."""
    optional = [
        turn
        for turn in survey.turns
        if len({call.run for call in survey.tools if call.name == turn.result["tool_calls"][0]["name"]}) < survey.runs
    ]
    for turn in survey.turns:
        if replies := [other.result for other in optional if other.agent == turn.agent]:
            yield {"path": turn.path, "reply": rng.choice(replies)}


FAULTS: dict[str, Callable[[Survey, random.Random], Iterator[Fault]]] = {
    "wrong_unit": _wrong_unit,
    "bad_parameter": _bad_parameter,
    "partial_result": _partial_result,
    "schema_drift": _schema_drift,
    "skipped_check": _skipped_check,
    "loop": _loop,
    "mistimed_step": _mistimed_step,
    "stale_result": _stale_result,
    "wrong_source": _wrong_source,
    "early_stop": _early_stop,
}
#: No method may be tuned on these, so that they show how it does on faults that nobody foresaw.
HELD_OUT = ("stale_result", "wrong_source", "early_stop")
