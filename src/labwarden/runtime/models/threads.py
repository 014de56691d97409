"""pydantic-ai runs plain functions in anyio's threads, which would end at a different moment on each replay."""

from __future__ import annotations

import asyncio
import contextvars
from typing import Any

from anyio._backends._asyncio import AsyncIOBackend

from labwarden.runtime.loop import AgentLoop

_in_thread = AsyncIOBackend.run_sync_in_worker_thread


async def _at_once_in_agents(cls: Any, func: Any, args: Any, *more: Any, **options: Any) -> Any:
    if isinstance(asyncio.get_running_loop(), AgentLoop):
        return contextvars.copy_context().run(func, *args)
    return await _in_thread(func, args, *more, **options)


def keep_anyio_off_threads() -> None:
    """As the agents' loop does for asyncio's own threads. Code outside an agent is not affected."""
    AsyncIOBackend.run_sync_in_worker_thread = classmethod(_at_once_in_agents)  # type: ignore[method-assign,assignment]
