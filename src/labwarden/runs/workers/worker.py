"""A process that drives due runs. They share one event loop, so that clients made at import time work in all."""

from __future__ import annotations

import asyncio
import collections
import contextlib
import contextvars
import secrets
import signal
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from labwarden.define import loading
from labwarden.errors import BadInput, Error, NotOwner, StoreError
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import LateRecord, SubscriptionRecord
from labwarden.ledger.kinds.run import StartRecord
from labwarden.ledger.runs import ping
from labwarden.runs.launch import Launch
from labwarden.runs.options import read_duration
from labwarden.runs.scheduler import Scheduler
from labwarden.runs.workers.code import Code
from labwarden.runs.workers.monitor import Metrics, log, log_as_json, serve
from labwarden.runs.workers.queue import Engine
from labwarden.runs.workers.sweeper import Sweeper, worker_lock
from labwarden.runtime.session import Session, Setup
from labwarden.trust import courier
from labwarden.trust.actions import WORLD_CHANGING
from labwarden.trust.lab_chain import LabChain
from labwarden.trust.secrets import Redactor
from labwarden.values.canonical import Row, text_digest

_SWEEP = 0.5  # seconds between sweeps while nothing is announced
_STALLED = 60  # seconds without a turn of the event loop, or a sweep, that make the worker unhealthy


@dataclass(frozen=True)
class Settings:
    concurrency: int
    patience: float
    grace: float
    host: str
    port: int | None

    @classmethod
    def read(cls, concurrency: int, patience: float | str, grace: float | str, host: str, port: int | None) -> Settings:
        settings = cls(
            concurrency, read_duration(patience), 0 if grace in (0, "0") else read_duration(grace), host, port
        )
        if concurrency < 1 or not 1 <= settings.patience <= 86400:
            raise BadInput("A worker needs a concurrency of 1 or more, and a patience between a second and a day.")
        return settings


def _report_unrecorded(journal: Journal) -> None:
    """A worker that could not record a result still knows it, which spares a person from finding out.

    It goes in the lab chain as evidence, which the run's next owner weighs.
    """
    with contextlib.suppress(Error):  # unreported, the calls just stay in doubt
        unsettled = Journal.load(journal.store, journal.run).begun
        for path, begun in unsettled.items():
            entry = journal.results.get(path)
            if not (entry and begun.intent and entry.get("intent") == begun.intent["seq"]):
                continue
            if entry["status"] == "ok" and entry.get("effect") in WORLD_CHANGING and "settled_by" not in entry:
                with contextlib.suppress(Error):
                    journal.unpack(entry["result"])  # a large value was lost with its commit
                    late: LateRecord = {"kind": "late", "run": journal.run, "path": path, "intent": entry["intent"]}
                    journal.store.tell({**late, "value": [entry["result"]], "charged": entry.get("cost", {})})


