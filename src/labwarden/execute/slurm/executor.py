"""`executor=lw.Slurm(...)`: each call is a batch job, which outlives the process that submitted it."""

from __future__ import annotations

import math
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

from labwarden.define.tools import BatchSystem, Tool, check_amounts
from labwarden.errors import BadInput
from labwarden.execute.attempt import Attempt
from labwarden.execute.outcome import Outcome
from labwarden.execute.slurm.script import Script
from labwarden.execute.slurm.watch import Job, Watch
from labwarden.values import units

# labwarden follows a job by these, so they are not the user's to set.
_RESERVED = {"array", "error", "job-name", "output", "requeue", "wait", "wrap", "clusters", "parsable"}
# The job is charged by these, so each is said in one way.
_KEYWORDS = {"time": "time", "nodes": "nodes", "cpus-per-task": "cpus", "gpus-per-node": "gpus", "mem": "memory"}


class _Unsaid(str):
    """A default, before which the person's own SBATCH_TIMELIMIT comes."""


_AN_HOUR = _Unsaid("1 h")


def _time_limit(time: str) -> str | int:
    """Slurm's own notation, or minutes."""
    if not isinstance(time, str) or time.strip().replace(".", "").isdecimal():  # minutes, or seconds?
        raise ValueError(f'give the time with its unit, as in time="{time} min"')
    return time if ":" in time else math.ceil(units.seconds(time) / 60)


def _megabytes(memory: str) -> str:
    """Slurm takes a bare number for megabytes, and no fraction. 0 is all of a node's memory."""
    if str(memory) == "0":
        return "0"
    if not (found := re.fullmatch(r"(\d+\.?\d*) *([MGT])(?:i?B)?", str(memory).strip(), re.IGNORECASE)):
        raise ValueError('give the memory with its unit, as in memory="64 GB"')
    return f"{math.ceil(float(found[1]) * 1024 ** 'MGT'.index(found[2].upper()))}M"


def _sbatch_options(given: Mapping[str, str | int | bool | None]) -> dict[str, str | int | bool]:
    named = ((name.lstrip("-").replace("_", "-"), value) for name, value in given.items())
    options = {name: value for name, value in named if value is not None and value is not False}
    for name in options.keys() & _RESERVED:
        raise ValueError(f"labwarden sets --{name} itself, so leave it out")
    for name in options.keys() & _KEYWORDS.keys():
        raise ValueError(f"give --{name} as the keyword `{_KEYWORDS[name]}`")
    return options


class Slurm(BatchSystem):
    """`cpus`, `gpus` and `memory` are for each node. `sbatch` holds any other option, as in `{"qos": "debug"}`.

    `setup` is shell lines to run first, such as `module load`. Compute nodes must see `folder`, which by default
    is the call's work folder. `charge` is the cost of an hour of the job, where that is not simply its
    `hours`, `node_hours`, `core_hours` or `gpu_hours`.
    """

    def __init__(
        self,
        *,
        time: str = _AN_HOUR,
        nodes: int = 1,
        cpus: int = 1,
        gpus: int = 0,
        memory: str | None = None,
        partition: str | None = None,
        account: str | None = None,
        sbatch: Mapping[str, str | int | bool] | None = None,
        setup: Sequence[str] | str = (),
        python: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        charge: Mapping[str, float] | None = None,
        poll: float | str = "15 s",
    ) -> None:
        try:
            if not all(isinstance(count, int) for count in (nodes, cpus, gpus)) or min(nodes - 1, cpus - 1, gpus) < 0:
                raise ValueError("nodes and cpus are counts of one or more, and gpus of zero or more")
            options = _sbatch_options({"partition": partition, "account": account, **(sbatch or {})})
            options |= {} if time is _AN_HOUR else {"time": _time_limit(time)}
            options |= {} if memory is None else {"mem": _megabytes(memory)}
            lines = [setup] if isinstance(setup, str) else list(setup)
            rates = None if charge is None else check_amounts(charge)
            script = Script(nodes, cpus, gpus, options, lines, python or shlex.quote(sys.executable), rates)
            self._watch = Watch(script, units.seconds(poll))
        except ValueError as error:
            raise BadInput(f"lw.Slurm: {error}.") from None
        self._folder = None if folder is None else Path(folder).expanduser().absolute()

    def _takes(self, context: Attempt) -> bool:
        """LABWARDEN_SLURM=local runs calls in this process, except one that is already a job."""
        return os.environ.get("LABWARDEN_SLURM") != "local" or context.handle is not None

    def _start(self, context: Attempt, tool: Tool[object], values: Mapping[str, object], done: Future[Outcome]) -> None:
        """Submit the call, or re-attach to the job that its handle names."""
        if (handle := context.handle) is None:
            parent = self._folder / context.run / context.folder_path.name if self._folder else context.folder_path
            name = f"{tool.name.replace(',', '_')}-{context.key[-12:]}-{context.attempt}"
            # Saved before sbatch runs, so that a crash at any moment leaves a way to find the job.
            context.save_handle(handle := {"name": name, "folder": str(parent / f"job-{context.attempt}")})
            may_be_queued = False
        else:
            may_be_queued = "job" not in handle
        folder = Path(handle["folder"])
        self._watch.add(Job(context, tool, values, done, handle["name"], folder, handle.get("job"), may_be_queued))
