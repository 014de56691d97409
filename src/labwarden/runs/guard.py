"""`lab.guard`: plain functions whose calls go through a gateway that lives in a thread of its own."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import functools
import inspect
import os
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from labwarden.define.agents import Agent
from labwarden.define.caller import active_scope
from labwarden.define.definitions import known, source_version
from labwarden.define.foreign import context_parameters, signature_without
from labwarden.define.tools import Tool, ToolOptions, is_async
from labwarden.errors import BadInput, NotInAgent
from labwarden.runs.access import Access
from labwarden.runs.gateway import Gateway, open_gateway, outside_agent
from labwarden.runs.launch import check_campaign
from labwarden.runs.options import read_duration
from labwarden.runtime.calls.context import carried
from labwarden.trust.contract_source import read_contract
from labwarden.trust.fit import check_fit


def outside_run(
    access: Access,
    name: str,
    tools: Mapping[str, Tool[object]],
    find_tool: Callable[[str], Tool[object] | None],
    outside: str,
    identity: object,
    campaign: str | None,
) -> contextlib.AbstractAsyncContextManager[Gateway]:
    """Checks at once that the contract fits `tools`. The run opens when the result is entered."""
    check_campaign(campaign)
    contract, agent = read_contract(access.contract), outside_agent(name)
    if contract is not None:
        check_fit(contract, tools, {known_name: found.role for known_name, found in known(Agent).items()})
    person = access.person("run", create=True)
    return open_gateway(
        access.chain(), person, contract, agent, find_tool, outside=outside, identity=identity, campaign=campaign
    )


_Opened = tuple[Gateway, asyncio.AbstractEventLoop, asyncio.Event]


@dataclass
class _Caller:
    contexts: Mapping[str, object]
    loop: asyncio.AbstractEventLoop | None


class Guard:
    """One outside agent's run. It opens at the first call, and closes with the lab or the process."""

    def __init__(self, access: Callable[[], Access], agent: str, campaign: str | None) -> None:
        self.tools: dict[str, Tool[object]] = {}
        self._access, self._agent, self._campaign = access, agent, campaign
        self._script = os.path.abspath(sys.argv[0]) if sys.argv else ""
        self._turn = threading.Lock()
        self._open: tuple[Gateway, asyncio.AbstractEventLoop, asyncio.Event, threading.Thread] | None = None

    def _gateway(self) -> tuple[Gateway, asyncio.AbstractEventLoop]:
        with self._turn:
            if self._open is None:
                opened: concurrent.futures.Future[_Opened] = concurrent.futures.Future()
                thread = threading.Thread(target=lambda: asyncio.run(self._hold_open(opened)), daemon=True)
                thread.start()
                gateway, loop, closing = opened.result()
                self._open = (gateway, loop, closing, thread)
                atexit.register(self.close)
            return self._open[:2]

    async def _hold_open(self, opened: concurrent.futures.Future[_Opened]) -> None:
        closing, tools = asyncio.Event(), known(Tool) | self.tools
        outside = f"the program {os.path.basename(self._script)}"
        try:
            run = outside_run(self._access(), self._agent, tools, self.tools.get, outside, self._script, self._campaign)
            async with run as gateway:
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
        self, tool: Tool[object], args: Mapping[str, object], caller: _Caller, wait: float | None
    ) -> concurrent.futures.Future[object]:
        if active_scope.get() is not None:
            raise NotInAgent(f"{tool.name} is guarded, which is for code outside a run. In an agent, use @lw.tool.")
        gateway, loop = self._gateway()

        async def see_through() -> object:
            call = gateway.call(tool, args, caller)
            try:
                await gateway.wait(call, wait)
            except asyncio.CancelledError:
                call.abandon()
                raise
            return call.outcome(gateway.collect(call))

        return contextvars.Context().run(asyncio.run_coroutine_threadsafe, see_through(), loop)

    def wrap(
        self, function: Callable[..., object], patience: float | str | None, options: ToolOptions
    ) -> Callable[..., object]:
        if not callable(function) or isinstance(function, Tool):
            raise BadInput(f"lab.guard takes a plain function, not {function!r}.")
        if "executor" in options:
            raise BadInput("A guarded function runs in its caller's process. For an executor, use @lw.tool.")
        wait = None if patience is None else 0 if patience == 0 else read_duration(patience, "The wait of lab.guard: ")
        hidden, python = context_parameters(function), inspect.signature(function)
        options = {"version": source_version(function), **options}
        tool: Tool[object] = Tool(_body(function, hidden), signature_without(function, hidden), **options)
        self.tools[tool.name] = tool

        def submit(
            args: tuple[object, ...], kwargs: Mapping[str, object], loop: asyncio.AbstractEventLoop | None
        ) -> concurrent.futures.Future[object]:
            given = dict(python.bind_partial(*args, **kwargs).arguments)
            for parameter in python.parameters.values():
                if parameter.kind is parameter.VAR_KEYWORD:
                    given |= given.pop(parameter.name, {})
            caller = _Caller({name: given.pop(name) for name in hidden if name in given}, loop)
            return self.submit(tool, given, caller, wait)

        @functools.wraps(function)
        async def awaited(*args: object, **kwargs: object) -> object:
            return await asyncio.wrap_future(submit(args, kwargs, asyncio.get_running_loop()))

        @functools.wraps(function)
        def called(*args: object, **kwargs: object) -> object:
            outcome = submit(args, kwargs, None)
            try:
                return outcome.result()
            finally:
                outcome.cancel()  # after Ctrl-C, this withdraws its request

        return awaited if is_async(function) else called


def _body(function: Callable[..., Any], hidden: list[str]) -> Callable[..., object]:
    """A call taken up after a restart has no caller, so its framework's context is None."""

    def caller() -> _Caller:
        return carried() or _Caller(dict.fromkeys(hidden), None)

    @functools.wraps(function)
    async def on_callers_loop(**arguments: object) -> object:
        work, loop = function(**arguments, **caller().contexts), caller().loop
        if loop is None or not loop.is_running():
            return await work
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, loop))

    @functools.wraps(function)
    def in_thread(**arguments: object) -> object:
        return function(**arguments, **caller().contexts)

    return on_callers_loop if is_async(function) else in_thread
