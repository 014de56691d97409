"""Acts on the alarms of the contract's escalation rules."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from labwarden.execute.outcome import Outcome
from labwarden.ledger.kinds.parts import only
from labwarden.ledger.kinds.run import AttemptRecord, Ending, OutcomeFields
from labwarden.ledger.recorder import Recorder
from labwarden.runtime.lifecycle import Lifecycle
from labwarden.runtime.replay.call import ToolCall
from labwarden.runtime.requests import Requests, refusal, refused
from labwarden.runtime.waits import Abandoned
from labwarden.trust.escalation import Alarm
from labwarden.trust.facts import Facts
from labwarden.trust.verdict import alarms_of
from labwarden.values.decoding import plain

_OUTCOME = ("status", "result", "error", "outputs_digest", "files", "sources", "executed", "rehearsed", "walltime_s")


@dataclass
class Alarms:
    recorder: Recorder
    lifecycle: Lifecycle
    requests: Requests

    def sound(self, call: ToolCall, alarms: Sequence[Alarm], outcome: Outcome | None = None) -> None:
        journal = self.recorder.journal
        for alarm in alarms:
            text = f"{call.path}: {alarm.why}"
            pauses = journal.open_pauses.values()
            joins_pause = alarm.do == "pause" and any(pause["why"] == [alarm.why] for pause in pauses)
            is_notice = alarm.do not in ("pause", "ask") or (joins_pause and outcome is not None)
            if is_notice and not any(notice["text"] == text for notice in journal.notices):
                self.recorder.add({"kind": "notice", "topic": "alarm", "path": call.path, "do": alarm.do, "text": text})
            if alarm.do.startswith("abort"):
                self.lifecycle.end("failed", f"Aborted at {text}.", undo=alarm.do == "abort-and-undo")
            elif alarm.do == "pause" and not joins_pause:
                request_id = self.requests.request_id(call.path, "pause", call.inputs_hash, alarm.why)
                seen = outcome and {
                    "result": outcome.fields.get("result"),
                    "error": self.recorder.redact(outcome.error),
                }
                self.requests.open(call, "pause", request_id, {"why": [alarm.why], "details": seen}, shared=True)

    def after(self, call: ToolCall, outcome: Outcome) -> list[str]:
        """Why a person must see this result, if one must. Its records come before it, so no crash can lose an alarm."""
        rules = call.policy.after
        if rules is None or outcome.kind == "Cancelled":
            return []
        if "spend" in rules.uses:
            self.recorder.commit()
        ending: Ending = {"error": outcome.error}
        if "result" in outcome.fields:
            ending["result"] = plain(outcome.value) if "result" in rules.uses else None
        cost = call.estimate if outcome.cost is None else outcome.cost
        alarms = alarms_of(rules, call.subject(), cost, Facts(self.recorder.journal.store), ending)
        self.sound(call, alarms, outcome)
        return [alarm.why for alarm in alarms if alarm.do == "ask"]

    async def review(self, call: ToolCall, attempt: AttemptRecord) -> OutcomeFields:
        """A rule wants a person to see this result before the agent does."""
        fields: OutcomeFields = only(attempt, _OUTCOME)
        details = {"result": attempt.get("result"), "error": attempt.get("error")}
        try:
            closed = await self.requests.ask(call, "review", {"why": attempt["withheld"], "details": details})
        except Abandoned:
            return fields
        if closed["outcome"] == "approved":
            return fields
        return fields | refused(refusal(closed, f"The result of {call.name}"))
