"""A run whose effects suffer the faults in its start record. They can strike again in its forks."""

from __future__ import annotations

import contextlib
import copy
import json
import random
from dataclasses import replace
from decimal import Decimal

from labwarden.debug.confirm.trial_fork import TrialFork
from labwarden.debug.corpus.faults import Fault, fields_of
from labwarden.debug.scratch import SimulatedTime, scratch_session
from labwarden.errors import Refused
from labwarden.ledger.kinds.run import OutcomeFields
from labwarden.runtime.replay.ancestry import lineage
from labwarden.runtime.replay.call import Call, ToolCall
from labwarden.runtime.session import Session, Setup
from labwarden.runtime.variant import LIVE, Perform, Variant
from labwarden.values.canonical import Json


class FaultyRun:
    def __init__(self, setup: Setup, variant: Variant = LIVE) -> None:
        self.journal = setup.journal
        variant = replace(variant, performers=[*variant.performers, self], on_call=self._spoil_arguments)
        self.session = scratch_session(setup, SimulatedTime(), variant)
        *_, original = lineage(self.journal)
        self.faults: dict[str, Fault] = {fault["path"]: fault for fault in original.start["faults"]}
        #: The faults that changed something, in order. A run need not come to every path.
        self.injected: list[Fault] = []

    def _spoil_arguments(self, call: Call) -> None:
        fault = self.faults.get(call.path, {})
        if "argument" in fault and isinstance(call, ToolCall) and call.invalid is None:
            with contextlib.suppress(Refused):  # the tool's own annotations rule the value out
                call.change({fault["argument"]: _spoiled(call.values().get(fault["argument"]), fault)})
            if call.inputs_hash != call.asked:
                self.injected.append(fault)

    async def perform(self, call: Call, proceed: Perform) -> OutcomeFields | None:
        fault = self.faults.get(call.path, {})
        if "assume" in fault:
            self.injected.append(fault)
            return {**self.session.success(fault["assume"]), "skipped": True}
        if "reply" in fault:
            self.injected.append(fault)
            return self.session.success(fault["reply"])
        if call.kind == "model" and (repeated := self._repeated_reply(call)) is not None:
            return self.session.success(repeated)
        fields = await proceed(call)
        if not fault or fields is None or fields["status"] != "ok":
            return fields
        result = self.journal.unpack(fields.get("result"))
        if (spoiled := self._spoiled_result(call, copy.deepcopy(result), fault)) == result:
            return fields
        self.injected.append(fault)
        return fields | self.session.success(spoiled)

    def _repeated_reply(self, call: Call) -> Json:
        """In a loop, the turns after the fault's give its reply again."""
        stem, _, turn = call.path.rpartition("#")
        for path, fault in self.faults.items():
            since = int(turn) - int(path.rpartition("#")[2])
            if path.startswith(f"{stem}#") and 0 < since <= fault.get("repeats", 0):
                reply = self.journal.unpack((entry := self.journal.results.get(path)) and entry.get("result"))
                if isinstance(reply, dict) and reply.get("tool_calls"):
                    self.injected += [{**fault, "path": call.path}] if since == 1 else []
                    return reply
        return None

    def _spoiled_result(self, call: Call, result: Json, fault: Fault) -> Json:
        fields = fields_of(result)
        if "stale" in fault:
            entries = self.journal.results.values()
            earlier = [entry for entry in entries if entry["name"] == call.name and entry["status"] == "ok"]
            return self.journal.unpack(earlier[-1]["result"]) if earlier else fault["stale"]
        if fault.get("rename") in fields:
            fields[fault["to"]] = fields.pop(fault["rename"])
        elif "cut" in fault and isinstance(part := fields.get(fault["cut"] or "", result), list):
            del part[(len(part) + 1) // 2 :]
        elif "cut" in fault:
            fields.pop(fault["cut"] or "", None)
        return result


def faulty_trial(setup: Setup, spared: float) -> Session:
    """Each fault stays away from this fork by that chance. What the fork keeps of its parent stays spoiled."""
    start = setup.journal.start
    rng = random.Random(f"{start['seed']}/{json.dumps(start['confirms'], sort_keys=True)}")

    def make(setup: Setup, variant: Variant) -> Session:
        run = FaultyRun(setup, variant)
        run.faults = {path: fault for path, fault in run.faults.items() if rng.random() >= spared}
        return run.session

    return TrialFork(setup, make).session


def _spoiled(value: object, fault: Fault) -> object:
    if "value" in fault or not isinstance(value, int | float):
        return fault.get("value", value)
    number = value * fault.get("times", 1) + fault.get("plus", 0)
    if isinstance(value, int):
        return round(number)
    # A long tail of digits would give the injection away.
    written = Decimal(f"{value:.12g}").as_tuple()
    if fault["kind"] == "bad_parameter" and (rounded := round(number, max(-int(written.exponent), 0))) not in (
        0,
        value,
    ):
        return rounded
    digits = len(written.digits)
    return float(f"{number:.{max(digits, 2)}g}")
