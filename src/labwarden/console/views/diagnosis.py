"""Why runs failed, with the repair that each suspect suggests."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from labwarden.console.site import Visit
from labwarden.traces.sources import Kept

if TYPE_CHECKING:
    from labwarden.locate import Localization, Place, Suspect
    from labwarden.traces import Trace


@dataclass
class Diagnosis:
    source: str
    by: str
    found: Localization
    #: By name.
    traces: dict[str, Trace]
    #: The lab's own run that all the cases are of, if there is one.
    run: str | None
    #: What forks showed. It is None while they are under way.
    confirmations: list[str] | None
    #: What was asked for, so that a link to a trace shows the same suspects there.
    asked: dict[str, str]

    @property
    def causes(self) -> list[Suspect]:
        return [suspect for suspect in self.found.suspects if suspect.role == "cause"]

    def trace_id(self, place: Place) -> str:
        return self.traces[place.run].id or ""

    def repair(self, suspect: Suspect) -> str | None:
        """The `TOOL.ARGUMENT` that a fork can set, if the suspect is about one."""
        group, _, name = (suspect.condition.field if suspect.condition else "").partition(".")
        if not (group == "args" and suspect.places):
            return None
        place = suspect.places[0]
        is_call = any(step.index == place.index and step.kind == "call" for step in self.traces[place.run].steps)
        return f"{suspect.action}.{name}" if is_call else None

    @property
    def repairs(self) -> dict[str, Suspect]:
        """For each tool, its strongest significant argument. A cause upstream shows as one of these."""
        strongest: dict[str, tuple[str, Suspect]] = {}
        for suspect in self.found.suspects:
            if suspect.significant and suspect.role != "companion" and (name := self.repair(suspect)):
                strongest.setdefault(suspect.action, (name, suspect))
        return dict(strongest.values())


def diagnose(visit: Visit, source: str, by: str, version: Hashable, window: str = "", formula: str = "") -> Diagnosis:
    """`source` must be one of the lab's own names. It is read again when `version` changes."""
    lab = visit.lab
    found = visit.site.recent.get(
        ("locate", source, by, window, formula),
        version,
        lambda: lab.locate(Kept(source), by=by or None, window=window or None, formula=formula or None),
    )
    traces = {run.trace.name: run.trace for run in found.runs}
    runs = {(trace.id or "").partition("/")[0] for trace in traces.values() if trace.source == lab.store.location}
    confirmations = visit.site.confirmations.get((source, by), [])
    asked = {"source": source, "by": by, "window": window, "formula": formula}
    return Diagnosis(source, by, found, traces, runs.pop() if len(runs) == 1 else None, confirmations, asked)
