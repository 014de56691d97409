"""Live knobs: values that a person or an overseer may change while a run goes on."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Coroutine, Mapping, Sequence
from typing import Any, TypeVar

from labwarden.define.tools import Tool
from labwarden.errors import BadInput, Refused, Unencodable, suggest
from labwarden.ledger.accounts import units_spent
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import KnobRecord, PinRecord
from labwarden.ledger.kinds.run import OutcomeFields
from labwarden.runtime.permissions import limit_of
from labwarden.runtime.replay.ancestry import lineage
from labwarden.runtime.replay.call import Call, current_scope
from labwarden.runtime.requests import cite
from labwarden.trust.actions import Schema, unit_of
from labwarden.trust.contract import Contract, Narrowing
from labwarden.trust.lab_chain import LabChain
from labwarden.values import units
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import decode, plain
from labwarden.values.encoding import encode
from labwarden.values.typed import Misread, Typed, read_as, read_untyped, schema_like
from labwarden.values.units import read_range

T = TypeVar("T")


def declared_knobs(journal: Journal) -> dict[str, Row]:
    """Each knob that the run has read: its default, range and choices, and the value last read."""
    return {
        (args := decode(journal.unpack(entry["args"])))["name"]: {
            **args,
            "value": decode(journal.unpack(entry.get("result"))),
        }
        for entry in journal.results.values()
        if entry["type"] == "knob" and entry["name"] == "knob"
    }


def turned_knobs(journal: Journal, chain: LabChain) -> dict[str, Row]:
    """The last setting of each knob that has been turned in this run, or was set when it was forked."""
    settings = {name: {"value": value} for name, value in journal.start.get("knobs", {}).items()}
    return settings | {turned["name"]: dict(turned) for turned in chain.of_kind(KnobRecord, journal.run)}


def describe_knobs(journal: Journal, contract: Contract | None, chain: LabChain) -> list[Row]:
    """The agent's knobs, then those that the contract implies. `min` and `max` are the tighter of the two ranges."""
    rows: dict[str, Row] = {}
    for name, knob in declared_knobs(journal).items():
        rows[name] = {**plain(encode(knob)), "type": type(knob["default"]).__name__}
    for name, ends in contract.knobs.items() if contract else ():
        row, (low, high) = rows.setdefault(name, {"type": "float"}), read_range(ends, None)
        row["min"] = max((end for end in (low, row.get("min")) if end is not None), default=None)
        row["max"] = min((end for end in (high, row.get("max")) if end is not None), default=None)
    for unit, most in contract.budget.items() if contract else ():
        rows[f"budget.{unit}"] = {"type": "float", "value": most, "default": most, "min": 0, "max": most}
    for tool, rules in contract.tools.items() if contract else ():
        for field, (lowest, highest) in rules.limits.items():
            both = [lowest, highest]
            rows[f"limit.{tool}.{field}"] = {
                "type": "range",
                "value": both,
                "default": both,
                "min": lowest,
                "max": highest,
            }
    for name, setting in turned_knobs(journal, chain).items():
        rows.setdefault(name, {"type": "range" if name.startswith("limit.") else "float"})["value"] = plain(
            setting["value"]
        )
    blank = dict.fromkeys(("value", "type", "default", "min", "max", "choices"))
    return [{"name": name, **blank, **row} for name, row in rows.items()]


def check_knob(
    name: str,
    value: object,
    journal: Journal,
    contract: Contract | None,
    chain: LabChain,
    tools: Mapping[str, Tool[object]],
) -> Json:
    """What a person typed for a knob, encoded. Raises `BadInput` unless the run has such a knob and it fits."""
    declared: dict[str, Row] = {}
    for run in lineage(journal):
        declared = declared_knobs(run) | declared
    schemas = {pin["tool"]: pin["shape"]["arguments"] for pin in chain.of_kind(PinRecord)}
    schemas |= {tool: tools[tool].schema for tool in tools if name.startswith(f"limit.{tool}.")}
    costs = units_spent(chain.store)
    costs |= {unit for tool in tools.values() if isinstance(tool.cost, Mapping) for unit in tool.cost}
    names = {*declared, *(contract.knobs if contract else ())}
    names |= {f"budget.{unit}" for unit in (*costs, *(contract.budget if contract else ()))}
    names |= {f"limit.{tool}.{field}" for tool, schema in schemas.items() for field in schema.get("properties", ())}
    if contract:
        names |= {f"limit.{tool}.{field}" for tool, rules in contract.tools.items() for field in rules.limits}
    if name not in names:
        raise BadInput(f"Run {journal.run} has no knob {name!r}. {suggest(name, names)}")
    try:
        fitted = fit_knob(name, value, declared.get(name), contract)
        if name.startswith("limit."):
            _check_limit(name, fitted, schemas, contract)
        return encode(fitted)
    except (ValueError, Unencodable) as error:
        raise BadInput(f"The knob {name} cannot be {value!r}: {str(error).rstrip('.')}.".replace("?.", "?")) from None


def _check_limit(name: str, ends: list[Json], schemas: Mapping[str, Schema], contract: Contract | None) -> None:
    tool, argument = limit_of(name)
    outer = contract.tools[tool].limits.get(argument) if contract and tool in contract.tools else None
    written = (units.split_quantity(end)[1] for end in outer or () if isinstance(end, str))
    unit = unit_of(schemas[tool], argument) if tool in schemas else next(written, None) or None
    low, high = read_range(outer or (None, None), unit)
    for end in read_range(ends, unit):
        if end is not None and ((low is not None and end < low) or (high is not None and end > high)):
            raise ValueError(f"{units.show(end, unit)} is outside the contract's limits, {list(outer or ())}")


