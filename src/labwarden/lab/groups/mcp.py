"""`lab.mcp`: a supervising proxy for MCP servers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from labwarden.lab.base import Group
from labwarden.lab.connecting import _mcp


class Mcp(Group):
    def proxy(self, server: str | Sequence[str], **options: Any) -> None:
        """Stand between an MCP client and `server`, a command or a URL, until the client leaves.

        The options are `agent`, `campaign`, `hold`, `headers`, and for HTTP `port` and `authenticate`.
        """
        _mcp("serving").serve(self._lab, server, **options)

    def draft(self, server: str | Sequence[str], **options: Any) -> dict[str, Any]:
        """A `contract` for the server's `tools`, as YAML for a person to review. The options: `agent`, `headers`."""
        return dict(_mcp("draft").draft(server, **options))
