"""The proxy's side that faces the client. Calls and reads go to the gateway; the client has no way to decide one."""

from __future__ import annotations

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import MCPError, types
from mcp.server import Server
from mcp.server.lowlevel import NotificationOptions
from mcp.server.models import InitializationOptions
from mcp.shared.exceptions import ConnectionClosedError
from pydantic import BaseModel

from labwarden import __version__
from labwarden.connect.mcp.line import Line, Request, is_stateless
from labwarden.connect.mcp.relay import Relay
from labwarden.connect.mcp.results import as_ours, read_result, tool_result
from labwarden.connect.mcp.tools import READS, McpRead, McpTool, error_result, report_progress
from labwarden.connect.mcp.upstream import Connection, Target
from labwarden.define.foreign import path_name
from labwarden.errors import Error, Refused, suggest
from labwarden.ledger.kinds.run import ResultRecord
from labwarden.runs.gateway import Gateway, OutsideCall
from labwarden.runtime.calls import context
from labwarden.values.canonical import Json, Row
from labwarden.values.decoding import plain

Handler = Callable[..., Awaitable[Json]]
_MOST_ROUNDS = 20
_PASSED_ON = ("_meta", "inputResponses")
_FRESH = {"ttlMs": 0, "cacheScope": "private"}


class _Server(Server[object]):
    def create_initialization_options(
        self, notification_options: object = None, *args: Any, **kwargs: Any
    ) -> InitializationOptions:
        return super().create_initialization_options(NotificationOptions(True, True, True), *args, **kwargs)