class Worker:
    def __init__(self, chain: LabChain, code: Code, settings: Settings) -> None:
        self.id = f"{socket.gethostname().partition('.')[0]}-{secrets.token_hex(4)}"
        self._store, self._code, self._settings = chain.store, code, settings
        self._scheduler = Scheduler(chain, self._has_code_for)
        self._metrics = Metrics()
        self._sessions: set[Session] = set()
        self._taken: set[object] = set()
        self._counts: collections.Counter[str] = collections.Counter()
        self._complaints: dict[str, str] = {}
        self._stirred, self._draining, self._ended = threading.Event(), threading.Event(), threading.Event()
        self._turned = self._answered = self._swept = time.monotonic()

    def run(self) -> Row:
        """Returns once SIGTERM or Ctrl-C has drained the worker."""
        return asyncio.run(self._run())

    async def _run(self) -> Row:
        settings, self._loop = self._settings, asyncio.get_running_loop()
        log_as_json(self.id, Redactor(self._store.folder))
        self._store.signer  # noqa: B018  (a host that is not trusted must hear so now, not at its first run)
        loading.only = self._code.find
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.add_signal_handler(number, self._drain)
        server = None if settings.port is None else serve(settings.host, settings.port, self._metrics, self.health)
        presence = self._store.lock(worker_lock(self.id))
        try:
            await self._start()
            where = server and f"http://{settings.host}:{server.server_address[1]}"
            log("ready", store=self._store.location, concurrency=settings.concurrency, url=where)
            await self._turn_until(self._draining.is_set)
            stopping = threading.Thread(target=self._engine.stop, name="stopping", daemon=True)
            stopping.start()
            await self._turn_until(lambda: not self._taken)
            await asyncio.to_thread(stopping.join, 10)
        finally:
            self._ended.set()
            if presence is not None:
                presence.release()
            if server is not None:
                server.shutdown()
        log("drained", runs=dict(self._counts))
        return {"worker": self.id, "runs": dict(self._counts)}

    async def _start(self) -> None:
        settings = self._settings
        # A queue's limit is the same for all who listen to it, so only workers that are alike share one.
        queue = text_digest(f"{self._code.fingerprint} {settings.concurrency}")[7:23]
        self._engine = Engine(self._store, self.id, queue, settings.patience, self._take)
        self._store.forfeit_locks_after(settings.patience)
        self._keep("pulse", self._pulse, self._ended)
        while (first := self._store.lock("queue-setup")) is None:  # one worker at a time makes the queue's tables
            await asyncio.sleep(0.1)
        try:
            await asyncio.to_thread(self._engine.launch, settings.concurrency)
        except Exception as error:
            said = str(error).partition("\n")[0]
            raise StoreError(f"Cannot set up the queue in {self._store.location}: {said}. Check the rights.") from None
        finally:
            first.release()
        self._metrics.slots.set(settings.concurrency)
        depth = max(2 * settings.concurrency, 16)
        self._sweeper = Sweeper(self._scheduler, self._engine, self._metrics, depth)
        for name, work in (("sweep", self._sweep), ("listen", self._listen), ("chores", self._do_chores)):
            self._keep(name, work, self._draining)

    async def _turn_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._turned = time.monotonic()
            await asyncio.sleep(0.2)

    def _drain(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            self._loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)  # a second signal ends the process, as a crash would
        log("draining", runs=sorted(session.journal.run for session in self._sessions))
        self._draining.set()
        for session in self._sessions:
            session.leave(patience=self._settings.grace)

    def health(self) -> Row:
        now = time.monotonic()
        problems = {
            "draining": self._draining.is_set(),
            "store unreachable": now - self._answered > max(self._settings.patience, 2),
            "queue unreachable": now - self._swept > _STALLED,
            "event loop blocked": now - self._turned > _STALLED,
        }
        status = next((name for name, is_so in problems.items() if is_so), "ok")
        return {"ok": status == "ok", "status": status, "worker": self.id, "runs": len(self._sessions)}

    # Side threads. Each outlasts any error, and logs it once.

    def _keep(self, name: str, work: Callable[[], None], until: threading.Event) -> None:
        def repeat() -> None:
            while not until.is_set():
                try:
                    work()
                    self._complaints.pop(name, None)
                except Exception as error:
                    if not until.wait(_SWEEP):
                        self._complain(name, f"{name} failed", error)

        threading.Thread(target=repeat, name=name, daemon=True).start()

    def _complain(self, about: str, event: str, error: Exception, **fields: str) -> bool:
        said = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        if is_new := self._complaints.get(about) != said:
            self._complaints[about] = said
            log(event, "error", error=said, **fields)
        return is_new

    def _pulse(self) -> None:
        ping(self._store)
        self._answered = time.monotonic()
        self._ended.wait(min(self._settings.patience / 4, 1))

    def _listen(self) -> None:
        with self._store.watch() as wait:
            while not self._draining.is_set():
                if wait(1):
                    self._stirred.set()

    def _sweep(self) -> None:
        self._stirred.clear()
        began = time.monotonic()
        self._sweeper.sweep()
        self._swept = time.monotonic()
        time.sleep(min(self._swept - began, _SWEEP))  # a flood of news must leave time for the runs
        self._stirred.wait(_SWEEP)

    def _has_code_for(self, start: StartRecord) -> bool:
        if why := self._code.why_not(self._store, start):
            log("run left", "warning", run=start["chain"], why=why)
        return why is None

    def _do_chores(self) -> None:
        if not self._draining.wait(5):
            self._engine.tidy()
            if self._scheduler.chain.refresh().of_kind(SubscriptionRecord):
                courier.deliver(self._scheduler.chain)

    # One run, in a thread of DBOS's.

    def _take(self, run: str) -> None:
        self._taken.add(token := object())
        try:
            if not self._draining.is_set() and self._scheduler.is_due(run):
                # A context of its own, or tools would find themselves inside a DBOS workflow.
                contextvars.Context().run(self._see_to, run)
        except Exception as error:
            self._scheduler.failed(run)
            self._metrics.runs.labels("error").inc()
            if self._complain(run, "run stuck", error, run=run) and isinstance(error, BadInput):
                with contextlib.suppress(Error):  # whoever queued it does not read this log
                    text = f"A worker cannot go on with run {run}: {error}"
                    self._store.tell({"kind": "notice", "topic": "alarm", "text": text})
        finally:
            self._taken.discard(token)
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self._offer_slot)

    def _see_to(self, run: str) -> None:
        if (launch := self._scheduler.take(run)) is None:
            return None
        log("run taken", run=run)
        try:
            asyncio.run_coroutine_threadsafe(self._drive(launch), self._loop).result()
        except (NotOwner, StoreError) as error:
            _report_unrecorded(launch.setup.journal)
            if isinstance(error, StoreError):
                raise
            self._metrics.runs.labels("lost").inc()
            return log("run lost", "warning", run=run, why="another process has taken it over")
        status = launch.setup.journal.status
        self._scheduler.left(run)
        self._complaints.pop(run, None)
        self._counts[status["status"]] += 1
        self._metrics.runs.labels(status["status"]).inc()
        return log("run released", run=run, status=status["status"])

    async def _drive(self, launch: Launch) -> None:
        def make(setup: Setup) -> Session:
            self._sessions.add(session := Session(setup))
            if self._draining.is_set():
                session.leave()
            return session

        try:
            with self._metrics.live.track_inprogress():
                await launch.drive(observer=self._metrics.observe, make=make)
        finally:
            self._sessions -= {launch.session}

    def _offer_slot(self) -> None:
        """DBOS frees the slot a moment after the workflow returns, and would then wait for its next poll."""
        for delay in (0.01, 0.05):
            self._loop.call_later(delay, self._engine.wake)
        self._loop.call_later(0.02, self._stirred.set)
