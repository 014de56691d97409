"""The contract's `escalate:` rules for one tool, at one moment."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping
from typing import NamedTuple

from labwarden.trust.contract import Contract
from labwarden.values.cel import Condition, ConditionError

BEFORE = ("tool", "agent", "args", "cost", "spend", "budget", "calls", "failures", "failure_rate")
AFTER = (*BEFORE, "result", "error")


class Alarm(NamedTuple):
    do: str
    why: str


@functools.lru_cache(maxsize=4096)
def compile_rule(source: str, after: bool) -> Condition:
    return Condition(source, AFTER if after else BEFORE)


class Rules:
    def __init__(self, contract: Contract, tool: str, after: bool, undoing: bool = False) -> None:
        """A rule that asks for an undo does not stop that undo."""
        self._rules = [
            (rule, contract.origin.where("escalate", number), set(re.findall(r"(?<![.\w])\w+", rule.when)))
            for number, rule in enumerate(contract.escalate)
            if (rule.after if after else rule.before) in (tool, "*") and not (undoing and rule.do == "abort-and-undo")
        ]
        self._after = after
        #: The variables that these rules read. The others need not be worked out.
        self.uses = {name for _, _, words in self._rules for name in words} & set(AFTER)
        #: Whether what other calls do can change the answer.
        self.follows_run = bool(self.uses & {"spend", "calls", "failures", "failure_rate"})
        # One evaluation settles the usual case, where no rule holds and none errs.
        try:
            joined = " && ".join(f"({rule.when}\n) == false" for rule, _, _ in self._rules)
            self._all_quiet = compile_rule(joined or "true", after)
        except ConditionError:  # too long to join
            self._all_quiet = compile_rule("false", after)

    def __bool__(self) -> bool:
        return bool(self._rules)

    def alarms(self, facts: Mapping[str, object], has_result: bool = True) -> list[Alarm]:
        try:
            if self._all_quiet.holds(facts):
                return []
        except ConditionError:
            pass
        found = []
        for rule, where, words in self._rules:
            if not has_result and "result" in words and not words & {"error", "failures", "failure_rate"}:
                continue  # the call raised, and the rule is only about results
            try:
                if compile_rule(rule.when, self._after).holds(facts):
                    found.append(Alarm(rule.do, f"the rule `{rule.when}` holds ({where})"))
            except ConditionError as error:
                found.append(Alarm("pause", f"the rule `{rule.when}` could not be evaluated: {error} ({where})"))
        return found
