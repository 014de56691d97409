"""The private event loop that agents run on.

It has no selector and no clock of its own. It moves only when it is handed a recorded result, so the same
results in the same order give the same run.
"""

from __future__ import annotations

import asyncio
import asyncio.mixins
import builtins
import contextlib
import contextvars
import sys
import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterable
from types import FrameType
from typing import Any, NoReturn, Protocol

from labwarden.errors import NotInAgent

_MOST_ROUNDS = 1000  # an agent that spins on sleep(0) is waiting for something
_MOST_TRIES = 100
_OUTSIDE_EVENTS = frozenset(
    [
        "socket.connect",
        "socket.bind",
        "socket.sendto",
        "socket.sendmsg",
        "socket.getaddrinfo",
        "socket.gethostbyname",
        "subprocess.Popen",
        "os.system",
        "os.posix_spawn",
        "os.exec",
        "os.fork",
        "os.forkpty",
    ]
)


class Unloaded(BaseException):
    """Unwinds the agents of a run that is leaving memory. They start afresh when it resumes."""


class _Task(asyncio.Task[object]):
    """Hashes by its number, so that sets of tasks iterate alike in every process."""

    def __init__(
        self,
        coroutine: Coroutine[object, None, object],
        loop: AgentLoop,
        number: int,
        context: contextvars.Context,
        name: str | None,
    ) -> None:
        self._number = number
        self.own_context = context
        super().__init__(coroutine, loop=loop, name=name, context=context)
        self._log_destroy_pending = False

    def __hash__(self) -> int:
        return self._number


def _keep_for_ever(task: asyncio.Task[object]) -> None:
    """Collecting an agent that will not close would run its code again, inside another run or at exit."""
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(task))


def _use_a_tool(what: str) -> NotInAgent:
    return NotInAgent(
        f"Agent code tried to use {what}, which could not be checked, recorded or replayed. "
        "Move it into a function marked @lw.tool, or for a language model use lw.model."
    )


class Clock(Protocol):
    """Keeps the loop's timers, and has it `fire` each when its time has come."""

    def set(self, handle: asyncio.TimerHandle, delay: float, is_sleep: bool) -> None: ...

    def cancel(self, handle: asyncio.TimerHandle) -> None: ...