class Proxy:
    gateway: Gateway
    open_gateway: Callable[[], Awaitable[Gateway]]

    def __init__(self, target: Target, hold: float) -> None:
        self.relay = Relay(target)
        self._hold = hold
        self._opening: asyncio.Future[Gateway] | None = None
        self._tools: dict[str, McpTool] = {}
        self._reads = {method: McpRead(method, self._send) for method in READS}
        #: By the state given to a stateless client, the calls whose server waits for that client's answers.
        self._asking: dict[str, tuple[OutsideCall, asyncio.Future[Row | None]]] = {}

    async def _open(self) -> None:
        """Not before the first call: clients start a server just to ask what it speaks, and then kill it."""
        if self._opening is None:
            self._opening = asyncio.ensure_future(self.open_gateway())
        self.gateway = await asyncio.shield(self._opening)

    def tools(self) -> dict[str, McpTool]:
        return {tool.name: tool for tool in (*map(self._tool, self.relay.first.tools.values()), *self._reads.values())}

    def _tool(self, described: types.Tool) -> McpTool:
        known = self._tools.get(described.name)
        if known is None or (known._described is not described and known._described != described):
            known = self._tools[described.name] = McpTool(described, self._send)
        known._described = described
        return known

    async def server(self) -> Server[object]:
        """It offers what the server behind it offers."""
        client, relay = await self.relay.first.client(), self.relay
        offered, about = client.server_capabilities, client.server_info
        server = _Server(
            about.name if about else "labwarden",
            version=about.version if about else __version__,
            instructions=client.instructions,
            get_tool_input_schema=lambda name: getattr(relay.first.tools.get(name), "input_schema", None),
        )
        server.middleware.clear()  # the ledger is the record, so no spans are made
        paged, completes = types.PaginatedRequestParams, offered.completions or offered.prompts or offered.resources
        handlers: list[tuple[object, str, type[BaseModel], Handler]] = [
            (True, "tools/list", paged, self._list_tools),
            (True, "tools/call", types.CallToolRequestParams, self._call_tool),
            (True, "subscriptions/listen", types.SubscriptionsListenRequestParams, relay.listen),
            (offered.prompts, "prompts/list", paged, relay.forward),
            (offered.prompts, "prompts/get", types.GetPromptRequestParams, self._read),
            (offered.resources, "resources/list", paged, relay.forward),
            (offered.resources, "resources/templates/list", paged, relay.forward),
            (offered.resources, "resources/read", types.ReadResourceRequestParams, self._read),
            (offered.resources, "resources/subscribe", types.SubscribeRequestParams, relay.subscribe),
            (offered.resources, "resources/unsubscribe", types.UnsubscribeRequestParams, relay.subscribe),
            (completes, "completion/complete", types.CompleteRequestParams, relay.forward),
            (True, "logging/setLevel", types.SetLevelRequestParams, relay.set_log_level),
        ]
        for capability, method, params, handler in handlers:
            if capability is not None:
                server.add_request_handler(method, params, _in_protocol_terms(handler))
        server.add_notification_handler("notifications/initialized", types.NotificationParams, relay.welcome)
        return server

    async def _refresh(self, connection: Connection) -> None:
        self.relay.stale.discard(connection)
        await connection.refresh_tools()

    async def _list_tools(self, request: Request, params: object) -> Row:
        connection = await self.relay.connection(Line(request))
        await self._refresh(connection)
        return {
            "tools": [t.model_dump(mode="json", by_alias=True, exclude_none=True) for t in connection.tools.values()]
        }

    async def _read(
        self, request: Request, params: types.GetPromptRequestParams | types.ReadResourceRequestParams
    ) -> Row:
        line, tool = Line(request), self._reads[request.method]
        asked = {
            name: value for name, value in line.params.items() if name in tool.signature.names and value is not None
        }
        return await self._see_to(line, tool, asked, params.request_state, read_result)

    async def _call_tool(self, request: Request, params: types.CallToolRequestParams) -> Row:
        line = Line(request)
        try:
            tool = await self._find(line, params.name)
            return await self._see_to(line, tool, params.arguments or {}, params.request_state, tool_result)
        except Refused as refused:
            return error_result(str(refused))

    async def _find(self, line: Line, name: str) -> McpTool:
        connection = await self.relay.connection(line)
        await connection.client()
        if connection in self.relay.stale or name not in connection.tools:
            await self._refresh(connection)
        if name not in connection.tools:
            raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {name}. {suggest(name, connection.tools)}")
        ours = path_name(name)
        if (ours != name and ours in connection.tools) or any(ours == read.name for read in READS.values()):
            raise Refused("name", f"{name} refused: a contract cannot tell it from the other {ours}.")
        return self._tool(connection.tools[name])

    async def _see_to(
        self, line: Line, tool: McpTool, arguments: Row, state: str | None, answer: Callable[[ResultRecord, Json], Row]
    ) -> Row:
        await self._open()
        try:
            call = self.gateway.call(tool, arguments, line) if state is None else self._go_on(line, tool, state)
            try:
                await self.gateway.wait(call, self._hold, line.asked)
            except asyncio.CancelledError:
                self.gateway.walk_away(call)
                raise
            if line.asked.done() and not call.finished.done():
                return self._ask_client(call, *line.asked.result())
            entry = self.gateway.collect(call)
            return answer(entry, plain(self.gateway.journal.unpack(entry.get("result"))))
        finally:
            line.is_open = False

    def _ask_client(self, call: OutsideCall, questions: Row, answers: asyncio.Future[Row | None]) -> Row:
        state = secrets.token_urlsafe(24)
        self._asking[state] = (call, answers)
        answers.add_done_callback(lambda _: self._asking.pop(state, None))
        return {"resultType": "input_required", "requestState": state} | (
            {"inputRequests": questions} if questions else {}
        )

    def _go_on(self, line: Line, tool: McpTool, state: str) -> OutsideCall:
        """The call goes on with the arguments that passed the gate, whatever this round repeats."""
        call, answers = self._asking.get(state, (None, None))
        if call is None or answers is None or answers.done() or call.name != tool.name:
            raise MCPError(types.INVALID_PARAMS, "The requestState is unknown or has expired. Ask afresh.")
        call.carried = line
        answers.set_result(line.params.get("inputResponses") or {})
        return call

    async def _send(self, tool: McpTool, arguments: Row) -> Row:
        """The body of each tool. The call's line changes when the client comes back, and is None after a restart."""
        running = context.current_context()
        call = running.call

        async def report(progress: float, total: float | None, message: str | None) -> None:
            report_progress(running, progress, total, message)
            if call.carried is not None:
                await call.carried.progress(progress, total, message)

        line: Line | None = call.carried
        # Any other parameter, such as `task`, would have the server do what the gate has not seen.
        params = {name: part for name, part in (line.params if line else {}).items() if name in _PASSED_ON}
        connection = await self.relay.connection(line)
        self.relay.under_way.append(current := lambda: call.carried)
        try:
            for _ in range(_MOST_ROUNDS):
                if "inputResponses" in params:
                    running.progress(note="The client answered the server.", partial=params["inputResponses"])
                result = await tool._request(connection, arguments, params, report, line.capabilities if line else None)
                if result.get("resultType") != "input_required":
                    return as_ours({name: part for name, part in result.items() if name != "resultType"})
                answers = call.carried and await call.carried.ask(result.get("inputRequests") or {})
                if answers is None:
                    break
                params = {name: part for name, part in params.items() if name == "_meta"} | {"inputResponses": answers}
                params |= {"requestState": state} if (state := result.get("requestState")) is not None else {}
        finally:
            self.relay.under_way.remove(current)
        return error_result(f"{tool.name} did not finish: the server asked for input, and the client gave none.")

    def hang_up(self) -> None:
        for _, answers in list(self._asking.values()):
            if not answers.done():
                answers.set_result(None)


def _in_protocol_terms(handler: Handler) -> Handler:
    async def handle(request: Request, params: object) -> object:
        try:
            result = await handler(request, params)
        except Refused as refused:
            raise MCPError(types.INVALID_REQUEST, str(refused)) from None
        except (Error, ConnectionClosedError) as error:
            raise MCPError(types.INTERNAL_ERROR, str(error)) from None
        if not isinstance(result, dict) or result.get("resultType") == "input_required":
            return result
        if not is_stateless(request):
            return {name: part for name, part in result.items() if name != "resultType"}
        is_cacheable = request.method.endswith("/list") or request.method == "resources/read"
        return {"resultType": "complete", **(_FRESH if is_cacheable else {}), **result}

    return handle
