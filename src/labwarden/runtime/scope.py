"""Where in a run an agent's code is, and a call that it has made."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from labwarden.errors import NotInAgent
from labwarden.ledger.journal import Actor
from labwarden.ledger.records import Fields
from labwarden.runtime.unawaited import Unawaited
from labwarden.values.canonical import Json, digest_and_size

if TYPE_CHECKING:
    from labwarden.runtime.session import Session
    from labwarden.runtime.turns import Turn

active_scope: ContextVar[Scope | None] = ContextVar("scope", default=None)


@dataclass(frozen=True)
class Edit:
    """A person changed the arguments of one of the agent's calls."""

    path: str
    tool: str
    changes: dict[str, Any]
    by: list[str]
    reason: str | None


class Scope:
    """One call of one agent."""

    __slots__ = ("_counts", "actor", "edits", "label", "parent", "path", "reason", "session", "turn")

    def __init__(self, session: Session, path: str, actor: Actor, parent: Scope | None = None) -> None:
        self.session = session
        self.path = path
        self.actor = actor
        self.parent = parent
        self.label: str | None = parent.label if parent else None
        #: The path of the agent's latest `lw.reason`.
        self.reason: str | None = None
        self.edits: list[Edit] = []
        #: Set once a model has replied to this agent.
        self.turn: Turn | None = None
        self._counts: dict[str, int] = {}

    def next_path(self, name: str) -> str:
        number = self._counts.get(name, 0)
        self._counts[name] = number + 1
        return f"{self.path}/{name}#{number}"

    def note(self, name: str, fields: Fields) -> str:
        path = self.next_path(name)
        self.session.note({"path": path, "type": name, "agent": self.actor.name, **fields})
        return path


def current_scope(what: str) -> Scope:
    scope = active_scope.get()
    if scope is None:
        raise NotInAgent(
            f"{what} works only in an agent, so that it is checked and recorded. "
            "Call it from a function marked @lw.agent, and start that with lab.run."
        )
    scope.session.loop.check_loaded()
    return scope


class Abandoned(Exception):
    """The agent no longer waits for the call, or the run is ending."""


class Call:
    """One effect. `perform` does it live and returns the fields of its result; replay never calls it."""

    def __init__(
        self,
        scope: Scope,
        kind: str,
        name: str,
        args: Json,
        perform: Callable[[Any], Awaitable[Fields | None]],
    ) -> None:
        self.scope = scope
        self.session = scope.session
        self.kind = kind
        self.name = name
        self.path = scope.next_path(name)
        self.perform = perform
        self.set_args(args)
        #: The digest of what the agent asked for. An edit changes `inputs_hash`, but never this.
        self.asked = self.inputs_hash
        #: More fields for its records.
        self.extra: Fields = {"after": self.session.last_delivered}
        if scope.reason:
            self.extra["why"] = scope.reason
        self.abandoned = False
        self.executing = False
        self.future: asyncio.Future[Fields] | None = None
        #: Stops whatever the call is waiting on now, if that may be stopped.
        self.interrupt: Callable[[], Any] | None = None

    def set_args(self, args: Json) -> None:
        self.args = self.session.redact(args)
        self.inputs_hash, self.size = digest_and_size(self.args)

    def header(self) -> Fields:
        """Who asks for what: the start of each of the call's records."""
        fields = {
            "path": self.path,
            "type": self.kind,
            "name": self.name,
            "agent": self.scope.actor.name,
            "args": self.session.recorder.pack(self.args, self.size),
            "inputs_hash": self.inputs_hash,
            **self.extra,
        }
        if self.asked != self.inputs_hash:
            fields["asked"] = self.asked
        return fields

    def matches(self, recorded: Fields) -> bool:
        return bool(self.asked == recorded.get("asked", recorded["inputs_hash"]))

    def deliver(self, entry: Fields) -> None:
        if self.future is not None and not self.future.done():
            self.future.set_result(entry)

    def wait(self) -> Coroutine[Any, Any, Any]:
        """In the agent: hand the call to the run, and return or raise what was recorded for it."""
        return Unawaited(self._outcome(), self.name)

    async def _outcome(self) -> Any:
        self.future = self.session.loop.create_future()
        if not self.session.loop.unloading:
            self.session.submit(self)
        try:
            entry = await self.future
        except asyncio.CancelledError:
            self.session.abandon(self)
            raise
        return self.session.outcome_of(self, entry)
