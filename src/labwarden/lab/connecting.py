"""`Lab` methods that publish agents, and supervise those of other frameworks."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, cast

from labwarden.errors import BadInput
from labwarden.lab.base import PathLike, read_contract
from labwarden.lab.runs import Running

if TYPE_CHECKING:
    from labwarden.define.tools import Tool, ToolOptions
    from labwarden.runs.gateway import Gateway
    from labwarden.runs.guard import Guard

F = TypeVar("F", bound=Callable[..., Any])


class Connecting(Running):
    def serve(
        self,
        target: PathLike,
        *,
        port: int = 8700,
        host: str = "127.0.0.1",
        settings: PathLike | None = None,
        campaign: str | None = None,
        ready: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        """Publish the agents of `FILE.py`, or `FILE.py:AGENT`, until interrupted. `ready` is told the address."""
        from labwarden.connect.a2a.server.app import Server

        Server(self, os.fspath(target), host, port, settings, campaign).serve(ready)

    def guard(
        self,
        function: F,
        *,
        agent: str = "assistant",
        campaign: str | None = None,
        wait: float | str | None = None,
        **options: Unpack[ToolOptions],
    ) -> F:
        """The same function, with each call gated and recorded. It takes the options of `@lw.tool`.

        A call blocks while a person decides, or raises `lw.Refused` with the code `pending` after `wait`.
        """
        from labwarden.define.definitions import known
        from labwarden.define.tools import Tool
        from labwarden.runs.guard import Guard
        from labwarden.values import units

        if not callable(function) or isinstance(function, Tool):
            raise BadInput(f"lab.guard takes a plain function, not {function!r}.")
        if "executor" in options:
            raise BadInput("A guarded function runs in its caller's process. For an executor, use @lw.tool.")
        try:
            seconds = None if wait is None else 0 if wait == 0 else units.seconds(wait)
        except ValueError as error:
            raise BadInput(f"The wait of lab.guard: {error}.") from None
        guards = self._guards
        if (agent, campaign) not in guards:
            script = os.path.abspath(sys.argv[0]) if sys.argv else ""

            def opener(find_tool: Callable[[str], Tool[Any] | None]) -> Any:
                tools = known(Tool) | guards[agent, campaign].tools
                return self._gateway(
                    agent, tools, find_tool, f"the program {os.path.basename(script)}", script, campaign
                )

            guards[agent, campaign] = Guard(opener)
        return cast(F, guards[agent, campaign].wrap(function, seconds, options))

    @functools.cached_property
    def _guards(self) -> dict[tuple[str, str | None], Guard]:
        """By agent and campaign."""
        return {}

    def _gateway(
        self,
        name: str,
        tools: Mapping[str, Tool[Any]],
        find_tool: Callable[[str], Tool[Any] | None],
        outside: str,
        identity: Any,
        campaign: str | None,
    ) -> contextlib.AbstractAsyncContextManager[Gateway]:
        """Checks at once that the contract fits `tools`. The run opens when the result is entered."""
        from labwarden.define.agents import Agent
        from labwarden.define.definitions import known
        from labwarden.runs.gateway import open_gateway, outside_agent
        from labwarden.runs.launch import check_campaign
        from labwarden.trust.fit import check_fit

        check_campaign(campaign)
        contract, agent = read_contract(self.contract), outside_agent(name)
        if contract is not None:
            check_fit(contract, tools, {known_name: found.role for known_name, found in known(Agent).items()})
        person = self._person("run", create=True)
        return open_gateway(
            self._chain(), person, contract, agent, find_tool, outside=outside, identity=identity, campaign=campaign
        )

    def close(self) -> None:
        for guard in self._guards.values():
            guard.close()
        super().close()
