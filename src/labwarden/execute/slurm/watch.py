"""One thread submits, polls and cancels all the jobs of an executor.

A job runs its call only if it is first to claim the marker in its folder. So a job that was submitted twice runs
once, and by claiming the marker ourselves we make sure that a job never will.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from labwarden.define.tools import Tool
from labwarden.errors import Error
from labwarden.execute.attempt import Attempt
from labwarden.execute.outcome import Outcome
from labwarden.execute.parcel import claim, pack_call, read_report
from labwarden.execute.slurm import queue
from labwarden.execute.slurm.job import PARCEL, REPORT, TAKEN
from labwarden.execute.slurm.queue import JobState
from labwarden.execute.slurm.script import Script, stderr_of
from labwarden.ledger.keys import write_durably

_WITHDRAWN = "withdrawn"
_LAG = 90  # seconds that a shared file system may take to show a job's report, or the accounts to show its end
_POLLS_WHEN_FULL = 8  # between tries at a submit limit, unless a job of ours ends sooner
_FAILURES = {
    "NODE_FAIL": ("NodeFailure", "lost its node, through no fault of its own"),
    "BOOT_FAIL": ("NodeFailure", "could not boot its node, through no fault of its own"),
    "PREEMPTED": ("Preempted", "was preempted, through no fault of its own"),
    "TIMEOUT": ("JobTimeLimit", "reached its time limit"),
    "DEADLINE": ("JobTimeLimit", "reached its deadline"),
    "OUT_OF_MEMORY": ("OutOfMemory", "ran out of memory"),
    "CANCELLED": ("JobCancelled", "was cancelled"),
    "UNKNOWN": ("JobLost", "is no longer known to Slurm, and left no result"),
}


@dataclass(eq=False)
class Job:
    context: Attempt
    tool: Tool[object]
    values: Mapping[str, object]
    done: Future[Outcome]
    name: str
    folder: Path
    id: str | None
    #: An earlier process may have submitted it, and died before it saved the id.
    may_be_queued: bool
    is_stopping: bool = False
    #: It met a submit limit, and just then nothing was queued whose end could make room.
    seemed_shut_out: bool = False
    note: str = ""
    #: When it was first seen to have completed, or to be forgotten, with no report.
    report_due_since: float | None = None

    @property
    def taken_by(self) -> str | None:
        """The id of the job that started the call."""
        try:
            taker = os.readlink(self.folder / TAKEN)
        except OSError:
            return None
        return None if taker == _WITHDRAWN else taker

    def withdraw(self) -> bool:
        """True if the call has not started, and now never will."""
        try:
            return claim(self.folder / TAKEN, _WITHDRAWN) or os.readlink(self.folder / TAKEN) == _WITHDRAWN
        except OSError:  # with its folder gone, only a job that was never submitted is known not to have run
            return self.id is None and not self.may_be_queued

    def is_now(self, job_id: str) -> None:
        self.id, self.may_be_queued = job_id, False
        with contextlib.suppress(Error):  # the run has stopped, and its next owner finds the job by its name
            self.context.save_handle({"name": self.name, "folder": str(self.folder), "job": job_id})


class Watch:
    def __init__(self, script: Script, interval: float) -> None:
        self._script, self._interval = script, interval
        self._jobs: dict[Job, None] = {}
        self._turn = threading.Lock()
        self._stirred = threading.Event()
        self._is_running = False
        #: At a submit limit: when to try again, and what to tell of the calls that wait.
        self._full: tuple[float, str] | None = None

    def add(self, job: Job) -> None:
        self._follow(job)
        job.context.on_cancel(lambda: self._follow(job))  # it may have been dropped as its attempt ended

    def _follow(self, job: Job) -> None:
        with self._turn:
            self._jobs[job] = None
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._run, name="slurm", daemon=True).start()
        self._stirred.set()

    def _run(self) -> None:
        polled, complaint = float("-inf"), None
        while True:
            self._stirred.clear()
            with self._turn:
                self._jobs = dict.fromkeys(jobs := list(filter(_is_wanted, self._jobs)))
                if not jobs:
                    self._is_running = False
                    return
            # Somebody waits for a cancel, so its end is looked for sooner.
            gap = min(self._interval, 1) if any(job.context.cancelled for job in jobs) else self._interval
            try:
                self._submit([job for job in jobs if job.id is None])
                self._cancel([job for job in jobs if job.context.cancelled and job.id and not job.is_stopping])
                if time.monotonic() >= polled + gap:
                    polled = time.monotonic()
                    self._poll([job for job in jobs if job.id])
                complaint = None
            except Exception as error:  # the jobs run on, so we ask again
                polled = time.monotonic()
                if complaint != (complaint := str(error)):
                    logging.getLogger("labwarden.slurm").warning("Slurm does not answer, so jobs wait: %s", error)
            self._stirred.wait(max(polled + gap - time.monotonic(), 0))

    def _submit(self, jobs: list[Job]) -> None:
        unsure = [job for job in jobs if job.may_be_queued]
        queued = queue.find_named([job.name for job in unsure]) if unsure else {}
        for job in filter(_is_wanted, jobs):
            if found := job.taken_by or queued.get(job.name):
                job.is_now(found)
                continue
            if self._full and time.monotonic() < self._full[0] and not job.context.cancelled:
                self._tell_of_wait(job, self._full[1])
                continue
            try:
                job.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                if job.context.cancelled:
                    raise InterruptedError("the call was cancelled first")
                write_durably(job.folder / PARCEL, pack_call(job.context, job.tool, job.values))
                job.is_now(self._script.submit(job.name, job.folder))
                self._tell_of_wait(job, "")
            except Exception as error:
                if (limit := queue.submit_limit(str(error))) and self._waits_for_room(job, limit):
                    continue
                if job.withdraw():  # sbatch can fail after Slurm has accepted the job
                    job.context.charge(dict.fromkeys(job.context.estimate, 0))
                    said = " ".join(str(error).split())
                    job.done.set_result(Outcome.failure("NotSubmitted", said, not_done=True))
                elif not job.taken_by:
                    job.done.set_result(Outcome.failure("JobLost", f"its folder {job.folder} cannot be used: {error}"))

    def _waits_for_room(self, job: Job, limit: str) -> bool:
        """The last job may have ended since sbatch refused, so an empty queue is believed only the second time."""
        seemed, job.seemed_shut_out = job.seemed_shut_out, not queue.may_make_room(limit)
        if seemed and job.seemed_shut_out:
            return False
        pause = self._interval * (0.5 if job.seemed_shut_out else _POLLS_WHEN_FULL)
        self._full = time.monotonic() + pause, f"waits for room in Slurm's queue ({limit})"
        self._tell_of_wait(job, self._full[1])
        return True

    @staticmethod
    def _tell_of_wait(job: Job, note: str) -> None:
        if job.note != note:
            job.note = note
            with contextlib.suppress(Error):
                job.context.progress(note=note)

    def _cancel(self, jobs: list[Job]) -> None:
        # A world-changing call that has started is seen to its end.
        unwanted = [job for job in jobs if job.withdraw() or not job.context.changes_world]
        if ids := [state.id for state in _states(unwanted).values() if not state.has_ended]:
            queue.cancel(ids)
        for job in jobs:
            job.is_stopping = True

    def _poll(self, jobs: list[Job]) -> None:
        states = _states(jobs)
        for job in jobs:
            state = states.get(job)
            if state and not state.has_ended:
                continue
            if (taker := job.taken_by) and taker != job.id:
                job.is_now(taker)
                job.is_stopping = False
            elif not _awaits_report(job, state):
                try:
                    outcome = self._conclude(job, state)
                except Exception as error:
                    outcome = Outcome.failure("JobFailed", f"the report in {job.folder} cannot be read: {error!r}")
                job.done.set_result(outcome)
                self._full = None

    def _conclude(self, job: Job, state: JobState | None) -> Outcome:
        context, stderr = job.context, stderr_of(job.folder, str(job.id))
        ending, seconds = (state.state, state.seconds) if state else ("UNKNOWN", None)
        if (job.folder / REPORT).exists():
            text = (job.folder / REPORT).read_text()
            outcome = read_report(text, context)
            seconds = max(seconds or 0, json.loads(text).get("seconds", 0))
        else:
            kind, what = _FAILURES.get(ending, ("JobFailed", f"exited with code {state and state.return_code}"))
            where = f" on {state.hosts}" if state and state.hosts else ""
            outcome = Outcome.failure(kind, f"job {job.id}{where} {what}. {_tail(stderr)}", not_done=job.withdraw())
        if seconds is not None:  # else the estimate stands
            rates = self._script.rates(context.estimate, state)
            context.charge({unit: rate * seconds / 3600 for unit, rate in rates.items() if unit not in context.charged})
        about = {"id": job.id, "state": ending, "hosts": state and state.hosts, "seconds": seconds}
        outcome.fields["job"] = {**about, "stderr": str(stderr)}
        if state and state.return_code:
            outcome.fields["return_code"] = state.return_code
        with contextlib.suppress(OSError):
            (job.folder / PARCEL).unlink()
        return outcome


def _states(jobs: list[Job]) -> dict[Job, JobState]:
    """Slurm uses ids again, so a job with our id and another name is not ours."""
    found = queue.look_up([job.id for job in jobs if job.id])
    return {job: state for job in jobs if (state := found.get(job.id or "")) and state.name == job.name}


def _is_wanted(job: Job) -> bool:
    """A run that has left this process leaves its jobs running, for its next owner."""
    return not job.done.done() and (job.context.permitted or job.context.cancelled)


def _awaits_report(job: Job, state: JobState | None) -> bool:
    with contextlib.suppress(OSError):
        if REPORT in os.listdir(job.folder):  # listing makes NFS look again
            return False
    if (state is not None and state.state != "COMPLETED") or job.is_stopping:
        return False
    job.report_due_since = job.report_due_since or time.monotonic()
    return time.monotonic() < job.report_due_since + _LAG


def _tail(stderr: Path) -> str:
    try:
        with stderr.open("rb") as stream:
            stream.seek(max(stderr.stat().st_size - 2000, 0))
            text = stream.read().decode(errors="replace").strip()
    except OSError:
        return f"It wrote no log: if it started, check that compute nodes can write to {stderr.parent}."
    return f"{stderr} ends:\n{text}" if text else f"{stderr} is empty."
