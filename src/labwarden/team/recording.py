"""The team's own effects. What an agent reads from the lab, or works out at length, is recorded for replay."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from labwarden.errors import BadInput, Refused
from labwarden.execute.outcome import describe_error
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import Author
from labwarden.ledger.kinds.run import OutcomeFields, ValueType
from labwarden.ledger.reading import listed_runs
from labwarden.runtime.replay.call import Call, current_scope
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import digest
from labwarden.values.encoding import encode

T = TypeVar("T")


def fingerprint(value: object) -> str:
    return digest(encode(value))


async def _effect(kind: str, name: str, args: Mapping[str, object], work: Callable[[Call], Any]) -> Any:
    async def perform(call: Call) -> OutcomeFields:
        try:
            return call.session.success(encode(await work(call)))
        except BadInput as error:
            raise Refused("arguments", str(error)) from None
        except (ValueError, TypeError, ArithmeticError, LookupError) as error:
            return {"status": "failed", "error": describe_error(error)}

    return await Call(current_scope(f"team.{name}"), kind, name, encode(dict(args)), perform).wait()


async def look_up(name: str, args: Mapping[str, object], read: Callable[[Call], T]) -> T:
    """Read the lab or the run as it is now."""

    async def work(call: Call) -> T:
        call.session.chain.refresh()
        return read(call)

    found: T = await _effect("lookup", name, args, work)
    return found


async def compute(name: str, function: Callable[..., T], *args: object) -> T:
    """A pure calculation, whose last digits could differ on the machine that resumes the run."""
    result: T = await _effect(
        "analysis", name, {"inputs": fingerprint(args)}, lambda call: asyncio.to_thread(function, *args)
    )
    return result


async def post(name: str, args: Mapping[str, object], write: Callable[[LabChain, Author], T]) -> T | None:
    """Write to the lab chain, signed as this agent. A rehearsal writes nothing, and gives None."""

    async def work(call: Call) -> T | None:
        session = call.session
        if session.journal.start.get("mode") == "rehearse":
            return None
        while await session.steering.while_halted(call):
            pass
        author: Author = {
            "by": f"agent:{call.scope.actor.name}",
            "via": "agent",
            "call": f"{session.journal.run}/{call.path}",
        }
        return write(session.chain, author)

    written: T | None = await _effect("post", name, args, work)
    return written


def other_journals(chain: LabChain, without: str | None) -> Iterator[Journal]:
    """Newest first."""
    return (Journal.load(chain.store, run.id) for run in reversed(listed_runs(chain.store)) if run.id != without)


def note(kind: ValueType, value: object) -> None:
    """Put a value in the run's record for people and fronts to read."""
    current_scope(f"team.{kind}").note({"kind": "note", "type": kind, "result": encode(value)})
