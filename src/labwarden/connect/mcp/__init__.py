"""MCP: a server's tools as gated tools, and a proxy that puts the gate in front of any client."""

from labwarden.connect import need_extra

need_extra("mcp", "MCP", "mcp")
