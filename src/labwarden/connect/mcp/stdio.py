"""The proxy's own stdin and stdout. The SDK uses threads, which cost more than the gate and cannot be interrupted."""

from __future__ import annotations

import asyncio
import os
import select
from typing import Any, Self

from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage


class _Input:
    def __init__(self) -> None:
        self._lines: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._partial = bytearray()
        self._loop = asyncio.get_running_loop()
        try:
            self._loop.add_reader(0, self._read)
        except PermissionError:  # a plain file is always ready
            while self._read():
                pass

    def _read(self) -> bool:
        try:
            chunk = os.read(0, 1 << 18)
        except ConnectionError:
            chunk = b""
        self._partial += chunk
        if b"\n" in chunk or not chunk:
            *lines, self._partial = self._partial.split(b"\n") if chunk else [self._partial, bytearray()]
            for line in filter(bytearray.strip, lines):
                self._lines.put_nowait(bytes(line))
        if not chunk:
            self._loop.remove_reader(0)
            self._lines.put_nowait(None)
        return bool(chunk)

    def __aiter__(self) -> _Input:
        return self

    async def __anext__(self) -> str:
        if (line := await self._lines.get()) is None:
            raise StopAsyncIteration
        return line.decode("utf-8-sig", errors="replace")


class _Output:
    """It never waits, since a client that stops reading must not stop the run from recording its calls."""

    def __init__(self) -> None:
        self._unsent = bytearray()
        self._loop = asyncio.get_running_loop()
        self.drained = asyncio.Event()
        self.drained.set()

    async def send(self, item: SessionMessage) -> None:
        await self.write(item.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n")

    async def write(self, text: str) -> None:
        self._unsent += text.encode()
        self._push()

    def _push(self) -> None:
        try:
            while self._unsent and select.select([], [1], [], 0)[1]:
                del self._unsent[: os.write(1, self._unsent[: select.PIPE_BUF])]
        except ConnectionError:
            self._unsent.clear()
        if self._unsent and self.drained.is_set():
            self.drained.clear()
            self._loop.add_writer(1, self._push)
        elif not (self._unsent or self.drained.is_set()):
            self.drained.set()
            self._loop.remove_writer(1)

    async def flush(self) -> None: ...

    async def aclose(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None: ...


async def serve_stdio(server: Server[object]) -> None:
    lines: Any = _Input()
    output: Any = _Output()
    # Answers skip the SDK's writing task. It still has the replies to malformed lines.
    async with stdio_server(lines, output) as (incoming, outgoing), outgoing:
        await server.run(incoming, output, server.create_initialization_options())
    await output.drained.wait()
