"""Lets a framework's plain `def` code wait for an effect. A greenlet, unlike a thread, keeps replay exact."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from greenlet import getcurrent, greenlet

from labwarden.errors import NotInAgent

T = TypeVar("T")


class _Strand(greenlet):  # type: ignore[misc]
    pass


def wait_for(work: Coroutine[object, None, T], what: str) -> T:
    strand = getcurrent()
    if not isinstance(strand, _Strand):
        work.close()
        raise NotInAgent(f"{what} was called without `await` in async code, or in a thread. Use `await ….ainvoke(…)`.")
    result: T = strand.parent.switch(work)
    return result


async def _run(function: Callable[..., object], args: tuple[object, ...]) -> object:
    strand = _Strand(function)
    strand.gr_context = contextvars.copy_context()
    handed = strand.switch(*args)
    while not strand.dead:
        try:
            resume, value = strand.switch, await handed
        except BaseException as error:
            resume, value = strand.throw, error
        strand.parent = getcurrent()
        handed = resume(value)
    return handed


def allow_waiting() -> None:
    """From now on, what this run's agents hand to an executor may call `wait_for`."""
    loop: Any = asyncio.get_running_loop()
    loop.run_in_executor = lambda executor, function, *args: loop.create_task(_run(function, args))
