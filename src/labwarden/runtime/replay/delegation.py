"""One agent's call of another. It is no effect: the agent runs again on replay, and notes mark its start and end."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Mapping
from typing import TYPE_CHECKING, TypeVar

from labwarden.define.agents import Agent
from labwarden.define.caller import active_scope
from labwarden.errors import Refused
from labwarden.execute.outcome import describe_error
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import AgentNote, ReturnNote
from labwarden.values.canonical import digest_and_size
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode_loosely

if TYPE_CHECKING:
    from labwarden.runtime.replay.call import Scope

R = TypeVar("R")


async def delegate(scope: Scope, agent: Agent[..., R], args: tuple[object, ...], kwargs: Mapping[str, object]) -> R:
    session = scope.session
    bound = agent.signature.python.bind(*args, **kwargs)
    try:
        bound.arguments.update(agent.signature.convert_units(bound.arguments))
    except ValueError as error:
        raise Refused("arguments", f"{agent.name} refused: {error}. Correct the arguments.") from None
    given = session.redact(encode_loosely(dict(bound.arguments)))
    inputs_hash, size = digest_and_size(given)
    start: AgentNote = {"kind": "note", "type": "agent", "role": agent.role, "version": agent.version}
    start |= {"after": session.last_delivered, "args": given, "inputs_hash": inputs_hash}
    session.note({"path": scope.path, "agent": agent.name, **start}, size)
    end: ReturnNote = {"kind": "note", "path": scope.path, "agent": agent.name, "type": "return"}
    outer = active_scope.get()
    active_scope.set(scope)
    try:
        work = agent.function(*bound.args, **bound.kwargs)
        result: R = await _unless_edited(session.journal, scope.path, inputs_hash, work)
    except Exception as error:
        session.note({**end, "error": describe_error(error)})
        raise
    finally:
        active_scope.set(outer)
    session.note({**end, "result": encode_loosely(result)})
    return result


async def _unless_edited(journal: Journal, path: str, inputs_hash: str, work: Awaitable[R]) -> R:
    """An agent whose result a fork edits still runs, so what it did stays in the fork's record."""
    edits, kept = journal.start.get("results", {}), journal.start.get("kept", {})
    if path not in edits or (path in kept and kept[path] != inputs_hash):
        return await work
    with contextlib.suppress(Exception):
        await work
    edited: R = decode(journal.unpack(edits[path]), may_import=True)
    return edited
