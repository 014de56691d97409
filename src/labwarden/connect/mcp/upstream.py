"""The connection to an MCP server, over stdio or HTTP, in either generation of the protocol."""

from __future__ import annotations

import asyncio
import contextlib
import os
import shlex
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Self
from urllib.parse import urlsplit

import httpx2
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.shared.message import SessionMessage
from pydantic import TypeAdapter

from labwarden.connect.web import may_use_proxy
from labwarden.errors import BadInput
from labwarden.values.canonical import Json, Row

FIRST_STATELESS = "2026-07-28"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
_RAW: TypeAdapter[Any] = TypeAdapter(Row)
_Request = types.Request[Json, str]
_START_PATIENCE = 120  # seconds: `npx` and `uvx` may have to install the server first
_MOST_PAGES = 1000
_TIMEOUT = httpx2.Timeout(30, read=None)  # a tool may take hours
_capabilities: ContextVar[Row | None] = ContextVar("capabilities", default=None)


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
                httpx2.AsyncClient(headers=self._headers, timeout=_TIMEOUT, trust_env=may_use_proxy(self.url)) as http,
                # By default one failed request, or a result over 1 MiB, would lose calls that are under way.
                streamable_http_client(
                    self.url, http_client=http, max_sse_event_size=None, keep_open_on_network_error=True
                ) as streams,
            ):
                yield streams


class _Tap:
    """Either of a transport's streams, with each message shown to `see`. The SDK's middleware costs far more a call."""

    def __init__(self, stream: Any, see: Callable[[object], None]) -> None:
        self._stream, self._see = stream, see

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    async def send(self, item: SessionMessage) -> None:
        self._see(item.message)
        await self._stream.send(item)

    def _seen(self, item: object) -> object:
        self._see(getattr(item, "message", None))  # it may be an exception
        return item

    async def receive(self) -> object:
        return self._seen(await self._stream.receive())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> object:
        return self._seen(await anext(self._stream))

    async def __aenter__(self) -> Self:
        await self._stream.__aenter__()
        return self

    async def __aexit__(self, *error: object) -> object:
        return await self._stream.__aexit__(*error)


def _speak_for_client(message: object) -> None:
    """A stateless server is told with each request what the client behind the proxy can do."""
    if (stated := _capabilities.get()) is not None and isinstance(message, types.JSONRPCRequest) and message.params:
        message.params["_meta"][CAPABILITIES] = stated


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

    @contextlib.asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        async with self.target.transport() as (incoming, outgoing):
            yield _Tap(incoming, self._default_type), _Tap(outgoing, _speak_for_client)

    def _default_type(self, message: object) -> None:
        """The protocol reads a result with no type as complete, and the SDK rejects it."""
        is_stateless = self._client is not None and self._client.protocol_version >= FIRST_STATELESS
        if is_stateless and isinstance(message, types.JSONRPCResponse):
            message.result.setdefault("resultType", "complete")

    async def _hold(self, opened: asyncio.Future[None]) -> None:
        options = {"mode": self._mode, "cache": None, "validate_tool_results": False, **self._callbacks}
        try:
            async with (
                asyncio.timeout(_START_PATIENCE) as patience,
                Client(self._transport(), **options) as client,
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
                how = "Check the address and headers." if self.target.url else "Check that the command runs by itself."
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
        """A server that has died or dropped our session since the last request is met anew."""
        for is_last_try in (False, True):
            client = await self.client()
            try:
                with self._using(client):
                    await self._list_tools(client)
                return
            except (ConnectionClosedError, SessionNotFoundError):
                if is_last_try:
                    raise

    @contextlib.contextmanager
    def _using(self, client: Client) -> Iterator[None]:
        self.busy += 1
        try:
            yield
        except (ConnectionClosedError, SessionNotFoundError) as error:
            is_over = self.target.url is None or isinstance(error, SessionNotFoundError)
            if is_over and self._client is client:
                self._client = None
            raise
        finally:
            self.busy -= 1

    async def is_stateless(self) -> bool:
        return (await self.client()).protocol_version >= FIRST_STATELESS

    async def request(
        self, method: str, params: Row, progress: ProgressFnT | None = None, capabilities: Row | None = None
    ) -> Row:
        """A server may end a session at any time. It then does nothing with the request, which goes in a new one."""
        try:
            return await self._request(method, params, progress, capabilities)
        except SessionNotFoundError:
            return await self._request(method, params, progress, capabilities)

    async def _request(self, method: str, params: Row, progress: ProgressFnT | None, capabilities: Row | None) -> Row:
        client = await self.client()
        token = _capabilities.set(capabilities if client.protocol_version >= FIRST_STATELESS else None)
        try:
            with self._using(client):
                request = _Request(method=method, params=params)
                return dict(await client.session.send_request(request, _RAW, progress_callback=progress))
        finally:
            _capabilities.reset(token)

    async def close(self) -> None:
        holder, self._holder = self._holder, None
        if holder is not None:
            self._closing.set()
            if self._client is None:
                holder.cancel()
            await asyncio.wait([holder])
