"""An MCP server's tools as gated tools. A call's record holds the server's result as it was sent."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Unpack

import httpx2
from mcp import MCPError, types
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError

from labwarden.connect.mcp.upstream import Connection
from labwarden.define.foreign import SchemaSignature, path_name
from labwarden.define.tools import Tool, ToolOptions
from labwarden.errors import BadInput, NotDone
from labwarden.runtime.calls import context
from labwarden.values.canonical import Json, Row, digest
from labwarden.values.encoding import encode

#: Errors with which a server turns a request away before it acts. INVALID_REQUEST is not one: the SDK also makes
#: that up for a reply that it cannot read.
_TURNED_AWAY = (
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)
_TEXT = {"type": "string"}
#: By method, the tools that stand for a client's other reads in the contract and the ledger.
READS = {
    "resources/read": types.Tool(
        name="resources.read",
        description="Read any of the server's resources.",
        input_schema={"type": "object", "properties": {"uri": _TEXT}, "required": ["uri"]},
    ),
    "prompts/get": types.Tool(
        name="prompts.get",
        description="Get any of the server's prompts.",
        input_schema={
            "type": "object",
            "properties": {"name": _TEXT, "arguments": {"type": "object", "additionalProperties": _TEXT}},
            "required": ["name"],
        },
    ),
}


def version_of(described: types.Tool) -> str:
    """Covers the description too, so a change in what a model is told leaves a notice."""
    return digest(encode(described.model_dump(mode="json", exclude_none=True)))[7:19]


def text_of(result: Row) -> str:
    return "\n".join(block["text"] for block in result.get("content", ()) if block.get("type") == "text")


def error_result(text: str) -> Row:
    return {"content": [{"type": "text", "text": text}], "isError": True}


def is_protocol_error(result: object) -> bool:
    return isinstance(result, dict) and result.keys() == {"error"}


def _succeeded(result: Row) -> bool:
    if is_protocol_error(result) or result.get("isError"):
        said = result["error"]["message"] if is_protocol_error(result) else text_of(result)
        raise ValueError(f"the server says: {said}"[:2000])
    return True


class McpTool(Tool[Any]):
    """It declares no effect, whatever its annotations hint, so it is irreversible until the contract says otherwise."""

    def __init__(
        self,
        described: types.Tool,
        send: Callable[[McpTool, Row], Awaitable[Row]],
        **options: Unpack[ToolOptions],
    ) -> None:
        async def call_server(**arguments: object) -> Row:
            return await send(self, arguments)

        self._described = described
        own: ToolOptions = {"name": path_name(described.name), "version": version_of(described), **options}
        if (check := options.get("check")) is not None:
            own["check"] = lambda result: _succeeded(result) and check(value_of(result))
        own.setdefault("check", _succeeded)
        super().__init__(
            call_server, SchemaSignature(own["name"], described.input_schema, described.output_schema), **own
        )
        self.__doc__ = described.description

    def __call__(self, /, *args: object, **kwargs: object) -> Coroutine[object, None, Json]:
        async def unwrap(call: Awaitable[object]) -> object:
            return value_of(await call)

        return unwrap(super().__call__(*args, **kwargs))

    async def _request(
        self, connection: Connection, arguments: Row, more: Row, progress: ProgressFnT, capabilities: Row | None
    ) -> Row:
        """Only a server that is lost or fails in mid-call leaves the outcome unknown."""
        changes_world = context.current_context().call.changes_world
        try:
            # An approval may have taken hours, in which the server may have died or been upgraded.
            await (connection.refresh_tools() if changes_world else connection.client())
        except (BadInput, MCPError) as error:
            raise NotDone(f"{self.name} was not called, since the server is not answering. {error}") from None
        method, params = self._wire_form(connection, arguments)
        try:
            return await connection.request(method, more | params, progress, capabilities)
        except MCPError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                raise NotDone(f"{self.name} was not called, since {connection.target} cannot be reached.") from None
            is_lost = isinstance(error, ConnectionClosedError | RequestTimeoutError) or error.code == types.PARSE_ERROR
            if not is_lost and (error.code in _TURNED_AWAY or not changes_world):
                return {"error": error.error.model_dump(mode="json", exclude_none=True)}
            raise

    def _wire_form(self, connection: Connection, arguments: Row) -> tuple[str, Row]:
        listed = connection.tools.get(self._described.name)
        if listed is None or listed.input_schema != self._described.input_schema:
            raise NotDone(f"The server has changed or dropped {self.name} since it was checked, so it was not called.")
        return "tools/call", {"name": listed.name, "arguments": arguments}


class McpRead(McpTool):
    """One of `READS`. The protocol, and not the server, says that it only reads."""

    def __init__(self, method: str, send: Callable[[McpTool, Row], Awaitable[Row]]) -> None:
        super().__init__(READS[method], send, effect="read", version="1")
        self._method = method

    def _wire_form(self, connection: Connection, arguments: Row) -> tuple[str, Row]:
        return self._method, arguments


def value_of(result: object) -> object:
    """What an agent gets: the structured result, or else the text, or else the blocks. A fork's edit may be any."""
    if not (isinstance(result, dict) and isinstance(result.get("content"), list)):
        return result
    if result.get("structuredContent") is not None:
        return result["structuredContent"]
    return text_of(result) if all(block.get("type") == "text" for block in result["content"]) else result["content"]


def report_progress(call: context.CallContext, done: float, total: float | None, message: str | None) -> None:
    call.progress(done / total if total else None, message or "")
