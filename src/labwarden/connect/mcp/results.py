"""What the proxy's client is sent for a call's record."""

from __future__ import annotations

import time

from mcp import MCPError, types

from labwarden.connect.mcp.tools import error_result, is_protocol_error
from labwarden.define.foreign import describe_edit
from labwarden.errors import Refused
from labwarden.ledger.kinds.run import ResultRecord
from labwarden.ledger.records import timestamp
from labwarden.values.canonical import Json, Row, stored_text

_FRESH_FOR = 120  # seconds, after which a kept result could be mistaken for a new call's
_SERVER_INFO = "io.modelcontextprotocol/serverInfo"


def as_ours(result: Row) -> Row:
    meta = {key: value for key, value in (result.get("_meta") or {}).items() if key != _SERVER_INFO}
    return {key: value for key, value in result.items() if key != "_meta"} | ({"_meta": meta} if meta else {})


def _failure(entry: ResultRecord) -> str | None:
    if (error := entry.get("error")) and entry["status"] == "refused":
        return error["message"]
    return f"{entry['name']} failed: {error['message']}" if error and "result" not in entry else None


def tool_result(entry: ResultRecord, result: Json) -> Row:
    """A failure is a result too, so that the client's model reads it."""
    if failure := _failure(entry):
        result = error_result(failure)
    elif is_protocol_error(result):
        raise MCPError(**result["error"])
    elif not (isinstance(result, dict) and "content" in result):  # a person said what a call in doubt gave
        shaped = {"structuredContent": result} if isinstance(result, dict) else {}
        result = {"content": [{"type": "text", "text": stored_text(result)}], **shaped}
    notes = [describe_edit(**entry["edit"])] if entry.get("edit") else []
    if entry.get("executed") and time.time() - entry["at"] > _FRESH_FOR:
        notes.append(f"This is the result of your earlier call, which ended at {timestamp(entry['at'])}. It ran once.")
    return as_ours({**result, "content": [*result["content"], *({"type": "text", "text": note} for note in notes)]})


def read_result(entry: ResultRecord, result: Json) -> Row:
    """A resource or prompt has no way to fail but the protocol's errors."""
    if (error := entry.get("error")) and entry["status"] == "refused":
        raise Refused(error["code"], error["message"])
    if failure := _failure(entry) or (result.get("isError") and result["content"][0]["text"]):
        raise MCPError(types.INTERNAL_ERROR, failure)
    if is_protocol_error(result):
        raise MCPError(**result["error"])
    return as_ours(result)
