"""The proxy's side that faces the server, and all that passes through ungated: lists, completions and news."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable

from mcp import types
from mcp.server.session import ServerSession
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler
from mcp.shared.subscriptions import (
    ResourceUpdated,
    ServerEvent,
    ToolsListChanged,
    event_from_wire,
    event_to_notification,
)
from pydantic import BaseModel

from labwarden.connect.mcp.line import Line, Request, is_stateless
from labwarden.connect.mcp.results import as_ours
from labwarden.connect.mcp.upstream import Connection, Target
from labwarden.errors import BadInput
from labwarden.values.canonical import Row


class Relay:
    def __init__(self, target: Target) -> None:
        self._target = target
        self.first = self._connect("auto")
        #: By whether the client is stateless.
        self._connections: dict[bool, Connection] = {}
        self._choosing = asyncio.Lock()
        #: Each gives the line of a request that the server is working on.
        self.under_way: list[Callable[[], Line | None]] = []
        #: Connections whose server has said that its tools changed.
        self.stale: set[Connection] = set()
        self._bus = InMemorySubscriptionBus()
        self._listen = ListenHandler(self._bus)
        #: Clients with a session, and the resources that each has subscribed to.
        self._sessions: dict[int, tuple[ServerSession, set[str]]] = {}
        self._watching: dict[tuple[Connection, str | None], asyncio.Task[None]] = {}

    def _connect(self, mode: str) -> Connection:
        # Roots are not offered: a server such as the filesystem's would let them replace its own list of folders.
        asks = {"sampling_callback": self._sample, "elicitation_callback": self._elicit}
        return Connection(self._target, mode, logging_callback=self._log, message_handler=self._hear, **asks)

    async def connection(self, line: Line | None) -> Connection:
        """A server that speaks both generations may offer each different things, so it is met in the client's."""
        if line is None:
            return self.first
        stateless = is_stateless(line.request)
        if stateless not in self._connections:
            async with self._choosing:
                if stateless not in self._connections:
                    self._connections[stateless] = self.first if stateless else await self._for_sessions()
        return self._connections[stateless]

    async def _for_sessions(self) -> Connection:
        is_command = self._target.url is None
        if not await self.first.is_stateless() or (is_command and (self._connections or self.first.busy)):
            return self.first
        if is_command:
            await self.first.close()  # never two of a server that may hold an instrument
        older = self._connect("legacy")
        try:
            await older.client()
        except BadInput:
            return self.first
        if is_command:
            self.first = older
        return older

    async def close(self) -> None:
        self._listen.close()
        for task in self._watching.values():
            task.cancel()
        for connection in {self.first, *self._connections.values()}:
            await connection.close()

    # From the client.

    async def forward(self, request: Request, params: object) -> Row:
        line = Line(request)
        connection = await self.connection(line)
        self.under_way.append(current := lambda: None if is_stateless(request) else line)
        try:
            return as_ours(await connection.request(request.method, line.params, line.progress, line.capabilities))
        finally:
            self.under_way.remove(current)

    async def welcome(self, request: Request, params: object) -> None:
        self._sessions[id(request.session.client_params)] = (request.session, set())
        await self._watch(await self.connection(Line(request)), None)

    async def subscribe(self, request: Request, params: types.SubscribeRequestParams) -> Row:
        _, uris = self._sessions.setdefault(id(request.session.client_params), (request.session, set()))
        if request.method == "resources/subscribe":
            await self._watch(await self.connection(Line(request)), params.uri)
            uris.add(params.uri)
        else:
            uris.discard(params.uri)
        return {}

    async def set_log_level(self, request: Request, params: object) -> Row:
        connection = await self.connection(Line(request))
        return {} if await connection.is_stateless() else await self.forward(request, params)

    async def listen(self, request: Request, params: types.SubscriptionsListenRequestParams) -> object:
        connection = await self.connection(Line(request))
        for uri in (None, *(params.notifications.resource_subscriptions or ())):
            await self._watch(connection, uri)
        return await self._listen(request, params)

    async def _watch(self, connection: Connection, uri: str | None) -> None:
        """Have the server tell of changes to a resource, or with None to its lists."""
        if not await connection.is_stateless():
            if uri is not None:
                await connection.request("resources/subscribe", {"uri": uri})
        elif (known := self._watching.get((connection, uri))) is None or known.done():
            listening: asyncio.Future[None] = asyncio.Future()
            task = self._watching[connection, uri] = asyncio.ensure_future(self._follow(connection, uri, listening))
            if uri is not None:  # the client may change it next, and expects to hear of that
                await asyncio.wait([task, listening], timeout=5, return_when=asyncio.FIRST_COMPLETED)

    async def _follow(self, connection: Connection, uri: str | None, listening: asyncio.Future[None]) -> None:
        lists = dict.fromkeys(("tools_list_changed", "prompts_list_changed", "resources_list_changed"), uri is None)
        with contextlib.suppress(Exception):  # a server need not offer news, and may end the stream
            async with (await connection.client()).listen(resource_subscriptions=[uri] if uri else [], **lists) as news:
                listening.set_result(None)
                async for event in news:
                    await self._spread(event)

    # From the server.

    async def _hear(self, message: BaseModel | Exception) -> None:
        if not isinstance(message, Exception):
            said = message.model_dump(mode="json", by_alias=True, exclude_none=True)
            is_followed = any("subscriptionId" in key for key in said.get("params", {}).get("_meta", ()))
            if not is_followed and (event := event_from_wire(said["method"], said.get("params"))) is not None:
                await self._spread(event)

    async def _spread(self, event: ServerEvent) -> None:
        if isinstance(event, ToolsListChanged):
            self.stale |= {self.first, *self._connections.values()}
        await self._bus.publish(event)
        for key, (session, uris) in list(self._sessions.items()):
            if not isinstance(event, ResourceUpdated) or event.uri in uris:
                try:
                    await session.send_notification(event_to_notification(event, {}))
                except Exception:  # the client has gone
                    self._sessions.pop(key, None)

    def _line(self) -> Line | None:
        """A server with a session does not say which request its question is for, so the newest is taken."""
        return next((line for find in reversed(self.under_way) if (line := find()) and line.is_open), None)

    async def _log(self, params: types.LoggingMessageNotificationParams) -> None:
        line = self._line()
        sessions = [line.request.session] if line else [session for session, _ in self._sessions.values()]
        for session in sessions if line is None or line.wants_logs else ():
            notification = types.LoggingMessageNotification(params=params)
            await session.send_notification(notification, line.request.request_id if line else None)

    async def _sample(self, context: object, params: BaseModel) -> object:
        return await self._pass_on("sampling/createMessage", params)

    async def _elicit(self, context: object, params: BaseModel) -> object:
        return await self._pass_on("elicitation/create", params)

    async def _pass_on(self, method: str, params: BaseModel) -> object:
        question = {"method": method, "params": params.model_dump(mode="json", by_alias=True, exclude_none=True)}
        answers = await line.ask({"question": question}) if (line := self._line()) else None
        if not answers or "question" not in answers:
            return types.ErrorData(code=types.INVALID_REQUEST, message=f"The client cannot answer {method} now.")
        return answers["question"]
