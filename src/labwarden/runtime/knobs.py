"""Live knobs: values that a person or an overseer may change while a run goes on."""

from __future__ import annotations

import math
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from labwarden.errors import BadInput, Refused, suggest
from labwarden.ledger.records import Fields
from labwarden.runtime.desk import cite
from labwarden.runtime.journal import Journal
from labwarden.runtime.scope import Call, current_scope
from labwarden.trust.bounds import read_range
from labwarden.trust.contract import Contract, Narrowing
from labwarden.values import units
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode

T = TypeVar("T")


def declared_knobs(journal: Journal) -> dict[str, Fields]:
    """Each knob that the run has read: its default, range and choices, and the value last read."""
    return {
        (args := decode(journal.unpack(entry["args"])))["name"]: {
            **args,
            "value": decode(journal.unpack(entry.get("result"))),
        }
        for entry in journal.results.values()
        if entry["type"] == "knob" and entry["name"] == "knob"
    }


def fit_knob(name: str, value: Any, declared: Fields | None, contract: Contract | None) -> Any:
    """The value as the knob takes it. Raises `ValueError` if the agent or the contract rules it out."""
    if name.startswith("budget."):
        amount, most = (
            units.magnitude(value, None),
            contract.budget.get(name[7:], math.inf) if contract else math.inf,
        )
        if not (0 <= amount <= most and math.isfinite(amount)):
            raise ValueError(f"give an amount from 0 to the contract's {units.show(most)}")
        return amount
    if name.startswith("limit."):  # it joins the contract's own limits, so it can only narrow them
        ends = list(value) if isinstance(value, list | tuple) else [None, value]
        Narrowing(tools={"tool": {"limits": {"argument": ends}}})  # type: ignore[dict-item]
        return ends
    declared = declared or {}
    default = declared.get("default")
    if isinstance(default, float) and type(value) is int:
        value = float(value)
    if (default is not None and not isinstance(value, type(default))) or isinstance(value, bool) > isinstance(
        default, bool | None
    ):
        raise ValueError(f"give a value of type {type(default).__name__}, such as {default!r}")
    if declared.get("choices") and value not in declared["choices"]:
        raise ValueError(suggest(str(value), map(str, declared["choices"])).rstrip("."))
    ranges = [("the agent's", [declared.get("min"), declared.get("max")])]
    if contract and name in contract.knobs:
        ranges.append(("the contract's", read_range(contract.knobs[name], None)))
    for whose, (low, high) in ranges:
        if (low, high) != (None, None) and not (
            isinstance(value, int | float) and (low is None or value >= low) and (high is None or value <= high)
        ):
            raise ValueError(f"{value!r} is outside {whose} range, {low} to {high}")
    return value


async def _read(call: Call) -> Fields:
    session, declared = call.session, decode(call.args)
    name, contract = declared["name"], session.warden.gate.contract
    session.steering.listen()
    value, record = session.steering.knobs.get(name, (declared["default"], None))
    try:
        return {
            **session.success(encode(fit_knob(name, value, declared, contract))),
            **(cite(record) if record else {}),
        }
    except ValueError as error:
        raise Refused("knob", f"The knob {name} cannot be {value!r}: {error}. Turn it to a value that fits.") from None


def knob(
    name: str,
    default: T,
    *,
    min: float | None = None,
    max: float | None = None,
    choices: Sequence[T] | None = None,
) -> Coroutine[Any, Any, T]:
    """The knob's value now. It has the type of its default."""
    declared = {
        "name": name,
        "default": default,
        "min": min,
        "max": max,
        "choices": choices and list(choices),
    }
    return Call(current_scope("lw.knob"), "knob", "knob", encode(declared), _read).wait()


async def _turn(call: Call) -> Fields:
    session, args, actor = call.session, decode(call.args), call.scope.actor
    name, gate = args["name"], session.warden.gate
    if gate.contract is None or not all(e.rules and name in e.rules.knobs for e in gate.envelopes(actor)):
        problem = f"the contract does not list it under `knobs:` for {actor.name} and its callers"
        raise Refused("knob", f"Turning {name} refused: {problem}. Ask the lab's owner to add it.")
    try:
        value = encode(fit_knob(name, args["value"], declared_knobs(session.journal).get(name), gate.contract))
    except ValueError as error:
        raise Refused("knob", f"Turning {name} refused: {error}.") from None
    setting = {"run": session.journal.run, "name": name, "value": value, "reason": args["reason"]}
    record = session.chain.tell("knob", {**setting, "by": f"agent:{actor.name}", "via": "agent"})
    session.steering.listen()
    return {**session.success(value), **cite(record)}


def turn_knob(name: str, value: Any, reason: str) -> Coroutine[Any, Any, Any]:
    """For an overseer that the contract names: change a knob of this run."""
    if not reason:
        raise BadInput(f"Say why {name} is being turned.")
    args = encode({"name": name, "value": value, "reason": reason})
    return Call(current_scope("lw.turn_knob"), "knob", "turn_knob", args, _turn).wait()
