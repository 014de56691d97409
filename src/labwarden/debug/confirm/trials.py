"""What a fork is to try: where one failed case starts afresh, and with what repair."""

from __future__ import annotations

from dataclasses import dataclass, field

from labwarden.locate.explain import value_of
from labwarden.traces import Step, Trace
from labwarden.traces.model import RETURN


@dataclass
class Trial:
    case: Trace
    #: A path under `from` or `after`. The case's earlier calls keep their recorded results; with no path, none do.
    cut: dict[str, str] = field(default_factory=dict)
    #: By the path of a call, new values by field.
    arguments: dict[str, dict[str, object]] = field(default_factory=dict)
    results: dict[str, object] = field(default_factory=dict)
    input: dict[str, object] = field(default_factory=dict)
    #: How many forks have tried the same before.
    repeat: int = 0

    @property
    def run(self) -> str:
        return str(self.case.id).partition("/")[0]

    @property
    def scope(self) -> str:
        return str(self.case.steps[0].path)

    def control(self) -> Trial:
        """The same calls are executed, with nothing changed."""
        return Trial(self.case, self.cut, {path: {} for path in self.arguments})


def repair(case: Trace, steps: list[Step], field: str, value: object) -> Trial | None:
    """None where a fork cannot change that field, or where changing it would only paper over the failure."""
    group, _, name = field.partition(".")
    first = steps[0]
    if name.rpartition(".")[2] == "length" and isinstance(value_of(first, field.rpartition(".")[0]), list):
        return None
    if group == "args" and first.kind == "call":
        return Trial(case, {"from": str(first.path)}, arguments={str(step.path): {name: value} for step in steps})
    if group == "args" and "/" not in str(first.path) and "." not in name:
        return Trial(case, input={name: value})
    is_own_verdict = first.path == f"{case.steps[0].path}/{RETURN}"
    if group != "result" or first.error or is_own_verdict or (first.kind != "call" and first.action != RETURN):
        return None
    results = {str(step.path).removesuffix(f"/{RETURN}"): _with_field(step.result, name, value) for step in steps}
    return Trial(case, {"from": next(iter(results))}, results=results)


def _with_field(record: object, name: str, value: object) -> object:
    if not name or not isinstance(record, dict):
        # Fields that the new value lacks stay, since a fork takes a like-named field in their place for a typing slip.
        return record | value if isinstance(record, dict) and isinstance(value, dict) else value
    head, _, rest = (name, "", "") if name in record else name.partition(".")
    return record | {head: _with_field(record.get(head), rest, value)}
