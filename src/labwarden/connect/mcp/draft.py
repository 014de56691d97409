"""A first contract for a server's tools. Its annotations become suggestions, which a person accepts by keeping them."""

from __future__ import annotations

import json
import re

from mcp import types

from labwarden.connect.mcp.tools import READS
from labwarden.connect.mcp.upstream import Connection, Target
from labwarden.define.foreign import path_name
from labwarden.runs.sync import block_on
from labwarden.values.canonical import Row
from labwarden.values.wording import shortened

_NARROWED = {"resources/read": "    # uris: {uri: [URI]}", "prompts/get": "    # values: {name: [NAME]}"}
_PATHS = re.compile(r"(^|_)(paths?|files?|dir|directory|folder|source|destination)$", re.IGNORECASE)


def draft(target: Target, agent: str) -> Row:
    connection = Connection(target)

    async def list_tools() -> tuple[list[types.Tool], types.ServerCapabilities]:
        try:
            client = await connection.client()
            return list(connection.tools.values()), client.server_capabilities
        finally:
            await connection.close()

    own, offered = block_on(list_tools())
    reads = {"resources/read": offered.resources, "prompts/get": offered.prompts}
    entries = {path_name(tool.name): (_hinted(tool)[0], _entry(tool)) for tool in own}
    for method in (method for method, capability in reads.items() if capability is not None):
        read = READS[method]
        entries[read.name] = "read", [f"  {read.name}:  # {read.description}", "    effect: read", _NARROWED[method]]
    lines = [
        f"# A draft for {_comment(str(connection.target))}. Review it before use.",
        "# A server describes its own tools, and may be wrong. `effect: read` lets a tool run with no approval.",
        "version: 1",
        "agents:",
        f"  {_scalar(agent)}:",
        "    autonomy: auto",
        "    tools:" + ("  # a tool that is not listed is refused" if entries else " []"),
        *(f"      - {_scalar(name)}" for name in entries),
        *(["tools:"] if entries else []),
        *(line for _, entry in entries.values() for line in entry),
    ]
    listed = [{"name": name, "effect": effect} for name, (effect, _) in entries.items()]
    return {"contract": "\n".join(lines) + "\n", "tools": listed}


def _hinted(tool: types.Tool) -> tuple[str, str]:
    hints = tool.annotations or types.ToolAnnotations()
    if hints.read_only_hint:
        return "read", "the server says that it only reads"
    if hints.destructive_hint is False:
        return "irreversible", "the server says that it destroys nothing; `approvals: 0` would stop asking"
    return "irreversible", "each call asks a person"


def _entry(tool: types.Tool) -> list[str]:
    effect, why = _hinted(tool)
    lines = [f"  {_scalar(path_name(tool.name))}:  # {_comment(tool.description or '')}".removesuffix("  # ")]
    lines.append(f"    effect: {effect}  # {why}")
    fields = {
        name: shape for name, shape in (tool.input_schema.get("properties") or {}).items() if isinstance(shape, dict)
    }
    if numbers := [name for name, shape in fields.items() if shape.get("type") in ("number", "integer")]:
        lines.append(f"    # limits: {{{', '.join(f'{_scalar(name)}: [LOWEST, HIGHEST]' for name in numbers)}}}")
    if paths := [name for name in fields if _PATHS.search(name)]:
        lines.append(f"    # paths: {{{', '.join(f'{_scalar(name)}: [FOLDER]' for name in paths)}}}")
    return lines


def _scalar(name: str) -> str:
    is_plain = re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII)
    is_keyword = name.lower() in ("yes", "no", "on", "off", "true", "false", "null")
    return name if is_plain and not is_keyword else json.dumps(name)


def _comment(text: str) -> str:
    """The server's words stay on one line, so they cannot become rules."""
    words = "".join(letter if letter.isprintable() else " " for letter in text).split()
    return shortened(" ".join(words), 80)