def _limit_ends(value: object) -> list[Json]:
    """A range, or the highest value alone."""
    if isinstance(value, Typed) or (isinstance(value, str) and value.lstrip().startswith("[")):
        value = read_untyped(value)
    if isinstance(value, str) and not units.is_one_value(value):
        return units.split_range(value)
    return list(value) if isinstance(value, list | tuple) else [None, value]


def fit_knob(name: str, value: object, declared: Row | None, contract: Contract | None) -> Json:
    """The value as the knob takes it. Raises `ValueError` if the agent or the contract rules it out."""
    if name.startswith("budget."):
        amount = units.magnitude(value, None)
        most = contract.budget.get(name.removeprefix("budget."), math.inf) if contract else math.inf
        if not (0 <= amount <= most and math.isfinite(amount)):
            raise ValueError(f"give an amount from 0 to the contract's {units.show(most)}")
        return amount
    if name.startswith("limit."):  # it joins the contract's own limits, so it can only narrow them
        ends = _limit_ends(value)
        try:
            Narrowing(tools={"tool": {"limits": {"argument": ends}}})  # type: ignore[dict-item]
        except ValueError:
            raise ValueError("give the highest value, such as 450 K, or a range, such as 300 to 450 K") from None
        return ends
    declared = declared or {}
    default = declared.get("default")
    is_bounded = default is None and contract is not None and name in contract.knobs
    with contextlib.suppress(Misread):
        value = read_as(value, {"type": "number"} if is_bounded else schema_like(default))
    if isinstance(default, float) and type(value) is int:
        value = float(value)
    if default is not None and not (
        isinstance(value, type(default)) and (type(value) is bool) == (type(default) is bool)
    ):
        raise ValueError(f"give a value of type {type(default).__name__}, such as {default!r}")
    if declared.get("choices") and value not in declared["choices"]:
        raise ValueError(suggest(str(value), map(str, declared["choices"])).rstrip("."))
    ranges = [("the agent's", [declared.get("min"), declared.get("max")])]
    if contract and name in contract.knobs:
        ranges.append(("the contract's", read_range(contract.knobs[name], None)))
    for whose, (low, high) in ranges:
        if (low, high) != (None, None) and not _is_within(value, low, high):
            raise ValueError(f"{value!r} is outside {whose} range, {low} to {high}")
    return value


def _is_within(value: object, low: float | None, high: float | None) -> bool:
    return isinstance(value, int | float) and (low is None or value >= low) and (high is None or value <= high)


async def _read(call: Call) -> OutcomeFields:
    session, declared = call.session, decode(call.args)
    name, contract = declared["name"], session.permissions.gate.contract
    session.steering.listen()
    value = decode(session.journal.start.get("knobs", {}).get(name, call.args["default"]))
    origin: OutcomeFields = {}
    if name in session.steering.knobs:
        turned, cites = session.steering.knobs[name]
        value, origin = decode(turned["value"]), {"set_by": turned["by"], "reason": turned.get("reason"), **cites}
    try:
        return {**session.success(encode(fit_knob(name, value, declared, contract))), **origin}
    except ValueError as error:
        raise Refused("knob", f"The knob {name} cannot be {value!r}: {error}. Turn it to a value that fits.") from None


def knob(
    name: str,
    default: T,
    *,
    min: float | None = None,
    max: float | None = None,
    choices: Sequence[T] | None = None,
) -> Coroutine[object, None, T]:
    """The knob's value now. It has the type of its default."""
    declared = {
        "name": name,
        "default": default,
        "min": min,
        "max": max,
        "choices": choices and list(choices),
    }
    return Call(current_scope("lw.knob"), "knob", "knob", encode(declared), _read).wait()


async def _turn(call: Call) -> OutcomeFields:
    session, args, actor = call.session, decode(call.args), call.scope.actor
    name, gate = args["name"], session.permissions.gate
    if gate.contract is None or not all(e.rules and name in e.rules.knobs for e in gate.envelopes(actor)):
        problem = f"the contract does not list it under `knobs:` for {actor.name} and its callers"
        raise Refused("knob", f"Turning {name} refused: {problem}. Ask the lab's owner to add it.")
    try:
        value = encode(fit_knob(name, args["value"], declared_knobs(session.journal).get(name), gate.contract))
    except ValueError as error:
        raise Refused("knob", f"Turning {name} refused: {error}.") from None
    setting: KnobRecord = {
        "kind": "knob",
        "run": session.journal.run,
        "name": name,
        "value": value,
        "reason": args["reason"],
    }
    record = session.chain.tell({**setting, "by": f"agent:{actor.name}", "via": "agent"})
    session.steering.listen()
    return {**session.success(value), **cite(record)}


def turn_knob(name: str, value: object, reason: str) -> Coroutine[object, None, Any]:
    """For an overseer that the contract names: change a knob of this run."""
    if not reason:
        raise BadInput(f"Say why {name} is being turned.")
    args = encode({"name": name, "value": value, "reason": reason})
    return Call(current_scope("lw.turn_knob"), "knob", "turn_knob", args, _turn).wait()
