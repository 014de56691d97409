"""The `Lab` method that publishes agents over A2A."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from typing import Any

from labwarden.errors import BadInput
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
