"""Runs our coroutines for callers that are not async: scripts, commands and notebooks."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import os
import signal
import threading
from collections.abc import Coroutine
from typing import TypeVar

from labwarden.runtime.calls.doubt import see_out_stragglers
from labwarden.runtime.session import TERMINATED

T = TypeVar("T")
_GRACE = 20  # seconds after SIGTERM; Slurm sends SIGKILL after 30
_handlers: list[object] = []


async def _to_the_end(work: Coroutine[object, None, T]) -> T:
    result = await work
    await see_out_stragglers()
    return result


async def _gracefully(work: Coroutine[object, None, T]) -> T:
    """On SIGTERM the process still ends by that signal, but world-changing calls first get time to end."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()
    assert task is not None
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        return await _to_the_end(work)

    def terminate(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        loop.call_soon_threadsafe(task.cancel, TERMINATED)
        loop.call_soon_threadsafe(loop.call_later, _GRACE, signal.raise_signal, signal.SIGTERM)

    _handlers.append(terminate)
    signal.signal(signal.SIGTERM, terminate)
    try:
        return await _to_the_end(work)
    finally:
        was_terminated = signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        _remove_handler()
        if was_terminated:
            signal.raise_signal(signal.SIGTERM)


def _remove_handler() -> None:
    if _handlers and signal.getsignal(signal.SIGTERM) is _handlers.pop():
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


os.register_at_fork(after_in_child=_remove_handler)  # a tool's process pool must be able to end its workers


def block_on(work: Coroutine[object, None, T]) -> T:
    if asyncio._get_running_loop() is None:
        return asyncio.run(_gracefully(work))
    loop = asyncio.new_event_loop()  # a notebook's own loop is already running, so this one takes a thread
    task = loop.create_task(_to_the_end(work), context=contextvars.copy_context())
    with contextlib.closing(loop), concurrent.futures.ThreadPoolExecutor(1) as pool:
        running = pool.submit(loop.run_until_complete, task)
        while True:
            try:
                return running.result()
            except KeyboardInterrupt:
                loop.call_soon_threadsafe(task.cancel)
            except asyncio.CancelledError:
                raise KeyboardInterrupt from None
