"""`Lab` methods that start, resume, cancel and undo runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, TypeVar, Unpack, cast

from labwarden.errors import Error, needs_extra
from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.runs.options import DriveOptions, PathLike, RunOptions
from labwarden.runs.scheduler import Scheduler
from labwarden.trust.contract_source import ContractSource
from labwarden.values.canonical import Row

if TYPE_CHECKING:
    from labwarden.define.agents import Agent
    from labwarden.define.tools import ToolOptions
    from labwarden.runs.guard import Guard


F = TypeVar("F", bound=Callable[..., object])


class Runs(LabBase):
    async def arun(
        self, agent: Agent[..., object] | str, input: Mapping[str, object] | None = None, **options: Unpack[RunOptions]
    ) -> Run:
        """As `run`, for async code."""
        from labwarden.runs.lifecycle import start

        return self.get(await start(self._access, agent, input, options))

    def run(
        self, agent: Agent[..., object] | str, input: Mapping[str, object] | None = None, **options: Unpack[RunOptions]
    ) -> Run:
        """Run an agent, or `"FILE.py:AGENT"`, until it ends or only people can take it further."""
        from labwarden.runs.sync import block_on

        return block_on(self.arun(agent, input, **options))

    def start(
        self, agent: Agent[..., object] | str, input: Mapping[str, object] | None = None, **options: Unpack[RunOptions]
    ) -> Run:
        """As `run`, but it returns at once. The run goes on in a thread, and stays live while people decide."""
        from labwarden.runs.lifecycle import start_in_thread

        return self.get(start_in_thread(self._access, agent, input, options))

    async def aresume(
        self, run: str | Run, *, contract: ContractSource | None = None, **options: Unpack[DriveOptions]
    ) -> Run:
        """As `resume`, for async code."""
        from labwarden.runs.lifecycle import resume

        return self.get(await resume(self._access, run, contract, options))

    def resume(self, run: str | Run, *, contract: ContractSource | None = None, **options: Unpack[DriveOptions]) -> Run:
        """Replay the record and go on, under this lab's contract or else the run's own file as it is now."""
        from labwarden.runs.sync import block_on

        return block_on(self.aresume(run, contract=contract, **options))

    def due(self) -> list[Run]:
        """Runs that no process has, and that could go on: cut off, decided, or past a deadline."""
        return [*map(self.get, Scheduler(self._access.chain()).due())] if self._access.exists else []

    def resume_all(self) -> list[Row]:
        """Resume each due run under its own contract. Safe to call at any time, from any number of processes."""
        from labwarden.trust import courier

        if not self._access.exists:
            return []
        scheduler, reports = Scheduler(self._access.chain()), []
        for run in map(self.get, scheduler.due()):
            self._access.person("run")
            try:
                if scheduler.go_on(run.id):
                    reports.append(run.to_json())
            except Error as error:  # one run whose file is gone must not hold up the others
                reports.append({**run.to_json(), "error": str(error), "skipped": True})
        courier.deliver(self._access.chain())
        return reports

    def cancel(self, run: str | Run, reason: str | None = None) -> Run:
        """Stop a run for good and withdraw its requests. A started world-changing call is still recorded."""
        from labwarden.runs.lifecycle import cancel

        found = self.get(run)
        if cancel(self._store, found.id, self._access.person("steer"), reason):
            found.wait(timeout=2)  # a live run hears of it by itself
            Scheduler(self._access.chain()).go_on(found.id)
        return found

    def undo(self, run: str | Run, to: str | None = None) -> Run:
        """Take back a run's reversible calls, newest first, as far as the checkpoint `to`.

        The result of the run that this returns lists the calls `undone`, `failed`, and that it `cannot` undo.
        """
        from labwarden.runs.lifecycle import undo

        return self.get(undo(self._access, run, to))

    def work(
        self,
        *files: PathLike,
        concurrency: int = 32,
        patience: float | str = 15,
        grace: float | str = 20,
        host: str = "127.0.0.1",
        port: int | None = None,
    ) -> Row:
        """Be a worker for these workflow files until SIGTERM or Ctrl-C. It needs a process to itself.

        A worker that is silent for `patience` is replaced. One that drains gives computations `grace` to finish.
        """
        try:
            from labwarden.runs.workers.code import Code
            from labwarden.runs.workers.worker import Settings, Worker
        except ImportError as error:
            raise needs_extra("A worker", error.name, "worker") from None
        settings, code = Settings.read(concurrency, patience, grace, host, port), Code(files)
        self._access.person("run", create=True)
        return Worker(self._access.chain(), code, settings).run()

    def guard(
        self,
        function: F,
        *,
        agent: str = "assistant",
        campaign: str | None = None,
        wait: float | str | None = None,
        **options: Unpack[ToolOptions],
    ) -> F:
        """The same function, with each call gated and recorded. It takes the options of `@lw.tool`.

        A call blocks while a person decides, or raises `lw.Refused` with the code `pending` after `wait`.
        """
        from labwarden.runs.guard import Guard

        guard = self._guards.setdefault((agent, campaign), Guard(lambda: self._access, agent, campaign))
        return cast(F, guard.wrap(function, wait, options))

    @functools.cached_property
    def _guards(self) -> dict[tuple[str, str | None], Guard]:
        """By agent and campaign."""
        return {}

    def close(self) -> None:
        for guard in self._guards.values():
            guard.close()
        super().close()
