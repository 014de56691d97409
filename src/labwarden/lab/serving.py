"""`Lab` methods that publish agents over A2A, and that keep the registry of other agents' cards."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable, Iterable
from typing import Any

from labwarden.errors import BadInput, suggest
from labwarden.lab.base import LabBase, PathLike


def load_a2a(name: str) -> Any:
    """The front stands above `Lab` and needs an extra, so it is found by name when it is first used."""
    try:
        return importlib.import_module(f"labwarden.connect.a2a.{name}")
    except ModuleNotFoundError as error:
        raise BadInput(f"A2A needs the package {error.name}. Install labwarden's `a2a` extra.") from None


class Serving(LabBase):
    def serve(
        self,
        target: PathLike,
        port: int = 8700,
        *,
        host: str = "127.0.0.1",
        settings: PathLike | None = None,
        campaign: str | None = None,
        ready: Callable[[dict[str, Any]], None] = lambda about: None,
    ) -> None:
        """Publish the agents of `FILE.py`, or `FILE.py:AGENT`, until interrupted. `ready` is told the address."""
        load_a2a("server").Server(self, os.fspath(target), host, port, settings, campaign).serve(ready)

    def cards(self, skill: str | None = None, takes: Iterable[str] = (), gives: Iterable[str] = ()) -> list[Any]:
        """One row a skill of each known card, narrowed by its id or tag and by the fields of its schemas."""
        return list(load_a2a("registry").Registry(self._chain()).find(skill, takes, gives)) if self.exists else []

    def add_card(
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
        return [row for row in self.cards() if row["url"] == provider.url]

    def forget_card(self, url: str) -> None:
        """Drop a card and its pinned key."""
        registry, url = load_a2a("registry").Registry(self._chain()), url.strip().rstrip("/")
        if url not in registry.entries():
            raise BadInput(f"The registry has no card of {url}. {suggest(url, registry.entries())}")
        registry.forget(url, self._person("admin").signature())
