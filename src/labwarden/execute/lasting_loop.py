"""One event loop for connections that outlive a run, since each `lab.run` has a loop of its own."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Coroutine
from typing import TypeVar

T = TypeVar("T")
_loops: dict[int, asyncio.AbstractEventLoop] = {}  # by process, since a forked child has no such thread
_starting = threading.Lock()


def lasting_loop() -> asyncio.AbstractEventLoop:
    with _starting:
        if (loop := _loops.get(os.getpid())) is None:
            loop = _loops[os.getpid()] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="connections", daemon=True).start()
        return loop


async def on_lasting_loop(work: Coroutine[object, None, T]) -> T:
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, lasting_loop()))
