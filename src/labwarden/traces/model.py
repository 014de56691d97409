"""The one model behind every trace format. It has no place for labels, so none can reach a ranker."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, overload

from labwarden.values.canonical import Json

Outcome = Literal["pass", "fail"]
Kind = Literal["prompt", "message", "call", "observation", "agent"]
#: The action of the step at which an agent ends.
RETURN = "return"


@dataclass(slots=True)
class Step:
    """One thing that one agent said or did.

    `index` counts the source's own messages from 0; the calls in one message share it.
    `action` is a tool's name, a message type, or `invoke` for the start of a sub-agent.
    `kind` tells what an agent chose (message, call, agent) from what it was given (prompt, observation).
    A value with a unit is text such as "400 eV", a Pint quantity, or {"value": 400, "unit": "eV"}.
    `error` is the kind of error, short and the same for every step that failed that way.
    `path` places the step among sub-agents, as in `screen/evaluate#3/simulate#0`.
    """

    index: int
    agent: str
    action: str
    kind: Kind = "call"
    content: str = ""
    args: Mapping[str, Json] | None = None
    result: Json = None
    error: str | None = None
    path: str | None = None


@dataclass(slots=True)
class Trace:
    """One run. Runs with the same `task` attempted the same problem, and are compared with each other.

    `id` names it in a lab, if it is kept in one. `unfinished` has the paths of sub-agents that never ended.
    """

    name: str
    steps: Sequence[Step]
    outcome: Outcome | None = None
    task: str | None = None
    source: str = ""
    question: str = ""
    tokens: int | None = None
    id: str | None = None
    unfinished: frozenset[str] = frozenset()
    #: A denial, an expiry or a spent budget kept it from passing or failing.
    stopped: bool = False

    @property
    def title(self) -> str:
        """For people. `name` is what labels and outcomes know it by, and is often only a file's number."""
        return title_of(self.question, self.name)


def title_of(question: str, name: str) -> str:
    words = " ".join(question[:400].split())
    return (textwrap.wrap(words, 80)[0] + " …" if len(words) > 80 else words) or name


@dataclass(slots=True)
class Reading:
    """Traces, and a sentence for everything that was skipped or assumed while reading them."""

    traces: list[Trace] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class PackedSteps(Sequence[Step]):
    """Steps kept as the rows they came in and decoded on each use, in a third of the memory."""

    __slots__ = ("_decode", "_rows")

    def __init__(self, rows: list[Json], decode: Callable[[int, Json], Step]) -> None:
        self._rows = rows
        self._decode = decode

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Step]:
        return map(self._decode, range(len(self._rows)), self._rows)

    @overload
    def __getitem__(self, position: int) -> Step: ...
    @overload
    def __getitem__(self, position: slice) -> list[Step]: ...
    def __getitem__(self, position: int | slice) -> Step | list[Step]:
        chosen = range(len(self._rows))[position]
        if isinstance(chosen, int):
            return self._decode(chosen, self._rows[chosen])
        return [self._decode(index, self._rows[index]) for index in chosen]


def count_messages(steps: Sequence[Step]) -> int:
    return len(steps) if isinstance(steps, PackedSteps) else len({step.index for step in steps})
