"""`lw.mcp_tools`: a server's tools for our own agents."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from labwarden.connect.mcp.tools import McpTool, report_progress
from labwarden.connect.mcp.upstream import Connection, Target
from labwarden.define.caller import active_scope
from labwarden.define.foreign import path_name
from labwarden.define.tools import Tool, ToolOptions
from labwarden.errors import BadInput, NotDone, NotInAgent, suggest
from labwarden.execute.lasting_loop import lasting_loop, on_lasting_loop
from labwarden.runtime.calls import context
from labwarden.values.canonical import Row


class McpTools:
    """The tools of one server, by attribute or by name. It has no other public name, so that none hides a tool."""

    def __init__(self, target: Target, prefix: str, options: Mapping[str, ToolOptions]) -> None:
        self._tools: dict[str, McpTool] = {}
        self._connection = Connection(target)
        atexit.register(self._close)
        with contextlib.ExitStack() as on_error:
            on_error.callback(self._close)
            asyncio.run_coroutine_threadsafe(self._connection.client(), lasting_loop()).result()
            listed = self._connection.tools
            for name in options.keys() - listed.keys():
                raise BadInput(f"The server {self._connection.target} has no tool {name!r}. {suggest(name, listed)}")
            for name, described in listed.items():
                own: ToolOptions = {"name": path_name(prefix + name), **options.get(name, {})}
                self._tools[name] = McpTool(described, self._send, **own)
            on_error.pop_all()

    async def _send(self, tool: McpTool, arguments: Row) -> Row:
        call, home = context.current_context(), asyncio.get_running_loop()

        async def report(progress: float, total: float | None, message: str | None) -> None:
            home.call_soon_threadsafe(report_progress, call, progress, total, message)

        work = tool._request(self._connection, arguments, {}, report, None)
        result = await on_lasting_loop(work)
        if result.get("resultType") == "input_required":
            raise NotDone("The server asks its client for input, which only the proxy can pass on.")
        return result

    def __getitem__(self, name: str) -> Tool[Any]:
        if name not in self._tools:
            raise BadInput(f"The server {self._connection.target} has no tool {name!r}. {suggest(name, self._tools)}")
        return self._tools[name]

    def __getattr__(self, name: str) -> Tool[Any]:
        if name.startswith("_") or name not in self._tools:
            raise AttributeError(f"The server has no tool {name!r}. {suggest(name, vars(self).get('_tools', ()))}")
        return self._tools[name]

    def __iter__(self) -> Iterator[Tool[Any]]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._close()

    def _close(self) -> None:
        atexit.unregister(self._close)
        asyncio.run_coroutine_threadsafe(self._connection.close(), lasting_loop()).result()


def mcp_tools(
    server: str | Sequence[str],
    *,
    prefix: str = "",
    headers: Mapping[str, str] | None = None,
    env: Mapping[str, str] | None = None,
    options: Mapping[str, ToolOptions] | None = None,
) -> McpTools:
    """The tools of `server`, a command or a URL. It stays up until a `with` block around this, or the process, ends."""
    if active_scope.get() is not None:
        raise NotInAgent("Call lw.mcp_tools at the top of the file, so that the contract can be checked against it.")
    return McpTools(Target(server, headers, env), prefix, options or {})
