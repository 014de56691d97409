"""Agents: plain async functions that act only through effects."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Generic, ParamSpec, TypeVar, overload

from labwarden.define.definitions import Definition, caller_locals
from labwarden.define.signature import Signature
from labwarden.define.unawaited import Unawaited
from labwarden.errors import BadInput, Refused
from labwarden.execute.outcome import describe_error
from labwarden.ledger.journal import Actor
from labwarden.runtime.replay.call import Scope, active_scope, current_scope
from labwarden.values.canonical import digest_and_size
from labwarden.values.encoding import encode_loosely

P = ParamSpec("P")
R = TypeVar("R")
Body = Callable[P, Coroutine[Any, Any, R]]


class Agent(Definition, Generic[P, R]):
    def __init__(
        self,
        function: Body[P, R],
        role: str | None = None,
        name: str | None = None,
        version: str | None = None,
        signature: Signature | None = None,
    ) -> None:
        if not inspect.iscoroutinefunction(function):
            raise BadInput(f"The agent {getattr(function, '__name__', function)} must be an `async def` function.")
        super().__init__(function, name, version, signature or Signature(function))
        self.role = role.lower() if role else None
        self.register(Agent)

    def actor(self, caller: Actor | None = None) -> Actor:
        return Actor(self.name, self.role, caller, self.version)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, R]:
        caller = current_scope(f"The agent {self.name}")
        scope = Scope(caller.session, caller.next_path(self.name), self.actor(caller.actor), caller)
        return Unawaited(self._delegate(scope, args, kwargs), self.name)

    async def _delegate(self, scope: Scope, args: tuple[Any, ...], kwargs: dict[str, Any]) -> R:
        session = scope.session
        bound = self.signature.python.bind(*args, **kwargs)
        try:
            bound.arguments.update(self.signature.convert_units(bound.arguments))
        except ValueError as error:
            raise Refused("arguments", f"{self.name} refused: {error}. Correct the arguments.") from None
        given = session.redact(encode_loosely(dict(bound.arguments)))
        inputs_hash, size = digest_and_size(given)
        about = {"path": scope.path, "agent": self.name}
        start = {"type": "agent", "role": self.role, "version": self.version, "after": session.last_delivered}
        session.note({**about, **start, "args": given, "inputs_hash": inputs_hash}, size)
        outer = active_scope.get()
        active_scope.set(scope)
        try:
            work = self.function(*bound.args, **bound.kwargs)
            result: R = await (work if session.fork is None else session.fork.delegate(scope.path, work))
        except Exception as error:
            session.note({**about, "type": "return", "error": describe_error(error)})
            raise
        finally:
            active_scope.set(outer)
        session.note({**about, "type": "return", "result": encode_loosely(result)})
        return result


@overload
def agent(function: Body[P, R], /) -> Agent[P, R]: ...
@overload
def agent(
    *, role: str | None = None, name: str | None = None, version: str | None = None
) -> Callable[[Body[P, R]], Agent[P, R]]: ...
def agent(
    function: Any = None, /, *, role: str | None = None, name: str | None = None, version: str | None = None
) -> Any:
    """Make an async function an agent. Resuming runs it again, so all that it learns must come from effects."""
    local_names = caller_locals()

    def decorate(body: Body[P, R]) -> Agent[P, R]:
        if not callable(body):
            raise BadInput(f"@lw.agent takes its options by name, as in @lw.agent(role={body!r}).")
        return Agent(body, role, name, version, Signature(body, local_names))

    return decorate if function is None else decorate(function)
