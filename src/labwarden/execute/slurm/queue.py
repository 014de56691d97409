"""Asks Slurm about many jobs at once."""

from __future__ import annotations

import contextlib
import os
import re
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

_ENDED = {
    "BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT",
}  # fmt: skip
_BATCH = 1000


class Unanswered(Exception):
    """Slurm did not answer, which says nothing about any job."""


@dataclass(frozen=True)
class JobState:
    id: str
    name: str
    state: str
    seconds: float
    cpus: int
    nodes: int
    #: As a shell would give it: 128 + N for a job that signal N killed.
    return_code: int
    hosts: str

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


def _ask(*command: str) -> str:
    # A person's own defaults, such as SQUEUE_PARTITION, would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("SQUEUE_", "SCANCEL_"))}
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120, check=False)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unanswered(f"{command[0]}: {error}") from None
    if done.returncode and "Invalid job id" not in done.stderr:
        raise Unanswered(done.stderr.strip())
    return done.stdout


def _seconds(elapsed: str) -> float:
    """`[days-][hours:]minutes:seconds`. Slurm says INVALID while clocks disagree."""
    days, _, clock = elapsed.rpartition("-")
    parts = clock.split(":")
    if not all(part.isdecimal() for part in parts):
        return 0
    return float(int(days or 0) * 86400 + sum(int(part) * 60**place for place, part in enumerate(reversed(parts))))


def _return_code(text: str) -> int:
    """sacct gives `code:signal`, and squeue a status as wait(2) does."""
    code, colon, signal = text.partition(":")
    status = int(code) << 8 | int(signal) if colon else int(code)
    return 128 + (status & 0x7F) if status & 0x7F else status >> 8 & 0xFF


def parse(listing: str) -> list[JobState]:
    states = []
    try:
        for line in filter(None, listing.splitlines()):
            job, state, elapsed, cpus, nodes, code, hosts, name = (cell.strip() for cell in line.split("|", 7))
            counts = int(cpus), int(nodes.partition("-")[0]), _return_code(code)
            states.append(JobState(job, name.rstrip("|"), state.split()[0], _seconds(elapsed), *counts, hosts))
    except (ValueError, IndexError):
        raise Unanswered(f"cannot read {line!r}") from None
    return states


def _in_queue(*options: str) -> list[JobState]:
    columns = ("JobID", "State", "TimeUsed", "NumCPUs", "NumNodes", "exit_code", "NodeList", "Name")
    layout = ",".join(f"{column}:|" for column in columns)
    # Without a user, squeue fetches the whole cluster's jobs from the controller and picks ours from those.
    mine = f"--user={os.getuid()}"
    return parse(_ask("squeue", "--all", "--states=all", "--noheader", mine, f"--Format={layout}", *options))


def _in_accounts(ids: Sequence[str]) -> list[JobState]:
    """The queue forgets a job minutes after its end. A site need not keep accounts."""
    layout = "--format=JobIDRaw,State,Elapsed,AllocCPUS,NNodes,ExitCode,NodeList,JobName"
    with contextlib.suppress(Unanswered):
        listing = _ask("sacct", "--allocations", "--noheader", "--parsable2", layout, f"--jobs={','.join(ids)}")
        return [state for state in parse(listing) if state.has_ended]
    return []


def look_up(ids: Sequence[str]) -> dict[str, JobState]:
    """By id, the jobs that Slurm still knows."""
    found: dict[str, JobState] = {}
    for start in range(0, len(ids), _BATCH):
        batch = ids[start : start + _BATCH]
        found |= {state.id: state for state in _in_queue(f"--jobs={','.join(batch)}")}
        if forgotten := [job for job in batch if job not in found]:
            found |= {state.id: state for state in _in_accounts(forgotten)}
    return found


def find_named(names: Sequence[str]) -> dict[str, str]:
    """The ids of queued jobs, by name."""
    batches = (",".join(names[start : start + _BATCH]) for start in range(0, len(names), _BATCH))
    return {state.name: state.id for batch in batches for state in _in_queue(f"--name={batch}")}


def submit_limit(refusal: str) -> str | None:
    """The limit on queued jobs that sbatch names, such as QOSMaxSubmitJobPerUserLimit."""
    found = re.search(r"\w*(?:Max|Grp)SubmitJob\w*", refusal)
    return found[0] if found else None


def may_make_room(limit: str) -> bool:
    """Sites also shut an account with a limit of 0, and then no job's end helps."""
    is_shared = "Grp" in limit or "Account" in limit
    return is_shared or any(not state.has_ended for state in _in_queue())


def cancel(ids: Sequence[str]) -> None:
    _ask("scancel", "--quiet", *ids)
