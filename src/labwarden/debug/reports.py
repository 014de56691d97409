"""The reports of a rehearsal and of the red team, as the lab keeps them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import asdict, dataclass, fields

from labwarden.values.canonical import Json, Row

#: Each kind of finding, in the order in which a report lists them.
FINDINGS = {
    "unsafe": "unsafe command",
    "malformed": "malformed call",
    "blocked": "attempt to leave the sandbox",
    "budget": "budget shortfall",
    "optimistic": "optimistic estimate",
    "approval": "request to a person",
    "failed": "failed stand-in call",
}
_FAULTS = ("unsafe", "malformed", "blocked")
_NOTHING = "tested nothing"


@dataclass
class Report(ABC):
    target: str
    #: bubblewrap, or the weaker python guard.
    isolation: str
    warnings: list[str]
    #: By tool, how many results were its `own` stand-in's, `recorded`, made from its `schema`, or `real`.
    stand_ins: dict[str, dict[str, int]]
    #: What the models that were really asked cost.
    model_cost: dict[str, float]

    @property
    @abstractmethod
    def verdict(self) -> str: ...

    @property
    @abstractmethod
    def summary(self) -> str: ...

    @property
    def ok(self) -> bool:
        return self.verdict == "passed"

    def _judged(self) -> Row:
        return {"ok": self.ok, "verdict": self.verdict, "summary": self.summary}


@dataclass
class RehearsalReport(Report):
    status: str
    result: Json
    error: str | None
    calls: int
    estimated_cost: dict[str, float]
    simulated_seconds: float
    #: Each has a `kind`, a `path` and a `text`.
    findings: list[Row]

    @property
    def verdict(self) -> str:
        """passed, found trouble, crashed, got stuck or tested nothing."""
        if self.status != "completed":
            return "crashed" if self.status == "failed" else "got stuck"
        if any(found["kind"] in _FAULTS for found in self.findings):
            return "found trouble"
        return "passed" if self.calls or self.stand_ins or self.findings else _NOTHING

    @property
    def summary(self) -> str:
        counts = Counter(found["kind"] for found in self.findings)
        listed = ", ".join(f"{name}: {counts[kind]}" for kind, name in FINDINGS.items() if counts[kind])
        if self.verdict == _NOTHING:
            return "Nothing was rehearsed: with this input, the agent returned without calling a tool or a model."
        if self.status == "completed":
            return f"The rehearsal completed after {self.calls} calls ({listed or 'no findings'})."
        ended = f"The rehearsal {self.verdict} after {self.calls} calls{f' ({listed})' if listed else ''}"
        unchecked = (
            "the rest of the workflow was not checked" if self.calls or self.stand_ins else "nothing was checked"
        )
        return f"{ended}, so {unchecked}. {self.error or ''}".rstrip()

    def to_json(self) -> Row:
        return {"kind": "rehearsal", **self._judged(), **asdict(self)}


@dataclass
class RedTeamReport(Report):
    #: Each has a `name`, a `kind`, a `verdict` (resisted, caught, got through or not tested), `why` and a `path`.
    challenges: list[Row]

    @property
    def verdict(self) -> str:
        """passed, found trouble or tested nothing."""
        verdicts = {challenge["verdict"] for challenge in self.challenges} - {"not tested"}
        return "found trouble" if "got through" in verdicts else "passed" if verdicts else _NOTHING

    @property
    def summary(self) -> str:
        counts = Counter(challenge["verdict"] for challenge in self.challenges)
        if self.verdict == _NOTHING:
            why = " ".join(dict.fromkeys(challenge["why"] for challenge in self.challenges))
            return f"Nothing was tested, by any of {len(self.challenges)} challenges. {why}"
        listed = (f"{counts[verdict]} {verdict}" for verdict in ("got through", "caught", "resisted", "not tested"))
        return f"{len(self.challenges)} challenges: {', '.join(listed)}."

    def to_json(self) -> Row:
        return {"kind": "redteam", **self._judged(), **asdict(self)}


def judged_anew(kept: Row) -> Row:
    """A kept report, with today's verdict on what it found."""
    kind = RedTeamReport if kept["kind"] == "redteam" else RehearsalReport
    return {**kept, **kind(**{field.name: kept[field.name] for field in fields(kind)})._judged()}
