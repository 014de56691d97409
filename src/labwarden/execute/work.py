"""Runs a tool's function, outside the agents' loop."""

from __future__ import annotations

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import inspect
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from labwarden.define.tools import BatchSystem, Tool, is_async
from labwarden.execute import parcel
from labwarden.execute.attempt import Attempt
from labwarden.execute.outcome import Outcome
from labwarden.execute.slurm.executor import Slurm

_EXIT_PATIENCE = 30  # seconds that an exiting process gives world-changing calls still in its threads
_acting: set[concurrent.futures.Future[Outcome]] = set()


class Work:
    """One function running for a call. `done` never raises: an error is an `Outcome` too."""

    def __init__(self, context: Attempt, function: Callable[..., Any], values: Mapping[str, object]) -> None:
        self.context = context
        self._function = function
        self._values = values
        #: Set where the work is in a thread or an executor, and so outlives the event loop.
        self.outside: concurrent.futures.Future[Outcome] | None = None
        #: A batch job, which outlives this process and answers a cancel with what it used.
        self.is_job = False

    async def inline(self) -> Outcome:
        self.context.enter()
        try:
            return Outcome(await self._function(**self._values), returned=True)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            return Outcome.raised(error)
        except (Exception, SystemExit) as error:
            return Outcome.raised(error)

    def start(self, tool: Tool[object] | None = None) -> asyncio.Future[Outcome]:
        """`tool` is given when the function is the tool's own, which its executor may then take."""
        if tool.is_async and not tool.executor if tool else is_async(self._function):
            return asyncio.create_task(self.inline())
        outside = self.outside = concurrent.futures.Future()
        outside.set_running_or_notify_cancel()
        try:
            if tool and tool.executor:
                self._submit(tool, tool.executor, outside)
            else:
                self._start_thread(outside)
        except Exception as error:  # it never started
            outside.set_result(Outcome.raised(error, not_done=True))
        return asyncio.wrap_future(outside)

    def _start_thread(self, done: concurrent.futures.Future[Outcome]) -> None:
        run = contextvars.copy_context().run
        thread = threading.Thread(target=lambda: done.set_result(run(_outcome_of, self._in_thread)))
        thread.daemon = True  # a hung computation must not keep the process from exiting
        thread.start()

    def _submit(
        self,
        tool: Tool[object],
        executor: concurrent.futures.Executor | BatchSystem,
        done: concurrent.futures.Future[Outcome],
    ) -> None:
        context = self.context
        if isinstance(executor, BatchSystem):
            assert isinstance(executor, Slurm)
            self.is_job = executor._takes(context)
            return executor._start(context, tool, self._values, done) if self.is_job else self._start_thread(done)
        if is_near := isinstance(executor, concurrent.futures.ThreadPoolExecutor):
            task = executor.submit(contextvars.copy_context().run, self._in_thread)
        else:
            by_name = isinstance(executor, concurrent.futures.ProcessPoolExecutor)
            # Dask, and Parsl with retries, start a task again by themselves when they lose a worker.
            marker = context.folder / f".started-{context.attempt}" if context.changes_world else None
            task = executor.submit(parcel.perform, parcel.pack_call(context, tool, self._values, by_name), marker)

        def collect(task: concurrent.futures.Future[object]) -> None:
            try:
                value = task.result()
                done.set_result(Outcome(value, returned=True) if is_near else parcel.read_report(str(value), context))
            except BaseException as error:
                done.set_result(Outcome.raised(error))

        def stop() -> None:
            # Dask's futures can be cancelled while they run, which would lose a world-changing call's result.
            if is_near or not context.changes_world:
                with contextlib.suppress(NotImplementedError):  # Parsl's cannot be cancelled
                    task.cancel()

        task.add_done_callback(collect)
        return context.on_cancel(stop)

    def _in_thread(self) -> object:
        self.context.enter()
        result = self._function(**self._values)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    def hold_exit(self) -> None:
        if self.outside is not None and not self.is_job:
            _acting.add(self.outside)
            self.outside.add_done_callback(_acting.discard)


def _outcome_of(get: Callable[[], object]) -> Outcome:
    try:
        return Outcome(get(), returned=True)
    except BaseException as error:
        return Outcome.raised(error)


@atexit.register
def _let_actions_finish() -> None:
    if acting := list(_acting):
        print(
            f"Waiting up to {_EXIT_PATIENCE} s for {len(acting)} world-changing call(s) to end.",
            file=sys.stderr,
        )
        deadline = time.monotonic() + _EXIT_PATIENCE
        with contextlib.suppress(KeyboardInterrupt):
            while _acting and time.monotonic() < deadline:
                time.sleep(0.05)
