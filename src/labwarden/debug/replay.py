"""Runs an agent again on its record alone, to show that the record explains its result."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, field

from labwarden.debug.diff import value_changes
from labwarden.debug.scratch import SimulatedTime, scratch_session
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import error_of
from labwarden.ledger.kinds.run import ResultRecord, StatusFields
from labwarden.runtime.environment import describe_environment
from labwarden.runtime.replay.call import Call, ToolCall
from labwarden.runtime.replay.reuse_rules import ReuseRules
from labwarden.runtime.session import Setup
from labwarden.runtime.variant import Perform, Variant
from labwarden.values.canonical import Row


@dataclass
class Replay:
    run: str
    #: How many recorded results the agent was given.
    replayed: int
    #: Where the code and the record part ways, if they do.
    problem: str | None
    #: How this machine and code differ from the run's.
    warnings: list[str]
    #: The run that executed the sandboxed calls again, how many it did, and those that gave something else.
    recheck: str | None = None
    executed: int = 0
    differences: list[Row] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return self.problem is None and not self.differences

    def to_json(self) -> Row:
        return {"ok": self.ok, **asdict(self)}


class Replaying:
    """Its journal is the recorded one, moved onto a scratch store."""

    def __init__(self, setup: Setup) -> None:
        self.journal, self._clock = setup.journal, SimulatedTime()
        variant = Variant([self], reuse=self, on_call=self._compare_versions)
        self.session = scratch_session(setup, self._clock, variant, most_calls=math.inf)
        self._recorded = self.journal.status
        self._results = set(self.journal.results)
        self._had_ended = self.journal.ended
        self._unanswered: list[str] = []
        self._versions: dict[str, tuple[str, str]] = {}

    def objection(self, call: Call, entry: ResultRecord, usual: ReuseRules) -> str:
        return "only what the run itself took over counts as its record"

    def _compare_versions(self, call: Call) -> None:
        entry = self.journal.results.get(call.path)
        if isinstance(call, ToolCall) and entry and not call.options and entry.get("version") != call.tool.version:
            self._versions[call.name] = (entry.get("version", "unknown"), call.tool.version)

    async def perform(self, call: Call, proceed: Perform) -> None:
        self._unanswered.append(call.path)
        await self._clock.leave_open(call)

    def report(self, warnings: list[str]) -> Replay:
        changed = [f"The tool {name} was version {a} and is {b}." for name, (a, b) in self._versions.items()]
        return Replay(self.journal.run, len(self._results), self._problem(), warnings + changed)

    def _problem(self) -> str | None:
        then, now = self._recorded, self.journal.status
        if self.session.diverged:
            return "\n".join(self.session.diverged["message"].splitlines()[:3])
        if not self._had_ended or self.journal.ending is not None:
            return None
        if then["status"] == "completed" == now["status"]:
            if then["outputs_digest"] == now["outputs_digest"]:
                return None
            results = (self.journal.plain(side["result"]) for side in (then, now))
            change = next(value_changes(*results), {"field": "", "a": "one type", "b": "another"})
            return (
                f"The result differs: {change['field'] or 'it'} was {change['a']!r:.200} and is {change['b']!r:.200}."
            )
        if self._unanswered and error_of(then).get("kind") != "Deadlock":
            return f"The code now makes a call that the record does not have: {self._unanswered[0]}."
        before, after = (_ending(side) for side in (then, now))
        return None if before == after else f"The run {before}, and its replay {after}."


def _ending(status: StatusFields) -> str:
    error = status.get("error")
    return f"{status['status']} with {error['kind']}: {error['message']}" if error else str(status["status"])


def environment_changes(journal: Journal, variables: list[str]) -> list[str]:
    then = journal.unpack(journal.start["environment"])
    now = describe_environment(journal.start["source"].get("file"), [*variables, *then["variables"]])
    found = [
        f"The {name} was {then[name]} and is {now[name]}." for name in ("python", "machine") if then[name] != now[name]
    ]
    if then["code"] != now["code"]:
        found.append(f"The file {journal.start['source'].get('file')} has changed.")
    for name, version in then["packages"].items():
        if now["packages"].get(name) != version:
            found.append(f"The package {name} was {version} and is {now['packages'].get(name, 'not installed')}.")
    for name in {**then["variables"], **now["variables"]}:
        before, after = (side["variables"].get(name) for side in (then, now))
        if before != after and "[secret " not in (before or ""):
            found.append(f"The variable {name} was {before or 'unset'} and is {after or 'unset'}.")
    return found
