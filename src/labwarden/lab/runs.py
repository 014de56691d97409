"""`Lab` methods that start, resume, cancel and undo runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from labwarden.errors import BadInput, Error, NotOwner
from labwarden.lab.base import ContractSource, LabBase, read_contract
from labwarden.lab.run import Run
from labwarden.ledger.index import ENDED
from labwarden.ledger.records import Fields

if TYPE_CHECKING:
    from labwarden.define.agents import Agent
    from labwarden.runs.launch import Launch


class DriveOptions(TypedDict, total=False):
    #: Stay live while people decide, instead of returning as `waiting`.
    wait: bool
    #: Hears each record once it is durable. It must not block or raise.
    observer: Callable[[Fields], None] | None


class RunOptions(DriveOptions, total=False):
    #: Runs of one campaign share a budget. By default a run is its own campaign.
    campaign: str | None
    seed: int | None
    #: Further rules for this run, as `lw.narrow` takes them.
    narrow: Mapping[str, Any] | None
    #: Use stand-ins for world-changing tools.
    dry_run: bool
    #: Hold the first call, to step through the run from its start.
    paused: bool
    #: Somebody who may not decide this run's requests, such as a remote caller.
    requester: str | None
    #: Only check and record the run, for `resume` or a worker that has its file.
    detach: bool


def check_detached(detach: bool | None, wait: bool | None) -> None:
    if detach and wait:
        raise BadInput("A detached run goes on in another process. Follow it with `labwarden status --watch`.")


def _block_on(work: Any) -> Any:
    from labwarden.runs.sync import block_on

    return block_on(work)


class Running(LabBase):
    def _create(self, agent: Agent[..., Any] | str, input: Mapping[str, Any] | None, options: RunOptions) -> Launch:
        from labwarden.runs.launch import Draft, Launch
        from labwarden.trust.contract_file import read_narrowing

        for option in options.keys() - RunOptions.__annotations__.keys():
            way = "it as `lw.Lab(contract=...)`" if option == "contract" else "the agent's arguments in `input=`"
            raise BadInput(f"A run has no option {option!r}. Give {way}.")
        check_detached(options.get("detach"), options.get("wait"))
        campaign = options.get("campaign")
        draft = Draft.of(agent, input, read_contract(self.contract), campaign=campaign, seed=options.get("seed"))
        if rules := options.get("narrow"):
            draft.more["narrow"] = read_narrowing(rules).model_dump(mode="json", exclude_defaults=True)
        if options.get("dry_run"):
            draft.more["mode"] = "rehearse"
        if options.get("paused"):
            draft.more["paused"] = True
        if options.get("requester"):
            draft.more["requester"] = options["requester"]
        person = self._person("run", create=True)
        return Launch.create(self._chain(), draft, person.signature())

    async def _drive(self, launch: Launch, options: Mapping[str, Any]) -> Run:
        if options.get("detach"):
            launch.release()
        else:
            await launch.drive(options.get("wait", False), options.get("observer"))
        return Run(self._store, launch.run_id)

    async def arun(
        self,
        agent: Agent[..., Any] | str,
        input: Mapping[str, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """As `run`, for async code."""
        return await self._drive(self._create(agent, input, options), options)

    def run(
        self,
        agent: Agent[..., Any] | str,
        input: Mapping[str, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """Run an agent, or `"FILE.py:AGENT"`, until it ends or only people can take it further."""
        run: Run = _block_on(self.arun(agent, input, **options))
        return run

    def start(
        self,
        agent: Agent[..., Any] | str,
        input: Mapping[str, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Run:
        """As `run`, but it returns at once. The run goes on in a thread, and stays live while people decide."""
        launch = self._create(agent, input, options)
        work = self._drive(launch, {"wait": True, **options})
        threading.Thread(target=_block_on, args=(work,), name=f"run {launch.run_id}", daemon=True).start()
        return Run(self._store, launch.run_id)

    async def aresume(
        self, run: str | Run, *, contract: ContractSource | None = None, **options: Unpack[DriveOptions]
    ) -> Run:
        """As `resume`, for async code."""
        from labwarden.runs.launch import Launch

        run_id, given = self._run_id(run), read_contract(contract or self.contract)
        person = self._person("run")
        if given is not None and given.origin.path != Run(self._store, run_id)._contract_file:
            person.require("admin")
        launch = Launch.reopen(self._chain(), run_id, given)
        return await self._drive(launch, options) if launch else Run(self._store, run_id)

    def resume(self, run: str | Run, *, contract: ContractSource | None = None, **options: Unpack[DriveOptions]) -> Run:
        """Replay the record and go on, under this lab's contract or else the run's own file as it is now."""
        resumed: Run = _block_on(self.aresume(run, contract=contract, **options))
        return resumed

    def _go_on(self, run: Run) -> bool:
        """Drive a run here under its own contract. False if another process has it, and so hears by itself."""
        from labwarden.runs.launch import Launch

        try:
            if launch := Launch.reopen(self._chain(), run.id):
                _block_on(launch.drive())
        except NotOwner:
            return False
        return True

    def due(self) -> list[Run]:
        """Runs that no process has, and that could go on: cut off, decided, or past a deadline."""
        from labwarden.runs.due import Agenda

        runs = [Run(self._store, row.id) for row in Agenda(self._chain()).due()] if self._exists else []
        return [run for run in runs if not (run.live or run._outside)]

    def resume_all(self) -> list[dict[str, Any]]:
        """Resume each due run under its own contract. Safe to call at any time, from any number of processes."""
        from labwarden.trust import courier

        reports = []
        for run in self.due():
            self._person("run")
            try:
                if self._go_on(run):
                    reports.append(run.to_json())
            except Error as error:  # one run whose file is gone must not hold up the others
                reports.append({**run.to_json(), "error": str(error), "skipped": True})
        if self._exists:
            courier.deliver(self._chain())
        return reports

    def cancel(self, run: str | Run, reason: str | None = None) -> Run:
        """Stop a run for good and withdraw its requests. A started world-changing call is still recorded."""
        found, person = Run(self._store, self._run_id(run)), self._person("steer")
        if found.status in ENDED:
            if found.status == "cancelled":
                return found
            raise BadInput(f"Run {found.id} has already {found.status}, so there is nothing to cancel.")
        self._store.tell({"kind": "cancel", "run": found.id, "reason": reason, **person.signature()})
        found.wait(timeout=2)  # a live run hears of it by itself
        self._go_on(found)
        return found

    def undo(self, run: str | Run, to: str | None = None) -> Run:
        """Take back a run's reversible calls, newest first, as far as the checkpoint `to`.

        The result of the run that this returns lists the calls `undone`, `failed`, and that it `cannot` undo.
        """
        from labwarden.runs.launch import undo_launch
        from labwarden.runtime.undo import undo_runs

        journal, person = self._journal(run), self._person("run")
        if not journal.ended:
            raise BadInput(f"Run {journal.run} could still go on. Cancel it first: labwarden cancel {journal.run}")
        if (lock := self._store.lock(journal.run)) is None:
            raise NotOwner(f"Another process is finishing or undoing run {journal.run}. Try again when it is done.")
        try:
            for earlier in undo_runs(journal):
                if not earlier.ended or earlier.begun:
                    raise BadInput(f"An undo of this run is under way. Go on with it: labwarden resume {earlier.run}")
            launch = undo_launch(self._chain(), journal, to, person.signature())
        finally:
            lock.release()
        undone: Run = _block_on(self._drive(launch, {}))
        return undone
