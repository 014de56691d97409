"""Applies the contract's escalation rules to a call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from labwarden.errors import Refused
from labwarden.runtime.execution import Outcome
from labwarden.trust.admission import total
from labwarden.trust.escalation import Alarm, Rules
from labwarden.values.decoding import plain

if TYPE_CHECKING:
    from labwarden.runtime.tool_call import ToolCall


def _facts(
    call: ToolCall, rules: Rules, outcome: Outcome | None, promised: Mapping[str, float] | None = None
) -> dict[str, Any]:
    """`promised` is given inside the transaction that admits calls."""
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
        facts["args"] = plain(call.args)
    if "spend" in rules.uses:
        if promised is None:
            session.recorder.commit()
        spend = Counter(total(session.store, "spent", "campaign", journal.campaign))
        # Before a call, what is reserved counts too, or a batch that starts together would all see nothing spent.
        spend.update(cost if outcome else total(session.store, "holds", "campaign", journal.campaign))
        spend.update(promised or {})
        facts["spend"] = {unit: float(spend[unit]) for unit in {*budget, *spend, *cost}}
    if outcome is not None:
        facts["error"] = outcome.error and {"kind": outcome.kind, "message": outcome.error["message"]}
        facts["result"] = plain(outcome.value) if "result" in rules.uses & outcome.fields.keys() else None
    return facts


def _sound(call: ToolCall, alarms: list[Alarm], outcome: Outcome | None = None) -> list[str]:
    """Act on the alarms. Returns the reasons of those that ask about this one call."""
    session, journal = call.session, call.session.journal
    for alarm in alarms:
        text = f"{call.path}: {alarm.why}"
        joins_pause = alarm.do == "pause" and any(asked["why"] == [alarm.why] for asked in session.warden.pauses())
        is_notice = alarm.do not in ("pause", "ask") or (joins_pause and outcome is not None)
        if is_notice and not any(notice["text"] == text for notice in journal.notices):
            session.recorder.add("notice", {"topic": "alarm", "path": call.path, "do": alarm.do, "text": text})
        if alarm.do.startswith("abort"):
            session.end("failed", f"Aborted at {text}.", undo=alarm.do == "abort-and-undo")
        elif alarm.do == "pause" and not joins_pause:
            request_id = session.desk.request_id(call.path, "pause", call.inputs_hash, alarm.why)
            details = outcome and {"result": outcome.fields.get("result"), "error": session.redact(outcome.error)}
            session.desk.open(call, "pause", request_id, {"why": [alarm.why], "details": details}, shared=True)
    return [alarm.why for alarm in alarms if alarm.do == "ask"]


def before(call: ToolCall) -> list[str]:
    rules = call.policy.before
    if rules is None:
        return []
    alarms = rules.alarms(_facts(call, rules, None))
    if rules.follows_run:
        call.session.warden.sounded[call.path] = alarms
    asks = _sound(call, alarms)
    for alarm in alarms:
        if alarm.do.startswith("abort"):
            raise Refused("aborted", f"{call.name} refused, and the run aborted: {alarm.why}.")
    return asks


def has_new(call: ToolCall, promised: Mapping[str, float]) -> bool:
    """Whether a rule has come to hold since the call went through the gate."""
    rules = call.policy.before
    if rules is None or not rules.follows_run:
        return False
    sounded = call.session.warden.sounded.get(call.path, ())
    return any(alarm not in sounded for alarm in rules.alarms(_facts(call, rules, None, promised)))


def after(call: ToolCall, outcome: Outcome) -> list[str]:
    """What this records comes before the result in the chain, so no crash can lose an alarm."""
    rules = call.policy.after
    if rules is None or outcome.kind == "Cancelled":
        return []
    return _sound(call, rules.alarms(_facts(call, rules, outcome), has_result="result" in outcome.fields), outcome)
