"""`lab.mcp`: a supervising proxy for MCP servers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from labwarden.lab.base import Group


class Mcp(Group):
    def proxy(
        self,
        server: str | Sequence[str],
        *,
        agent: str = "client",
        campaign: str | None = None,
        hold: float = 45,
        headers: Mapping[str, str] | None = None,
        port: int | None = None,
        auth: bool = True,
    ) -> None:
        """Stand between an MCP client and `server`, a command or a URL, until the client leaves.

        The client is on stdio, or with `port` on loopback, where `auth` has it send the lab's token.
        """
        from labwarden.connect.mcp.server import serve
        from labwarden.connect.mcp.upstream import Target

        serve(self._lab, Target(server, headers), agent=agent, campaign=campaign, hold=hold, port=port, auth=auth)

    def draft(
        self, server: str | Sequence[str], *, agent: str = "client", headers: Mapping[str, str] | None = None
    ) -> dict[str, Any]:
        """A `contract` for the server's `tools`, as YAML for a person to review."""
        from labwarden.connect.mcp.draft import draft
        from labwarden.connect.mcp.upstream import Target

        return draft(Target(server, headers), agent)
