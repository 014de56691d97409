"""Stands before the protocol's routes: nothing passes without a known caller and a JSON body of a sane size."""

from __future__ import annotations

import asyncio
import contextlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from a2a.utils.constants import A2A_JSON_MEDIA_TYPE
from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from labwarden.connect.a2a import EXTENSION
from labwarden.connect.a2a.parts import JSON, is_among
from labwarden.connect.a2a.server.callers import Caller, Callers
from labwarden.connect.a2a.server.denials import Denial, Forbidden, NotJson, TooLarge, Unavailable
from labwarden.connect.a2a.server.settings import Settings
from labwarden.connect.web import is_loopback

#: The key in a connection's state under which the server leaves the verified client certificate.
CERTIFICATE = "client_certificate"


@dataclass
class Visit:
    """One request. The SDK would answer a denial with status 200 or 500, so the guard answers in its place."""

    caller: Caller
    denial: Denial | None = None

    @contextlib.contextmanager
    def noting_denials(self) -> Iterator[None]:
        try:
            yield
        except Denial as denial:
            self.denial = denial
            raise


def _request_id(body: bytes) -> object:
    try:
        found = json.loads(body)["id"]
    except (ValueError, RecursionError, LookupError, TypeError):
        return None
    return found if type(found) is int or (isinstance(found, str) and found.isprintable()) else None


def _negotiate(asked: Headers, answer: MutableHeaders) -> None:
    if EXTENSION in asked.get("a2a-extensions", ""):
        answer["A2A-Extensions"] = EXTENSION
    # Clients from before 1.0.1 do not know the protocol's own media type.
    knows_it = A2A_JSON_MEDIA_TYPE in asked.get("accept", "") + asked.get("content-type", "")
    if answer.get("content-type") == A2A_JSON_MEDIA_TYPE and not knows_it:
        answer["content-type"] = JSON


class Guard:
    def __init__(self, app: ASGIApp, callers: Callers, settings: Settings, public: tuple[str, ...]) -> None:
        self._app = app
        self._callers = callers
        self._settings = settings
        self._public = public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in self._public:
            return await self._app(scope, receive, send)
        request, body, is_rpc = Request(scope, receive), b"", scope["path"] == "/"
        try:
            self._check_host(request)
            certificate = scope.get("state", {}).get(CERTIFICATE)
            visit = scope["auth"] = Visit(
                await self._callers.identify(request.headers.get("authorization"), certificate)
            )
            body = await self._read(request)
            self._callers.count_request(visit.caller)
            if not await self._pass_on(request, body, visit, send):
                raise visit.denial or AssertionError
        except Denial as denial:
            await denial.response(is_rpc, _request_id(body))(scope, receive, send)
        except ClientDisconnect:
            pass
        return None

    def _check_host(self, request: Request) -> None:
        """With no token to lack, a web page could reach us under a name of its own that points here."""
        if self._settings.authentication == "none":
            with contextlib.suppress(ValueError):
                if is_loopback(urlsplit(f"//{request.headers.get('host', '')}").hostname):
                    return
            raise Forbidden("This server answers only as localhost.")

    async def _read(self, request: Request) -> bytes:
        most, body = self._settings.max_request_bytes, bytearray()
        too_large = TooLarge(f"A request may have {most} bytes at most. Send less, or ask the lab's owner for more.")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        async for chunk in request.stream():
            body += chunk
            if len(body) > most:
                raise too_large
        media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if body and not is_among(media_type, [JSON, "application/*+json"]):
            raise NotJson(f"Send the body as {JSON}.")
        return bytes(body)

    async def _pass_on(self, request: Request, body: bytes, visit: Visit, send: Send) -> bool:
        """Whether the routes' own answer went out."""
        unread, answered = [body], False

        async def receive_again() -> Message:
            return {"type": "http.request", "body": unread.pop()} if unread else await request.receive()

        async def send_unless_denied(message: Message) -> None:
            nonlocal answered
            if message["type"] == "http.response.start":
                answered = visit.denial is None
                _negotiate(request.headers, MutableHeaders(scope=message))
            if answered:
                await send(message)

        try:
            await self._app(request.scope, receive_again, send_unless_denied)
        except asyncio.CancelledError:  # the server is stopping
            visit.denial = Unavailable("The server is restarting, and the task will go on. Ask again in a moment.")
        return answered or visit.denial is None
