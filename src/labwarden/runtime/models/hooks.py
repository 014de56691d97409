"""The private parts of other libraries that we hook, for want of public ones. pyproject.toml bounds their versions."""

from __future__ import annotations

import asyncio
import contextvars
import importlib.metadata
import pkgutil
from collections.abc import Callable
from typing import Any

from labwarden.errors import BadInput
from labwarden.runtime.replay.loop import AgentLoop


def need_hooks(package: str, owner: str, *names: str) -> Any:
    """The class `owner`. With a hook gone, calls might pass the gate by, so that is refused at once."""
    try:
        found = pkgutil.resolve_name(owner)
        for name in names:
            getattr(found, name)
    except (ImportError, AttributeError) as error:
        raise BadInput(
            f"labwarden cannot work with {package} {importlib.metadata.version(package)}: {error}. "
            "Install the version in labwarden's constraints.txt."
        ) from None
    return found


def keep_anyio_off_threads() -> None:
    """pydantic-ai runs plain functions in anyio's threads, which would end at a different moment on each replay.

    The agents' loop does the same for asyncio's threads. Code outside an agent is not affected.
    """
    backend = need_hooks("anyio", "anyio._backends._asyncio:AsyncIOBackend", "run_sync_in_worker_thread")
    in_thread = backend.run_sync_in_worker_thread

    async def at_once_in_agents(
        cls: object, func: Callable[..., object], args: tuple[object, ...], *more: object, **options: object
    ) -> object:
        if isinstance(asyncio.get_running_loop(), AgentLoop):
            return contextvars.copy_context().run(func, *args)
        return await in_thread(func, args, *more, **options)

    backend.run_sync_in_worker_thread = classmethod(at_once_in_agents)
