"""A2A, MCP and adapters for agent frameworks."""

import importlib.util

from labwarden.errors import needs_extra


def need_extra(extra: str, what: str, *packages: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise needs_extra(what, package, extra)
