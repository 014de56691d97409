"""Acts on the alarms of the contract's escalation rules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from labwarden.execute.outcome import Outcome
from labwarden.trust.escalation import Alarm
from labwarden.trust.facts import Facts
from labwarden.trust.verdict import alarms_of
from labwarden.values.decoding import plain

if TYPE_CHECKING:
    from labwarden.runtime.replay.call import ToolCall


def sound(call: ToolCall, alarms: Sequence[Alarm], outcome: Outcome | None = None) -> list[str]:
    """Act on the alarms. Returns the reasons of those that ask about this one call."""
    session, journal = call.session, call.session.journal
    for alarm in alarms:
        text = f"{call.path}: {alarm.why}"
        joins_pause = alarm.do == "pause" and any(asked["why"] == [alarm.why] for asked in session.warden.pauses())
        is_notice = alarm.do not in ("pause", "ask") or (joins_pause and outcome is not None)
        if is_notice and not any(notice["text"] == text for notice in journal.notices):
            session.recorder.add({"kind": "notice", "topic": "alarm", "path": call.path, "do": alarm.do, "text": text})
        if alarm.do.startswith("abort"):
            session.end("failed", f"Aborted at {text}.", undo=alarm.do == "abort-and-undo")
        elif alarm.do == "pause" and not joins_pause:
            request_id = session.requests.request_id(call.path, "pause", call.inputs_hash, alarm.why)
            details = outcome and {"result": outcome.fields.get("result"), "error": session.redact(outcome.error)}
            session.requests.open(call, "pause", request_id, {"why": [alarm.why], "details": details}, shared=True)
    return [alarm.why for alarm in alarms if alarm.do == "ask"]


def after(call: ToolCall, outcome: Outcome) -> list[str]:
    """What this records comes before the result in the chain, so no crash can lose an alarm."""
    rules = call.policy.after
    if rules is None or outcome.kind == "Cancelled":
        return []
    if "spend" in rules.uses:
        call.session.recorder.commit()
    ending = {"error": outcome.error}
    if "result" in outcome.fields:
        ending["result"] = plain(outcome.value) if "result" in rules.uses else None
    cost = call.estimate if outcome.cost is None else outcome.cost
    return sound(call, alarms_of(rules, call.subject(), cost, Facts(call.session.store), ending), outcome)
