"""`lab.guard`: plain functions whose calls go through a gateway that lives in a thread of its own."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from labwarden.define.definitions import source_version
from labwarden.define.foreign import context_parameters, signature_without
from labwarden.define.tools import Tool, ToolOptions, is_async
from labwarden.errors import NotInAgent
from labwarden.runs.gateway import Gateway
from labwarden.runtime.calls.context import carried
from labwarden.runtime.replay.call import active_scope

Opener = Callable[[Callable[[str], Tool[Any] | None]], contextlib.AbstractAsyncContextManager[Gateway]]


@dataclass
class _Caller:
    contexts: Mapping[str, Any]
    loop: asyncio.AbstractEventLoop | None


class Guard:
    """One outside agent's run. It opens at the first call, and closes with the lab or the process."""

    def __init__(self, opener: Opener) -> None:
        self.tools: dict[str, Tool[Any]] = {}
        self._opener = opener
        self._turn = threading.Lock()
        self._open: tuple[Gateway, asyncio.AbstractEventLoop, asyncio.Event, threading.Thread] | None = None

    def _gateway(self) -> tuple[Gateway, asyncio.AbstractEventLoop]:
        with self._turn:
            if self._open is None:
                opened: concurrent.futures.Future[Any] = concurrent.futures.Future()
                thread = threading.Thread(target=lambda: asyncio.run(self._hold_open(opened)), daemon=True)
                thread.start()
                gateway, loop, closing = opened.result()
                self._open = (gateway, loop, closing, thread)
                atexit.register(self.close)
            return self._open[:2]

    async def _hold_open(self, opened: concurrent.futures.Future[Any]) -> None:
        closing = asyncio.Event()
        try:
            async with self._opener(self.tools.get) as gateway:
                opened.set_result((gateway, asyncio.get_running_loop(), closing))
                await closing.wait()
        except Exception as error:  # once it is open, each caller has been told
            if not opened.done():
                opened.set_exception(error)
        if callers := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(callers, timeout=1)

    def close(self) -> None:
        with self._turn:
            if self._open is not None:
                _, loop, closing, thread = self._open
                self._open = None
                atexit.unregister(self.close)
                loop.call_soon_threadsafe(closing.set)
                thread.join()

    def submit(
        self, tool: Tool[Any], args: Mapping[str, Any], caller: _Caller, wait: float | None
    ) -> concurrent.futures.Future[Any]:
        if active_scope.get() is not None:
            raise NotInAgent(f"{tool.name} is guarded, which is for code outside a run. In an agent, use @lw.tool.")
        gateway, loop = self._gateway()

        async def see_through() -> Any:
            call = gateway.call(tool, args, caller)
            try:
                await gateway.wait(call, wait)
            except asyncio.CancelledError:
                gateway.abandon(call)
                raise
            return gateway.outcome_of(call, gateway.collect(call))

        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, see_through(), loop)

    def wrap(self, function: Callable[..., Any], wait: float | None, options: ToolOptions) -> Callable[..., Any]:
        hidden, python = context_parameters(function), inspect.signature(function)
        options = {"version": source_version(function), **options}
        tool: Tool[Any] = Tool(_body(function, hidden), signature_without(function, hidden), **options)
        self.tools[tool.name] = tool

        def submit(args: Any, kwargs: Any, loop: asyncio.AbstractEventLoop | None) -> concurrent.futures.Future[Any]:
            given = dict(python.bind_partial(*args, **kwargs).arguments)
            for parameter in python.parameters.values():
                if parameter.kind is parameter.VAR_KEYWORD:
                    given |= given.pop(parameter.name, {})
            caller = _Caller({name: given.pop(name) for name in hidden if name in given}, loop)
            return self.submit(tool, given, caller, wait)

        @functools.wraps(function)
        async def awaited(*args: Any, **kwargs: Any) -> Any:
            return await asyncio.wrap_future(submit(args, kwargs, asyncio.get_running_loop()))

        @functools.wraps(function)
        def called(*args: Any, **kwargs: Any) -> Any:
            outcome = submit(args, kwargs, None)
            try:
                return outcome.result()
            finally:
                outcome.cancel()  # after Ctrl-C, this withdraws its request

        return awaited if is_async(function) else called


def _body(function: Callable[..., Any], hidden: list[str]) -> Callable[..., Any]:
    """A call taken up after a restart has no caller, so its framework's context is None."""

    def caller() -> _Caller:
        return carried() or _Caller(dict.fromkeys(hidden), None)

    @functools.wraps(function)
    async def on_callers_loop(**arguments: Any) -> Any:
        work, loop = function(**arguments, **caller().contexts), caller().loop
        if loop is None or not loop.is_running():
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))

    @functools.wraps(function)
    def in_thread(**arguments: Any) -> Any:
        return function(**arguments, **caller().contexts)

    return on_callers_loop if is_async(function) else in_thread
