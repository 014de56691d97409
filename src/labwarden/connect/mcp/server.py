"""Runs the proxy on stdio, or on a loopback port."""

from __future__ import annotations

import asyncio
import contextlib
import math
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Awaitable

from mcp.server import Server
from starlette.types import Receive, Scope, Send

from labwarden.connect.mcp.proxy import Proxy
from labwarden.connect.mcp.stdio import serve_stdio
from labwarden.connect.mcp.upstream import Target
from labwarden.connect.web import listen
from labwarden.errors import BadInput, Error
from labwarden.runs.access import Access
from labwarden.runs.guard import outside_run
from labwarden.runs.sync import block_on


def serve(
    access: Access, target: Target, *, agent: str, campaign: str | None, hold: float, port: int | None, auth: bool
) -> None:
    if not 0 <= hold < math.inf:
        raise BadInput(f"--hold is a number of seconds, zero or more, not {hold}.")
    if port is not None and auth and access.token is None:
        raise BadInput(
            "Anyone on this machine can reach a port. Set LABWARDEN_TOKEN to a token with the scope `run`, which the "
            "client then sends as a bearer token, or pass --no-auth."
        )

    async def run(listener: socket.socket | None) -> None:
        proxy, token = Proxy(target, hold), access.token if auth else None
        async with contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(proxy.relay.close)
            front, tools = await proxy.server(), proxy.tools()
            identity = [target.words, str(access.contract)]
            gateway = outside_run(access, agent, tools, tools.get, f"the MCP proxy for {target}", identity, campaign)
            opened = await stack.enter_async_context(contextlib.AsyncExitStack())
            proxy.open_gateway = lambda: opened.enter_async_context(gateway)
            stack.callback(proxy.hang_up)
            where = f" at http://127.0.0.1:{listener.getsockname()[1]}/mcp" if listener else ""
            print(f"labwarden guards {len(proxy.relay.first.tools)} tools of {target}{where}", file=sys.stderr)
            await _until_signalled(_over_http(front, listener, token, access) if listener else serve_stdio(front))

    with listen(port) if port is not None else contextlib.nullcontext() as listener:
        block_on(run(listener))


async def _until_signalled(work: Awaitable[None]) -> None:
    """Clients end their servers with SIGTERM, and a started action must still be recorded."""
    serving = asyncio.ensure_future(work)
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, serving.cancel)
    await asyncio.wait([serving])
    if not serving.cancelled():
        serving.result()


async def _over_http(server: Server[object], listener: socket.socket, token: str | None, access: Access) -> None:
    import uvicorn
    from starlette.responses import PlainTextResponse

    app = server.streamable_http_app()

    def is_allowed(scope: Scope) -> bool:
        given = dict(scope["headers"]).get(b"authorization", b"")
        with contextlib.suppress(Error):  # it may have been revoked since the proxy started
            return secrets.compare_digest(given, f"Bearer {token}".encode()) and bool(access.person("run"))
        return False

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = PlainTextResponse("Send the proxy's token as a bearer token.", 401, {"WWW-Authenticate": "Bearer"})
        await (app if token is None or is_allowed(scope) else refusal)(scope, receive, send)

    config = uvicorn.Config(guarded, lifespan="off", log_level="critical", ws="none", interface="asgi3")
    http = uvicorn.Server(config)
    http.capture_signals = contextlib.nullcontext  # type: ignore[assignment,method-assign]
    async with server.session_manager.run():
        await http.serve([listener])
