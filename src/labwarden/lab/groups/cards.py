"""`lab.cards`: the registry of other agents' A2A cards."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import Group, PathLike

if TYPE_CHECKING:
    from labwarden.connect.a2a.registry import Registry


class Cards(Group):
    def add(
        self, url: str, *, key: PathLike | None = None, unsigned: bool = False, authority: PathLike | None = None
    ) -> list[dict[str, Any]]:
        """Check an agent's card, pin its key, and offer it to `lw.remote(skill=...)`. Gives its rows."""
        from labwarden.connect.a2a.client.provider import Provider, base_address
        from labwarden.runs.sync import block_on

        person = self._person("admin", create=True)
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
        registry.forget(url, self._person("admin").signature())

    def list(
        self, *, skill: str | None = None, takes: str | Iterable[str] = (), gives: str | Iterable[str] = ()
    ) -> list[dict[str, Any]]:
        """One row a skill of each known card, narrowed by its id or tag and by the fields of its schemas."""
        fields = ([names] if isinstance(names, str) else names for names in (takes, gives))
        return self._registry().find(skill, *fields) if self._exists else []

    def _registry(self) -> Registry:
        from labwarden.connect.a2a.registry import Registry

        return Registry(self._chain())
