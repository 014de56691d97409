"""An MCP server's tools as gated tools. A call's record holds the server's result as it was sent."""

from __future__ import annotations

import asyncio
import atexit
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Mapping, Sequence
from typing import Any, Unpack

from mcp import MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError

from labwarden.connect.mcp.upstream import Connection, Target
from labwarden.errors import BadInput, NotDone, NotInAgent, suggest
from labwarden.ledger.records import Fields
from labwarden.runtime import context
from labwarden.runtime.foreign import SchemaSignature, path_name
from labwarden.runtime.lasting_loop import lasting_loop, on_lasting_loop
from labwarden.runtime.scope import active_scope
from labwarden.runtime.tools import Tool, ToolOptions
from labwarden.values.canonical import digest
from labwarden.values.encoding import encode

#: Errors with which a server turns a request away before it acts. The last three are about the client and its headers.
_TURNED_AWAY = (types.INVALID_REQUEST, types.METHOD_NOT_FOUND, types.INVALID_PARAMS, -32020, -32021, -32022)


def version_of(described: types.Tool) -> str:
    """Covers the description too, so a change in what a model is told leaves a notice."""
    return digest(encode(described.model_dump(mode="json", exclude_none=True)))[7:19]


def text_of(result: Fields) -> str:
    return "\n".join(block["text"] for block in result.get("content", ()) if block.get("type") == "text")


def error_result(text: str) -> Fields:
    return {"content": [{"type": "text", "text": text}], "isError": True}


def _succeeded(result: Fields) -> bool:
    if "error" in result or result.get("isError"):
        raise ValueError(
            f"the server says: {result['error']['message'] if 'error' in result else text_of(result)}"[:2000]
        )
    return True


class McpTool(Tool[Any]):
    """It declares no effect, whatever its annotations hint, so it is irreversible until the contract says otherwise."""

    def __init__(
        self,
        described: types.Tool,
        send: Callable[[McpTool, Fields], Awaitable[Fields]],
        **options: Unpack[ToolOptions],
    ) -> None:
        async def call_server(**arguments: Any) -> Fields:
            return await send(self, arguments)

        self.described = described
        own: ToolOptions = {"name": path_name(described.name), "version": version_of(described), **options}
        if (check := options.get("check")) is not None:
            own["check"] = lambda result: _succeeded(result) and check(value_of(result))
        own.setdefault("check", _succeeded)
        super().__init__(
            call_server, SchemaSignature(own["name"], described.input_schema, described.output_schema), **own
        )
        self.__doc__ = described.description

    def __call__(self, /, *args: Any, **kwargs: Any) -> Coroutine[Any, Any, Any]:
        async def unwrap(call: Awaitable[Any]) -> Any:
            return value_of(await call)

        return unwrap(super().__call__(*args, **kwargs))

    async def send(self, connection: Connection, params: Fields, progress: Any, capabilities: Fields | None) -> Fields:
        """One request. Only a server that is lost or fails in mid-call leaves the outcome unknown."""
        try:
            await connection.client()
        except BadInput as error:
            raise NotDone(str(error)) from None
        listed = connection.tools.get(self.described.name)
        if listed is None or listed.input_schema != self.described.input_schema:
            raise NotDone(f"The server has changed or dropped {self.name} since it was checked, so it was not called.")
        try:
            return await connection.request(
                "tools/call", {**params, "name": self.described.name}, progress, capabilities
            )
        except MCPError as error:
            is_lost = isinstance(error, ConnectionClosedError | RequestTimeoutError)
            was_answered = not is_lost and error.code != types.PARSE_ERROR
            if was_answered and (error.code in _TURNED_AWAY or not context.current_context().call.changes_world):
                return {"error": error.error.model_dump(mode="json", exclude_none=True)}
            raise


def value_of(result: Any) -> Any:
    """What an agent gets: the structured result, or else the text, or else the blocks. A fork's edit may be any."""
    if not (isinstance(result, dict) and isinstance(result.get("content"), list)):
        return result
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    return text_of(result) if all(block.get("type") == "text" for block in result["content"]) else result["content"]


def report_progress(call: context.CallContext, done: float, total: float | None, message: str | None) -> None:
    call.progress(done / total if total else None, message or "")


class McpTools:
    """The tools of one server, by attribute or by name. The server stays up until `close`, or the process ends."""

    def __init__(
        self,
        server: str | Sequence[str],
        *,
        prefix: str = "",
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        options: Mapping[str, ToolOptions] | None = None,
    ) -> None:
        if active_scope.get() is not None:
            raise NotInAgent(
                "Call lw.mcp_tools at the top of the file, so that the contract can be checked against it."
            )
        self._tools: dict[str, McpTool] = {}
        self._connection = Connection(Target(server, headers, env))
        atexit.register(self.close)
        with contextlib.ExitStack() as on_error:
            on_error.callback(self.close)
            asyncio.run_coroutine_threadsafe(self._connection.client(), lasting_loop()).result()
            listed, options = self._connection.tools, options or {}
            for name in options.keys() - listed.keys():
                raise BadInput(f"The server {self._connection.target} has no tool {name!r}. {suggest(name, listed)}")
            for name, described in listed.items():
                own: ToolOptions = {"name": path_name(prefix + name), **options.get(name, {})}
                self._tools[name] = McpTool(described, self._send, **own)
            on_error.pop_all()

    async def _send(self, tool: McpTool, arguments: Fields) -> Fields:
        call, home = context.current_context(), asyncio.get_running_loop()

        async def progress(done: float, total: float | None, message: str | None) -> None:
            home.call_soon_threadsafe(report_progress, call, done, total, message)

        work = tool.send(self._connection, {"arguments": arguments}, progress, None)
        result = await on_lasting_loop(work)
        if result.get("resultType") == "input_required":
            raise NotDone("The server asks its client for input, which only the proxy can pass on.")
        return result

    def __getitem__(self, name: str) -> McpTool:
        if name not in self._tools:
            raise BadInput(f"The server {self._connection.target} has no tool {name!r}. {suggest(name, self._tools)}")
        return self._tools[name]

    def __getattr__(self, name: str) -> McpTool:
        if name.startswith("_") or name not in self._tools:
            raise AttributeError(f"The server has no tool {name!r}. {suggest(name, vars(self).get('_tools', ()))}")
        return self._tools[name]

    def __iter__(self) -> Iterator[McpTool]:
        return iter(self._tools.values())

    def __len__(self) -> int:
        return len(self._tools)

    def close(self) -> None:
        atexit.unregister(self.close)
        asyncio.run_coroutine_threadsafe(self._connection.close(), lasting_loop()).result()


mcp_tools = McpTools
