"""One request of the proxy's client, as the way back to it for the server's progress and questions."""

from __future__ import annotations

import asyncio
import contextlib
from typing import Any

from mcp import MCPError, types
from mcp.server import ServerRequestContext
from mcp.shared.message import ServerMessageMetadata
from pydantic import RootModel

from labwarden.connect.mcp.upstream import CAPABILITIES, FIRST_STATELESS
from labwarden.values.canonical import Json, Row

_ANSWER_PATIENCE = 600  # seconds for a stateless client to come back with its answers
_OURS = "io.modelcontextprotocol/"
_LOG_LEVEL = f"{_OURS}logLevel"
_NEEDS = {"elicitation/create": "elicitation", "sampling/createMessage": "sampling", "roots/list": "roots"}
_Answer = RootModel[Row]
Request = ServerRequestContext[object]


def is_stateless(request: Request) -> bool:
    return request.protocol_version >= FIRST_STATELESS


class Line:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.is_open = True
        #: For a stateless client: the server's questions, and where their answers go.
        self.asked: asyncio.Future[tuple[Row, asyncio.Future[Row | None]]] = asyncio.Future()

    @property
    def params(self) -> Row:
        """The request's own, without what belongs to this hop alone."""
        params = dict(self.request.params or {})
        meta = params.pop("_meta", None) or {}
        kept = {k: v for k, v in meta.items() if k == _LOG_LEVEL or not (k.startswith(_OURS) or k == "progressToken")}
        return params | ({"_meta": kept} if kept else {})

    @property
    def wants_logs(self) -> bool:
        return not is_stateless(self.request) or _LOG_LEVEL in self.params.get("_meta", ())

    @property
    def capabilities(self) -> Row:
        """Extensions are left out: their results would pass the ledger by."""
        stated = ((self.request.params or {}).get("_meta") or {}).get(CAPABILITIES)
        if stated is None and (known := self.request.session.client_capabilities) is not None:
            stated = known.model_dump(mode="json", by_alias=True, exclude_none=True)
        return {name: value for name, value in (stated or {}).items() if name in _NEEDS.values()}

    async def progress(self, progress: float, total: float | None, message: str | None) -> None:
        if self.is_open:
            await self.request.session.report_progress(progress, total, message)

    async def ask(self, questions: Row) -> Row | None:
        """By key, the client's answer to each request. None if it has gone, or cannot answer."""
        needs = {_NEEDS.get(question.get("method")) for question in questions.values()}
        if not self.is_open or self.asked.done():
            return None
        if is_stateless(self.request):
            answers: asyncio.Future[Row | None] = asyncio.Future()
            self.asked.set_result((questions, answers))
            with contextlib.suppress(TimeoutError):
                return await asyncio.wait_for(answers, _ANSWER_PATIENCE)
        elif needs <= self.capabilities.keys():
            with contextlib.suppress(MCPError):
                return {key: await self._send(question) for key, question in questions.items()}
        return None

    async def _send(self, question: Row) -> Row:
        request: Any = types.Request[Json, str](method=question["method"], params=question.get("params"))
        related = ServerMessageMetadata(related_request_id=self.request.request_id)
        answer = await self.request.session.send_request(request, _Answer, metadata=related)
        return answer.root