class AgentLoop(asyncio.BaseEventLoop):
    def __init__(self, clock: Clock, now: float) -> None:
        self.unloading = False
        super().__init__()
        self._clock = clock
        self._queue: deque[asyncio.Handle] = deque()
        self._tasks: dict[asyncio.Task[object], None] = {}
        self._made = 0
        self._patience = 0
        self.now = now
        self.entered = _Entered(self)
        _confine()

    def step(self) -> None:
        with self.entered:
            self.run_ready()

    def run_ready(self) -> None:
        """Run until no agent can go on. The loop must be `entered`, which many of these may share."""
        queue = self._queue
        for _ in range(_MOST_ROUNDS):
            if not queue:
                break
            for _ in range(len(queue)):
                handle = queue.popleft()
                try:
                    if not handle._cancelled:
                        handle._run()
                except SystemExit:  # the task holds it too, and it fails the run like any error
                    pass

    @property
    def spinning(self) -> bool:
        return bool(self._queue)

    def unload(self) -> None:
        """Close each agent in its own context, so that no `finally` is left to run inside another run."""
        self.unloading = True
        with self.entered:
            for task in self._tasks:  # a lock or queue that outlives the run must not count these as waiting
                if (waiter := getattr(task, "_fut_waiter", None)) is not None and type(waiter) is asyncio.Future:
                    waiter.cancel()
            for task in list(self._tasks):
                context = getattr(task, "own_context", None) or contextvars.copy_context()
                self._patience = _MOST_TRIES
                for _ in range(_MOST_TRIES):  # each `await` in a `finally` takes another try
                    with contextlib.suppress(BaseException):
                        context.run(task.get_coro().close)
                        break
                else:
                    _keep_for_ever(task)
        self._tasks.clear()
        self._queue.clear()
        self._closed = True

    def check_loaded(self) -> None:
        """An agent that swallows this in a loop is at last left waiting, so that it cannot spin for ever."""
        if self.unloading and self._patience > 0:
            self._patience -= 1
            raise Unloaded

    def time(self) -> float:
        return self.now

    def set_debug(self, enabled: bool) -> None:
        self._debug = False  # debug mode watches threads and clocks that this loop does not have

    def is_running(self) -> bool:
        return not self.unloading

    def call_soon(
        self, callback: Callable[..., object], *args: object, context: contextvars.Context | None = None
    ) -> asyncio.Handle:
        handle = asyncio.Handle(callback, args, self, context)
        if not self.unloading:
            self._queue.append(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_later(
        self, delay: float, callback: Callable[..., object], *args: object, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        return self._timer(self.now + delay, delay, callback, args, context)

    def call_at(
        self, when: float, callback: Callable[..., object], *args: object, context: contextvars.Context | None = None
    ) -> asyncio.TimerHandle:
        return self._timer(when, round(when - self.now, 6), callback, args, context)

    def _timer(
        self,
        when: float,
        delay: float,
        callback: Callable[..., object],
        args: tuple[object, ...],
        context: contextvars.Context | None,
    ) -> asyncio.TimerHandle:
        self.check_loaded()
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        if delay != float("inf") and not self.unloading:
            self._clock.set(handle, delay, getattr(callback, "__name__", "") == "_set_result_unless_cancelled")
        return handle

    def fire(self, handle: asyncio.TimerHandle) -> None:
        self.now = max(self.now, handle.when())
        self._queue.append(handle)

    def _timer_handle_cancelled(self, handle: asyncio.TimerHandle) -> None:
        self._clock.cancel(handle)

    def create_future(self) -> asyncio.Future[Any]:
        if self.unloading:
            self.check_loaded()
        return asyncio.Future(loop=self)

    def create_task(
        self, coro: Any, *, name: Any = None, context: contextvars.Context | None = None, **_: Any
    ) -> asyncio.Task[Any]:
        if self.unloading:
            coro.close()
            return self.create_future()  # type: ignore[return-value]
        self._made += 1
        task = _Task(coro, self, self._made, context or contextvars.copy_context(), name)
        self._tasks[task] = None
        task.add_done_callback(lambda done: self._tasks.pop(done, None))
        return task

    def run_in_executor(self, executor: object, func: Callable[..., object], *args: object) -> asyncio.Future[object]:  # type: ignore[override]
        """Runs at once: a thread would finish at a different moment on each replay."""
        future = self.create_future()
        try:
            future.set_result(func(*args))
        except Exception as error:
            future.set_exception(error)
        return future

    def call_exception_handler(self, context: dict[str, object]) -> None:
        # A failure that nobody awaited is in the ledger already.
        if not self.unloading and "never retrieved" not in str(context.get("message")):
            super().call_exception_handler(context)

    def _close_generator(self, generator: AsyncGenerator[object, object]) -> None:
        if not self.unloading:
            self.call_soon(self.create_task, generator.aclose())
        elif close := getattr(
            getattr(generator, "ag_await", None), "close", None
        ):  # dropping it would not close what it awaits
            for _ in range(_MOST_TRIES):
                with contextlib.suppress(BaseException):
                    close()
                    break

    def _refuse_io(self, *args: object, **kwargs: object) -> NoReturn:
        raise _use_a_tool("a socket or a subprocess")

    create_connection = create_server = create_unix_connection = create_unix_server = _refuse_io
    create_datagram_endpoint = getaddrinfo = sock_connect = add_reader = add_writer = _refuse_io
    subprocess_exec = subprocess_shell = connect_read_pipe = connect_write_pipe = _refuse_io


class _Entered:
    """Makes the private loop the running one, in the middle of one of the host loop's tasks."""

    def __init__(self, loop: AgentLoop) -> None:
        self._loop = loop

    def __enter__(self) -> None:
        self._host = asyncio._get_running_loop()
        self._task = asyncio.current_task(self._host) if self._host else None
        if self._task is not None:
            asyncio.tasks._leave_task(self._host, self._task)  # type: ignore[arg-type]
        self._hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, self._loop._close_generator)
        asyncio._set_running_loop(self._loop)

    def __exit__(self, *error: object) -> None:
        asyncio._set_running_loop(self._host)
        sys.set_asyncgen_hooks(*self._hooks)
        if self._task is not None:
            asyncio.tasks._enter_task(self._host, self._task)  # type: ignore[arg-type]


def _audit(event: str, arguments: tuple[object, ...], outside: frozenset[str] = _OUTSIDE_EVENTS) -> None:
    """It is still called at exit, after this module's names are gone."""
    if event in outside and isinstance(asyncio._get_running_loop(), AgentLoop):
        frame: FrameType | None = sys._getframe(1)
        while frame is not None and frame.f_code is not AgentLoop.run_ready.__code__:
            if frame.f_code.co_filename.startswith("<frozen importlib"):
                return  # libraries probe the machine as they load
            frame = frame.f_back
        raise _use_a_tool("a socket" if event.startswith("socket") else "a subprocess")


def _ordered_set(items: Iterable[Any] = ()) -> set[object]:
    """`as_completed` starts its coroutines in set order, which differs between processes."""
    if isinstance(asyncio._get_running_loop(), AgentLoop):
        return builtins.set(map(asyncio.ensure_future, dict.fromkeys(items)))
    return builtins.set(items)


def _loop_of(primitive: Any, bind: Callable[[object], object] = asyncio.mixins._LoopBoundMixin._get_loop) -> object:  # type: ignore[attr-defined]
    """A semaphore made at a module's top level outlives the loop of the run that first used it."""
    if isinstance(primitive._loop, AgentLoop) and primitive._loop.unloading:
        primitive._loop = None
    return bind(primitive)


_confining = threading.Lock()


def _confine() -> None:
    """These hooks are process-wide, and do nothing outside an agent."""
    with _confining:
        if "set" not in vars(asyncio.tasks):
            # Shadowing the name there also reaches code that imported as_completed before us.
            vars(asyncio.tasks)["set"] = _ordered_set
            asyncio.mixins._LoopBoundMixin._get_loop = _loop_of  # type: ignore[attr-defined]
            sys.addaudithook(_audit)
