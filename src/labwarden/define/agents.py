"""Agents: plain async functions that act only through effects."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Coroutine
from typing import Generic, ParamSpec, TypeVar, overload

from labwarden.define.caller import current_caller
from labwarden.define.definitions import Definition, caller_locals
from labwarden.define.signature import Signature
from labwarden.errors import BadInput
from labwarden.ledger.journal import Actor

P = ParamSpec("P")
R = TypeVar("R", covariant=True)
Body = Callable[P, Coroutine[object, None, R]]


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

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[object, None, R]:
        return current_caller(f"The agent {self.name}").call_agent(self, args, kwargs)


class OwnAgent(Agent[..., object]):
    """One of labwarden's own, which calls no tool, or calls them only as the agents whose calls it takes up."""

    def register(self, kind: type) -> None:
        """No contract needs to name it."""


@overload
def agent(function: Body[P, R], /) -> Agent[P, R]: ...
@overload
def agent(
    *, role: str | None = None, name: str | None = None, version: str | None = None
) -> Callable[[Body[P, R]], Agent[P, R]]: ...
def agent(
    function: Body[P, R] | None = None,
    /,
    *,
    role: str | None = None,
    name: str | None = None,
    version: str | None = None,
) -> Agent[P, R] | Callable[[Body[P, R]], Agent[P, R]]:
    """Make an async function an agent. Resuming runs it again, so all that it learns must come from effects."""
    local_names = caller_locals()

    def decorate(body: Body[P, R]) -> Agent[P, R]:
        if not callable(body):
            raise BadInput(f"@lw.agent takes its options by name, as in @lw.agent(role={body!r}).")
        return Agent(body, role, name, version, Signature(body, local_names))

    return decorate if function is None else decorate(function)
