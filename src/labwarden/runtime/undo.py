"""A tool's `undo=` as a tool that goes through the gate under that tool's name, and the runs that call it."""

from __future__ import annotations

from labwarden.define.tools import Tool
from labwarden.ledger.journal import Journal
from labwarden.ledger.outcomes import outcome_of
from labwarden.ledger.reading import runs_of_agent
from labwarden.runtime.replay.ancestry import identity, lineage

UNDO = "undo"  # the agent of every run that undoes another


class _UndoTool(Tool[object]):
    def __init__(self, tool: Tool[object]) -> None:
        assert tool.undo is not None
        super().__init__(tool.undo, name=f"{tool.name}.undo", effect="reversible")
        if isinstance(tool.resource, str):
            self.resource = tool.resource
        self.undoes = tool.name

    def register(self, kind: type) -> None:
        """A contract names the tool, never its undo."""


def undo_tool(tool: Tool[object]) -> Tool[object]:
    return tool.undo if isinstance(tool.undo, Tool) else _UndoTool(tool)


def undo_runs(journal: Journal) -> list[Journal]:
    found = [Journal.load(journal.store, run) for run in runs_of_agent(journal.store, journal.campaign, UNDO)]
    return [undo for undo in found if undo.start.get("undo_of") == journal.run]


def undone_calls(journal: Journal) -> dict[str, str]:
    """By the path of each call that was really taken back, the run that did so. A fork's may be an ancestor's."""
    by = {
        identity(run.results[entry["undoes_path"]]): entry["chain"]
        for run in lineage(journal)
        for undo in (run, *undo_runs(run))
        for entry in undo.results.values()
        if entry.get("undoes_path") in run.results and outcome_of(entry) == "ok"
    }
    return {path: by[identity(entry)] for path, entry in journal.results.items() if by and identity(entry) in by}


def owes_undo(journal: Journal) -> bool:
    """A rule aborted the run and asked for an undo, which has not started."""
    is_wanted = journal.ending and journal.ending.get("undo") and "undo_of" not in journal.start
    return bool(is_wanted) and not undo_runs(journal)
