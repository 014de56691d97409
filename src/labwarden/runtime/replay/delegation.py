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
    about = {"path": scope.path, "agent": agent.name}
    start = {"type": "agent", "role": agent.role, "version": agent.version, "after": session.last_delivered}
    session.note({**about, **start, "args": given, "inputs_hash": inputs_hash}, size)
    outer = active_scope.get()
    active_scope.set(scope)
    try:
        result: R = await _unless_edited(session.journal, scope.path, agent.function(*bound.args, **bound.kwargs))
    except Exception as error:
        session.note({**about, "type": "return", "error": describe_error(error)})
        raise
    finally:
        active_scope.set(outer)
    session.note({**about, "type": "return", "result": encode_loosely(result)})
    return result


async def _unless_edited(journal: Journal, path: str, work: Awaitable[R]) -> R:
    """An agent whose result a fork edits still runs, so what it did stays in the fork's record."""
    edits, inputs_hash = journal.start.get("results", {}), journal.notes.get((path, "agent"), {}).get("inputs_hash")
    if path not in edits or journal.start.get("kept", {}).get(path, inputs_hash) != inputs_hash:
        return await work
    with contextlib.suppress(Exception):
        await work
    edited: R = decode(journal.unpack(edits[path]), may_import=True)
    return edited
