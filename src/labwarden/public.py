"""`lw.Lab`: the core, with the methods that start a front or an example. Each loads its front when it is called."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import Group
from labwarden.lab.lab import CoreLab
from labwarden.lab.run import Run
from labwarden.runs.options import PathLike
from labwarden.values.canonical import Row

if TYPE_CHECKING:
    from labwarden.connect.a2a.registry import Registry
    from labwarden.console.server import Console
    from labwarden.ledger.recorder import Observer


class Lab(CoreLab):
    """A store, and the contract that new runs get. Each command is a method, and each group of them an attribute."""

    @property
    def cards(self) -> Cards:
        return Cards(self)

    @property
    def mcp(self) -> Mcp:
        return Mcp(self)

    def serve(
        self,
        target: PathLike,
        *,
        port: int = 8700,
        host: str = "127.0.0.1",
        settings: PathLike | None = None,
        campaign: str | None = None,
        ready: Callable[[Row], None] | None = None,
    ) -> None:
        """Publish the agents of `FILE.py`, or `FILE.py:AGENT`, until interrupted. `ready` is told the address."""
        from labwarden.connect.a2a.server.app import Server

        Server(self._access, os.fspath(target), host, port, settings, campaign).serve(ready)

    def console(self, *, port: int = 8765, url: str | None = None) -> Console:
        """Serve the console in a thread, until its `close()` or the end of a `with`. Its `link()` signs a browser in.

        Port 0 takes a free one. `url` is the address of a proxy that stands in front.
        """
        from labwarden.console.server import Console

        return Console(self, port, url)

    def demo(self, name: str = "screen", *, observer: Observer | None = None) -> Run:
        """Run an example campaign under its own contract, until it needs a person. `resume` goes on from there."""
        from labwarden.campaigns import find_campaign

        campaign, lab = find_campaign(name), copy.copy(self)
        lab.contract = str(campaign.contract)
        if campaign.form is None:
            # Morning gathers an agent's runs, unless each has a campaign of its own.
            earlier = sum(run.agent == campaign.agent and run.parent is None for run in lab._access.runs())
            apart = f"{name} demo {earlier + 1}" if earlier else None
            return lab.run(campaign.target, campaign.example(), campaign=apart, observer=observer)
        lab.forms.add(campaign.form, campaign.target)
        return lab.forms.submit(campaign.form, campaign.example(), observer=observer)

    def init(self, folder: PathLike = ".") -> list[Path]:
        """Write a starter workflow and its contract, and give their paths. Nothing is overwritten."""
        from labwarden.campaigns import write_starter

        return write_starter(Path(folder))


class Cards(Group):
    """The registry of other agents' A2A cards."""

    def add(
        self, url: str, *, key: PathLike | None = None, unsigned: bool = False, authority: PathLike | None = None
    ) -> list[Row]:
        """Check an agent's card, pin its key, and offer it to `lw.remote(skill=...)`. Gives its rows."""
        from labwarden.connect.a2a.client.provider import Provider, base_address
        from labwarden.runs.sync import block_on

        person = self._access.person("admin", create=True)
        key, authority = (os.fspath(file) if file else None for file in (key, authority))
        provider = Provider(base_address(url), key=key, unsigned=unsigned, authority=authority)

        async def fetch() -> None:
            async with provider.http() as http:
                await provider.card(http, self._registry(), person.signature(), listed=True)

        block_on(fetch())
        return [row for row in self.list() if row["url"] == provider.url]

    def forget(self, url: str) -> None:
        """Drop a card and its pinned key."""
        from labwarden.connect.a2a.client.provider import base_address

        registry, url = self._registry(), base_address(url)
        if url not in registry.entries():
            raise BadInput(f"The registry has no card of {url}. {suggest(url, registry.entries())}")
        registry.forget(url, self._access.person("admin").signature())

    def list(
        self, *, skill: str | None = None, takes: str | Iterable[str] = (), gives: str | Iterable[str] = ()
    ) -> list[Row]:
        """One row a skill of each known card, narrowed by its id or tag and by the fields of its schemas."""
        fields = ([names] if isinstance(names, str) else names for names in (takes, gives))
        return self._registry().find(skill, *fields) if self._access.exists else []

    def _registry(self) -> Registry:
        from labwarden.connect.a2a.registry import Registry

        return Registry(self._access.chain())


class Mcp(Group):
    """A supervising proxy for MCP servers."""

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

        serve(self._access, Target(server, headers), agent=agent, campaign=campaign, hold=hold, port=port, auth=auth)

    def draft(
        self, server: str | Sequence[str], *, agent: str = "client", headers: Mapping[str, str] | None = None
    ) -> Row:
        """A `contract` for the server's `tools`, as YAML for a person to review."""
        from labwarden.connect.mcp.draft import draft
        from labwarden.connect.mcp.upstream import Target

        return draft(Target(server, headers), agent)
