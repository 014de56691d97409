"""The tasks of one server. Each is a run: this drives them, and tells listeners what their records say."""

from __future__ import annotations

import asyncio
import contextlib
import logging
from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any

from labwarden.connect.a2a.server.view import TaskView, Update
from labwarden.errors import Error
from labwarden.ledger.kinds.lab import A2AAnswerRecord
from labwarden.ledger.kinds.run import RunRecord, StartRecord
from labwarden.ledger.reading import listed_runs
from labwarden.runs.launch import Launch
from labwarden.runs.scheduler import Scheduler
from labwarden.trust.lab_chain import LabChain

Listener = Callable[[Update], None]
_SWEEP = 0.25  # seconds between looks at what other processes have done
_RETRY = 10  # seconds before a store that failed is tried again
_REMEMBERED = 500  # views kept in memory; the rest are read again when asked for

log = logging.getLogger("labwarden.a2a")


class Tasks:
    def __init__(self, chain: LabChain, service: str, url: str) -> None:
        self.chain, self.store = chain, chain.store
        #: Names the served file, so that two servers on one store keep to their own tasks.
        self.service = service
        self._scheduler = Scheduler(chain, self._is_task)
        self._url = url
        self._views: OrderedDict[str, TaskView] = OrderedDict()
        self._answers_taken: dict[str, int] = {}
        self._listeners: dict[str, list[Listener]] = {}
        self._driving: dict[str, tuple[Launch, asyncio.Task[None]]] = {}
        #: For each run in the store, its caller, skill and version if it is one of our tasks.
        self._owners: dict[str, tuple[str, str, str] | None] = {}

    def _is_task(self, start: StartRecord) -> bool:
        return "a2a" in start and start["a2a"]["service"] == self.service

    def _start_record(self, run: str) -> StartRecord | None:
        record = self.store.record(run, 0)
        return record.data if record and record.data["kind"] == "start" and self._is_task(record.data) else None

    def owner(self, run: str) -> tuple[str, str, str] | None:
        if run not in self._owners:
            start = self._start_record(run)
            self._owners[run] = (str(start["requester"]), start["agent"], start["version"]) if start else None
        return self._owners[run]

    def all(self) -> list[tuple[str, str, tuple[str, str, str]]]:
        """The id, status and owner of each task."""
        return [(run.id, run.status, owner) for run in listed_runs(self.store) if (owner := self.owner(run.id))]

    def find(self, run: str) -> TaskView | None:
        """The task as the ledger has it now."""
        if (view := self._views.get(run)) is None:
            if not run.isalnum() or (start := self._start_record(run)) is None:
                return None
            _, *rest = self.store.read_checked(run)
            view = self._views[run] = TaskView(self.store, start, self._url)
            self._answers_taken[run] = 0
            for record in rest:
                view.apply(record.data)
            self._forget_old()
        self._views.move_to_end(run)
        self.catch_up(view)
        return view

    def _forget_old(self) -> None:
        for run in list(self._views)[: -_REMEMBERED or None]:
            if run not in self._listeners and run not in self._driving:
                del self._views[run], self._answers_taken[run]

    def catch_up(self, view: TaskView) -> None:
        """A run that is driven here reports by itself, in order with its unrecorded progress."""
        if view.id not in self._driving and not view.ended:
            for record in self.store.read_checked(view.id, self.store.record(view.id, view.seq)):
                self._tell(view, view.apply(record.data))
        for data in self.answers(view.id)[self._answers_taken[view.id] :]:
            self._answers_taken[view.id] += 1
            self._tell(view, view.take_answer(data))

    def answers(self, run: str) -> list[A2AAnswerRecord]:
        return self.chain.refresh().of_kind(A2AAnswerRecord, run)

    def _tell(self, view: TaskView, updates: list[Update]) -> None:
        for update in updates:
            for listener in list(self._listeners.get(view.id, ())):
                listener(update)

    def listen(self, view: TaskView, listener: Listener) -> Callable[[], None]:
        """Returns the way to stop."""
        self._listeners.setdefault(view.id, []).append(listener)

        def stop() -> None:
            self._listeners[view.id].remove(listener)
            if not self._listeners[view.id]:
                del self._listeners[view.id]

        return stop

    @contextlib.contextmanager
    def following(self, view: TaskView) -> Iterator[asyncio.Queue[Update]]:
        queue: asyncio.Queue[Update] = asyncio.Queue()
        stop = self.listen(view, queue.put_nowait)
        try:
            yield queue
        finally:
            stop()

    def drive(self, launch: Launch) -> TaskView:
        view = self.find(launch.run_id)
        assert view is not None
        self._driving[view.id] = launch, asyncio.ensure_future(self._drive(launch, view))
        return view

    async def _drive(self, launch: Launch, view: TaskView) -> None:
        loop = asyncio.get_running_loop()

        def hear(data: RunRecord) -> None:
            if data["chain"] == view.id and data.get("seq", view.seq + 1) == view.seq + 1:
                self._tell(view, view.apply(data))

        def observe(data: Any) -> None:  # tools' threads call this too
            with contextlib.suppress(RuntimeError):
                loop.call_soon_threadsafe(hear, data)

        try:
            await launch.drive(observer=observe)
            self._scheduler.left(view.id)
        except Exception as error:
            self._put_off(view.id, error)
        finally:
            loop.call_soon(self._driving.pop, view.id)  # after the reports that are on their way

    def _put_off(self, run: str, error: Exception) -> None:
        log.warning("Task %s cannot go on for now: %s", run, error)
        self._scheduler.failed(run)

    def wake(self, run: str) -> None:
        """Have a run take in what the lab chain says. One that another process has hears of it there."""
        if run in self._driving:
            if session := self._driving[run][0].session:
                session.nudge()
            return
        try:
            if launch := self._scheduler.take(run):
                self.drive(launch)
        except Error as error:
            self._put_off(run, error)

    async def sweep(self) -> None:
        """Go on with tasks that were cut off or decided, and follow those that other processes drive."""
        while True:
            try:
                for run in self._scheduler.due():
                    self.wake(run)
                for run in self._listeners.keys() - self._driving.keys():
                    self.catch_up(self._views[run])
            except Error as error:
                log.warning("%s", error)
                await asyncio.sleep(_RETRY)
            await asyncio.sleep(_SWEEP)

    async def leave(self) -> None:
        """Let world-changing calls end, and leave the rest for the next start."""
        await asyncio.sleep(0)
        driven = list(self._driving.values())
        for launch, _ in driven:
            if launch.session is not None:
                launch.session.leave()
        await asyncio.gather(*(task for _, task in driven), return_exceptions=True)
