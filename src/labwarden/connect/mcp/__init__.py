"""MCP: a server's tools as gated tools, and a proxy that puts the gate in front of any client."""

import importlib.util

from labwarden.errors import BadInput

if importlib.util.find_spec("mcp") is None:
    raise BadInput("MCP needs its SDK. Install it with: pip install 'labwarden[mcp]'")
