"""`lab.cards`: the registry of other agents' A2A cards."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import Group, PathLike
from labwarden.lab.serving import load_a2a


class Cards(Group):
    def add(
        self, url: str, *, key: PathLike | None = None, unsigned: bool = False, authority: PathLike | None = None
    ) -> list[Any]:
        """Check an agent's card, pin its key, and offer it to `lw.remote(skill=...)`. Gives its rows."""
        from labwarden.lab.blocking import block_on

        module, person = load_a2a("provider"), self._person("admin", create=True)
        provider = module.Provider(
            module.base_address(url), None, key and os.fspath(key), unsigned, authority and os.fspath(authority)
        )

        async def fetch() -> None:
            async with provider.http() as http:
                await provider.card(http, load_a2a("registry").Registry(self._chain()), person.signature(), True)

        block_on(fetch())
        return [row for row in self.list() if row["url"] == provider.url]

    def forget(self, url: str) -> None:
        """Drop a card and its pinned key."""
        registry, url = load_a2a("registry").Registry(self._chain()), url.strip().rstrip("/")
        if url not in registry.entries():
            raise BadInput(f"The registry has no card of {url}. {suggest(url, registry.entries())}")
        registry.forget(url, self._person("admin").signature())

    def list(self, skill: str | None = None, takes: Iterable[str] = (), gives: Iterable[str] = ()) -> list[Any]:
        """One row a skill of each known card, narrowed by its id or tag and by the fields of its schemas."""
        return list(load_a2a("registry").Registry(self._chain()).find(skill, takes, gives)) if self._exists else []
