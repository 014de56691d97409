"""Executes a run's sandboxed calls again, as a run of its own, so that they meet the gate and the budget."""

from __future__ import annotations

import asyncio
import contextlib

from labwarden.debug.diff import value_changes
from labwarden.define.agents import Agent, OwnAgent
from labwarden.define.definitions import known
from labwarden.define.tools import Tool
from labwarden.errors import Error
from labwarden.ledger.journal import Actor, Journal
from labwarden.ledger.kinds.parts import Mixed, error_of
from labwarden.runtime.replay.call import Scope, ToolCall, current_scope
from labwarden.values.canonical import Json, Row


def plan_recheck(journal: Journal) -> Json:
    """The input of the run that `recheck_agent` makes."""
    calls = [
        {
            "path": path,
            "tool": entry["name"],
            "args": journal.unpack(entry["args"]),
            "actors": [[actor.name, actor.role, actor.version] for actor in journal.actors(path)],
        }
        for path, entry in journal.results.items()
        if (entry["type"], entry.get("effect")) == ("tool", "sandboxed")
        and entry["status"] in ("ok", "failed")
        and not (entry.get("edited") or entry.get("rehearsed"))
    ]
    return {"calls": calls}


def recheck_agent(original: Agent[..., object]) -> Agent[..., object]:
    tools: dict[str, Tool[object]] = known(Tool, original)

    async def repeat(root: Scope, recorded: Row) -> None:
        actor = None
        for name, role, version in recorded["actors"]:
            actor = Actor(name, role, actor, version)
        if actor is not None and recorded["tool"] in tools:
            call = ToolCall(root.child(actor), tools[recorded["tool"]], (), recorded["args"])
            call.extra["rechecks"] = recorded["path"]
            with contextlib.suppress(Error):
                await call.wait()

    async def recheck(calls: list[Row]) -> None:
        root = current_scope("recheck")
        await asyncio.gather(*(repeat(root, recorded) for recorded in calls))

    return OwnAgent(recheck, name="recheck", version="1")


def differences(journal: Journal, again: Journal) -> list[Row]:
    """A call that could not be executed again counts too, since nothing shows that it reproduces."""
    repeated = {entry["rechecks"]: entry for entry in again.results.values() if "rechecks" in entry}
    found = []
    for path in (call["path"] for call in again.unpack(again.start["input"])["calls"]):
        then, now = journal.results[path], repeated.get(path, {"status": "not executed"})
        if _outcome(then) != _outcome(now):
            changes = list(value_changes(_shown(journal, then), _shown(again, now)))
            found.append({"path": path, "tool": then["name"], "executed": "executed" in now, "changes": changes[:20]})
    return found


def _outcome(entry: Mixed) -> tuple[object, ...]:
    return entry["status"], entry.get("outputs_digest"), error_of(entry).get("kind")


def _shown(journal: Journal, entry: Mixed) -> Row:
    error = error_of(entry).get("message")
    return {"status": entry["status"], "error": error, "result": journal.plain(entry.get("result"))}
