"""The connection to an MCP server, over stdio or HTTP, in either generation of the protocol."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shlex
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from pydantic import TypeAdapter

from labwarden.errors import BadInput
from labwarden.ledger.records import Fields

FIRST_STATELESS = "2026-07-28"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_RAW: TypeAdapter[Any] = TypeAdapter(dict[str, Any])
_START_PATIENCE = 120  # seconds: `npx` and `uvx` may have to install the server first
_MOST_PAGES = 1000
_capabilities: ContextVar[Fields | None] = ContextVar("capabilities", default=None)


class Target:
    """A command or a URL. A command inherits the environment, but for the lab's own variables."""

    def __init__(
        self,
        server: str | Sequence[str],
        headers: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        try:
            self.words = shlex.split(server) if isinstance(server, str) else [os.fspath(word) for word in server]
        except (ValueError, TypeError) as error:
            raise BadInput(f"{server!r} is not a command or a URL: {error}.") from None
        if not self.words:
            raise BadInput("Name the MCP server after --, as a command or a URL: labwarden mcp proxy -- COMMAND")
        self.url = self.words[0] if self.words[0].startswith(("http://", "https://")) else None
        if self.url and len(self.words) > 1:
            raise BadInput("A server's URL takes no arguments. Put labwarden's own options before --.")
        if headers and not self.url:
            raise BadInput("Headers are for a server with a URL. Give a command its settings in the environment.")
        self._headers, self._env = dict(headers or {}), dict(env or {})

    def __str__(self) -> str:
        """Arguments, queries and user names may hold keys, so they are left out."""
        parts = urlsplit(self.url or "")
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}" if self.url else os.path.basename(self.words[0])

    @contextlib.asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        if self.url is None:
            env = {name: value for name, value in os.environ.items() if not name.startswith("LABWARDEN_")}
            parameters = StdioServerParameters(command=self.words[0], args=self.words[1:], env=env | self._env)
            async with stdio_client(parameters, sys.__stderr__ or sys.stderr) as streams:  # a notebook's has no file
                yield streams
        else:
            async with (
                httpx2.AsyncClient(headers=self._headers, timeout=httpx2.Timeout(30, read=None)) as http,
                streamable_http_client(self.url, http_client=http) as streams,
            ):
                yield streams


async def _speak_for_client(request: Any, call_next: Any) -> Any:
    """A stateless server is told with each request what the client behind the proxy can do."""
    if (stated := _capabilities.get()) is None:
        return await call_next(request)
    # The protocol reads a result with no type as complete, and the SDK rejects it.
    return {"resultType": "complete", **await call_next(request.with_meta({CAPABILITIES: stated}))}


class Connection:
    """`callbacks` are the SDK client's. The SDK needs one task to open and close it, so it has its own."""

    def __init__(self, target: Target, mode: str = "auto", **callbacks: Any) -> None:
        self.target, self._mode, self._callbacks = target, mode, callbacks
        self.tools: dict[str, types.Tool] = {}
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        self._opening = asyncio.Lock()
        #: How many requests are under way.
        self.busy = 0

    async def client(self) -> Client:
        """Starts the server again if it has died. Raises `BadInput` if it cannot be reached."""
        if self._client is None:
            async with self._opening:
                if self._client is None:
                    await self.close()
                    self._closing, opened = asyncio.Event(), asyncio.get_running_loop().create_future()
                    self._holder = asyncio.ensure_future(self._hold(opened))
                    await asyncio.shield(opened)
        assert self._client is not None
        return self._client

    async def _hold(self, opened: asyncio.Future[None]) -> None:
        options = {"mode": self._mode, "cache": None, "validate_tool_results": False, **self._callbacks}
        try:
            async with (
                asyncio.timeout(_START_PATIENCE) as patience,
                Client(self.target.transport(), middleware=[_speak_for_client], **options) as client,
            ):
                await self._list_tools(client)
                patience.reschedule(None)
                self._client = client
                opened.set_result(None)
                await self._closing.wait()
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if not opened.done():
                how = "Check the address." if self.target.url else "Check that the command runs by itself."
                said = str(error).rstrip(".") or type(error).__name__
                opened.set_exception(BadInput(f"The MCP server {self.target} did not answer: {said}. {how}"))
        finally:
            self._client = None

    async def _list_tools(self, client: Client) -> None:
        tools: dict[str, types.Tool] = {}
        cursor = None
        for _ in range(_MOST_PAGES if client.server_capabilities.tools is not None else 0):
            page = await client.list_tools(cursor=cursor)
            tools |= {tool.name: tool for tool in page.tools}
            if (cursor := page.next_cursor) is None:
                break
        self.tools = tools

    async def refresh_tools(self) -> None:
        with self._in_use():
            await self._list_tools(await self.client())

    @contextlib.contextmanager
    def _in_use(self) -> Any:
        self.busy += 1
        try:
            yield
        except (ConnectionClosedError, SessionNotFoundError):
            self._client = None
            raise
        finally:
            self.busy -= 1

    async def is_stateless(self) -> bool:
        return (await self.client()).protocol_version >= FIRST_STATELESS

    async def request(
        self, method: str, params: Fields, progress: Any = None, capabilities: Fields | None = None
    ) -> Fields:
        session = (await self.client()).session
        token = _capabilities.set(capabilities if await self.is_stateless() else None)
        try:
            with self._in_use():
                request = types.Request[Any, str](method=method, params=params)
                return dict(await session.send_request(request, _RAW, progress_callback=progress))
        finally:
            _capabilities.reset(token)

    async def close(self) -> None:
        holder, self._holder = self._holder, None
        if holder is not None:
            self._closing.set()
            if self._client is None:
                holder.cancel()
            await asyncio.wait([holder])
