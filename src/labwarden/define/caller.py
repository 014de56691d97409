"""The agent whose code is running, to which a tool or an agent hands itself when it is called."""

from __future__ import annotations

from collections.abc import Coroutine, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol, TypeVar

from labwarden.errors import NotInAgent

if TYPE_CHECKING:
    from labwarden.define.agents import Agent
    from labwarden.define.tools import Tool

R = TypeVar("R")


class Caller(Protocol):
    def call_tool(
        self, tool: Tool[R], args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> Coroutine[object, None, R]: ...

    def call_agent(
        self, agent: Agent[..., R], args: tuple[object, ...], kwargs: Mapping[str, object]
    ) -> Coroutine[object, None, R]: ...


active_scope: ContextVar[Caller | None] = ContextVar("scope", default=None)


def current_caller(what: str) -> Caller:
    if (caller := active_scope.get()) is None:
        raise NotInAgent(
            f"{what} works only in an agent, so that it is checked and recorded. "
            "Call it from a function marked @lw.agent, and start that with lab.run."
        )
    return caller
