"""Undo is a run of its own: it calls the `undo=` of each reversible call, newest first, through the gate."""

from __future__ import annotations

from labwarden.define.agents import Agent, OwnAgent
from labwarden.define.definitions import known
from labwarden.define.signature import accepted
from labwarden.define.tools import Tool
from labwarden.errors import BadInput, Error, suggest
from labwarden.ledger.journal import Actor, Journal
from labwarden.ledger.kinds.run import Item, ResultRecord
from labwarden.runtime.replay.call import Scope, ToolCall, current_scope
from labwarden.runtime.undo import UNDO, undo_runs, undo_tool
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.values.canonical import Json, Row


def _since(journal: Journal, checkpoint: str | None) -> list[Item]:
    if checkpoint is None:
        return journal.items
    places = {item.get("text"): n for n, item in enumerate(journal.items) if item["type"] == "checkpoint"}
    if checkpoint not in places:
        raise BadInput(f"Run {journal.run} has no checkpoint {checkpoint!r}. {suggest(checkpoint, map(str, places))}")
    return journal.items[places[checkpoint] :]


def _obstacle(entry: ResultRecord, tool: Tool[object] | None) -> str | None:
    if entry.get("reused"):
        return f"run {entry['chain']} did it; undo that run"
    if entry["effect"] == "irreversible":
        return "it is irreversible"
    if tool is None or tool.undo is None:
        return "its tool has no `undo=`"
    return None if "result" in entry else "it failed part-way, so what it changed is unknown"


def plan_undo(journal: Journal, agent: Agent[..., object], checkpoint: str | None) -> Json:
    """The input of the undo run. Calls that an earlier undo has taken back are left out."""
    tools = known(Tool, agent)
    done = {
        entry["undoes_path"]
        for undo in [journal, *undo_runs(journal)]
        for entry in undo.results.values()
        if entry["status"] == "ok" and "undoes_path" in entry
    }
    steps = []
    cannot = [{"path": path, "why": "it is in doubt"} for path, begun in journal.begun.items() if begun.intent]
    for entry in (item for item in reversed(_since(journal, checkpoint)) if item["kind"] == "result"):
        happened = entry.get("executed") and not entry.get("rehearsed") and not entry.get("not_done")
        if "undoes_path" in entry:  # the run rolled a call back by itself
            continue
        if entry.get("effect") not in WORLD_CHANGING or not happened or entry["path"] in done:
            continue
        if why := _obstacle(entry, tools.get(entry["name"])):
            cannot.append({"path": entry["path"], "why": why})
            continue
        actors = [[actor.name, actor.role, actor.version] for actor in journal.actors(entry["path"])]
        given = {**journal.unpack(entry["args"]), "result": journal.unpack(entry["result"])}
        steps.append({"path": entry["path"], "tool": entry["name"], "given": given, "actors": actors})
    return {"steps": steps, "cannot": cannot}


def undo_agent(original: Agent[..., object]) -> Agent[..., object]:
    tools = known(Tool, original)

    async def take_back(root: Scope, step: Row) -> None:
        tool, actor = tools[step["tool"]], None
        for name, role, version in step["actors"]:
            actor = Actor(name, role, actor, version)
        assert actor is not None
        undo = undo_tool(tool)
        call = ToolCall(root.child(actor), undo, (), accepted(undo.function, step["given"]))
        call.extra["undoes_path"] = step["path"]
        await call.wait()

    async def undo(steps: list[Row], cannot: list[dict[str, str]]) -> Row:
        root, undone = current_scope("undo"), list[str]()
        for number, step in enumerate(steps):
            try:
                await take_back(root, step)
            except Error as error:  # earlier calls may depend on this one being taken back first
                rest = [{"path": s["path"], "why": f"{step['path']} was not undone"} for s in steps[number + 1 :]]
                failed = [{"path": step["path"], "why": str(error)}, *rest]
                return {"undone": undone, "failed": failed, "cannot": cannot}
            undone.append(step["path"])
        return {"undone": undone, "failed": [], "cannot": cannot}

    return OwnAgent(undo, name=UNDO, version="1")
