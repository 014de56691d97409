"""Applies the contract's escalation rules to a call."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from labwarden.errors import Refused
from labwarden.runtime.execution import Outcome
from labwarden.trust.admission import total
from labwarden.trust.escalation import Alarm, Rules
from labwarden.values.canonical import Json
from labwarden.values.decoding import plain

if TYPE_CHECKING:
    from labwarden.runtime.tool_call import ToolCall


def _for_cel(value: Json) -> Json:
    """CEL refuses a whole map that holds one integer beyond 64 bits."""
    if isinstance(value, dict):
        return {key: _for_cel(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_for_cel(item) for item in value]
    if type(value) is int and value.bit_length() > 63:
        return float(value) if value.bit_length() < 1024 else math.copysign(math.inf, 1 if value > 0 else -1)
    return value


def _facts(call: ToolCall, rules: Rules, outcome: Outcome | None) -> dict[str, Any]:
    session, journal = call.session, call.session.journal
    calls = len(journal.outcomes[call.name]) + (outcome is not None)
    failures = journal.failures[call.name] + (outcome is not None and outcome.error is not None)
    cost = call.estimate if outcome is None or outcome.cost is None else outcome.cost
    budget = session.warden.gate.budget
    facts: dict[str, Any] = {
        "tool": call.name,
        "agent": call.scope.actor.name,
        "cost": cost,
        "budget": budget,
    }
    facts |= {"calls": calls, "failures": failures, "failure_rate": failures / calls if calls else 0.0}
    if "args" in rules.uses:
        facts["args"] = _for_cel(plain(call.args))
    if "spend" in rules.uses:
        session.recorder.commit()
        spent, charged = total(session.store, "spent", "campaign", journal.campaign), cost if outcome else {}
        facts["spend"] = {unit: spent.get(unit, 0.0) + charged.get(unit, 0.0) for unit in {*budget, *spent, *cost}}
    if outcome is not None:
        facts["error"] = outcome.error and {"kind": outcome.kind, "message": outcome.error["message"]}
        facts["result"] = _for_cel(plain(outcome.value)) if "result" in rules.uses & outcome.fields.keys() else None
    return facts


def _sound(call: ToolCall, alarms: list[Alarm]) -> list[str]:
    """Act on the alarms. Returns the reasons of those that ask about this one call."""
    session, journal = call.session, call.session.journal
    for alarm in alarms:
        text = f"{call.path}: {alarm.why}"
        is_new = not any(notice["text"] == text for notice in journal.notices)
        if is_new and alarm.do in ("notify", "abort", "abort-and-undo"):
            session.recorder.add("notice", {"topic": "alarm", "path": call.path, "do": alarm.do, "text": text})
        if alarm.do.startswith("abort"):
            session.end("failed", f"Aborted at {text}.", undo=alarm.do == "abort-and-undo")
        elif alarm.do == "pause" and not any(asked["why"] == [alarm.why] for asked in session.warden.pauses()):
            request_id = session.desk.request_id(call.path, "pause", call.inputs_hash, alarm.why)
            session.desk.open(call, "pause", request_id, {"why": [alarm.why]}, shared=True)
    return [alarm.why for alarm in alarms if alarm.do == "ask"]


def before(call: ToolCall) -> list[str]:
    rules = call.policy.before
    if rules is None:
        return []
    alarms = rules.alarms(_facts(call, rules, None))
    asks = _sound(call, alarms)
    for alarm in alarms:
        if alarm.do.startswith("abort"):
            raise Refused("aborted", f"{call.name} refused, and the run aborted: {alarm.why}.")
    return asks


def after(call: ToolCall, outcome: Outcome) -> list[str]:
    """What this records comes before the result in the chain, so no crash can lose an alarm."""
    rules = call.policy.after
    if rules is None or outcome.kind == "Cancelled":
        return []
    return _sound(call, rules.alarms(_facts(call, rules, outcome), has_result="result" in outcome.fields))
