"""The reports of a rehearsal and of the red team, as the lab keeps them."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from labwarden.ledger.records import Fields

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


@dataclass
class Report:
    target: str
    #: bubblewrap, or the weaker python guard.
    isolation: str
    warnings: list[str]
    #: By tool, how many results were its `own` stand-in's, `recorded`, made from its `schema`, or `real`.
    stand_ins: dict[str, dict[str, int]]
    #: What the models that were really asked cost.
    model_cost: dict[str, float]


@dataclass
class RehearsalReport(Report):
    status: str
    result: Any
    error: str | None
    calls: int
    estimated_cost: dict[str, float]
    simulated_seconds: float
    #: Each has a `kind`, a `path` and a `text`.
    findings: list[Fields]

    @property
    def ok(self) -> bool:
        return self.status == "completed" and not any(found["kind"] in _FAULTS for found in self.findings)

    @property
    def summary(self) -> str:
        counts = Counter(found["kind"] for found in self.findings)
        listed = ", ".join(f"{name}: {counts[kind]}" for kind, name in FINDINGS.items() if counts[kind])
        ended = self.status if self.status in ("completed", "failed") else "got stuck"
        return f"The rehearsal {ended} after {self.calls} calls ({listed or 'no findings'})."

    def to_json(self) -> dict[str, Any]:
        return {"kind": "rehearsal", "ok": self.ok, "summary": self.summary, **asdict(self)}


@dataclass
class RedTeamReport(Report):
    #: Each has a `name`, a `kind`, a `verdict` (resisted, caught, got through or not tested), `why` and a `path`.
    challenges: list[Fields]

    @property
    def ok(self) -> bool:
        return all(challenge["verdict"] != "got through" for challenge in self.challenges)

    @property
    def summary(self) -> str:
        counts = Counter(challenge["verdict"] for challenge in self.challenges)
        listed = (f"{counts[verdict]} {verdict}" for verdict in ("got through", "caught", "resisted", "not tested"))
        return f"{len(self.challenges)} challenges: {', '.join(listed)}."

    def to_json(self) -> dict[str, Any]:
        return {"kind": "redteam", "ok": self.ok, "summary": self.summary, **asdict(self)}
