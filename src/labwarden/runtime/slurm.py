"""`executor=lw.Slurm(...)`: each call is a batch job, which outlives the process that submitted it."""

from __future__ import annotations

import math
import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from labwarden.errors import BadInput
from labwarden.runtime.context import CallContext
from labwarden.runtime.outcome import Outcome
from labwarden.runtime.slurm_queue import JobState
from labwarden.runtime.slurm_watch import Job, Watch
from labwarden.runtime.tools import Tool, check_amounts
from labwarden.values import units

# labwarden follows a job by these, so they are not the user's to set.
_RESERVED = {"array", "error", "job-name", "output", "requeue", "wait", "wrap", "clusters", "parsable"}


class Slurm:
    """`cpus`, `gpus` and `memory` are for each node. Other keywords go to sbatch, as in `qos="debug"`.

    `setup` is shell lines to run first, such as `module load`. Compute nodes must see `folder`, which by default
    is the call's work folder. `charge` is the cost of an hour of the job, where that is not simply its
    `hours`, `node_hours`, `core_hours` or `gpu_hours`.
    """

    def __init__(
        self,
        *,
        time: str = "1 h",
        nodes: int = 1,
        cpus: int = 1,
        gpus: int = 0,
        memory: str | None = None,
        setup: Sequence[str] | str = (),
        python: str | None = None,
        folder: str | os.PathLike[str] | None = None,
        charge: Mapping[str, float] | None = None,
        poll: float | str = "15 s",
        **sbatch: str | int | bool,
    ) -> None:
        options = {name.replace("_", "-"): value for name, value in sbatch.items() if value is not False}
        try:
            if not isinstance(time, str) or time.strip().replace(".", "").isdecimal():  # minutes, or seconds?
                raise ValueError(f'give the time with its unit, as in time="{time} min"')
            limit = time if ":" in time else math.ceil(units.seconds(time) / 60)  # Slurm's notation, or minutes
            self._watch = Watch(self, units.seconds(poll))
            self._charge = None if charge is None else check_amounts(charge)
            if not all(isinstance(count, int) for count in (nodes, cpus, gpus)) or min(nodes - 1, cpus - 1, gpus) < 0:
                raise ValueError("nodes and cpus are counts of one or more, and gpus of zero or more")
            for name in options.keys() & _RESERVED:
                raise ValueError(f"labwarden sets --{name} itself, so leave it out")
        except ValueError as error:
            raise BadInput(f"lw.Slurm: {error}.") from None
        self._gpus = gpus
        self._python = python or shlex.quote(sys.executable)
        self._folder = None if folder is None else Path(folder).expanduser().absolute()
        self._parameters = {
            "time": limit,
            "nodes": nodes,
            "cpus_per_task": cpus,
            "gpus_per_node": gpus or None,
            "mem": memory,
            "setup": [setup] if isinstance(setup, str) else list(setup),
            "wckey": None,
            "use_srun": False,  # the tool runs once, on the first node, and may call srun itself
            # Whether to run again is the ledger's decision. submitit's warning signal would kill job steps.
            "additional_parameters": {"no-requeue": True, "signal": "B:URG@1", **options},
        }

    def takes(self, context: CallContext) -> bool:
        """LABWARDEN_SLURM=local runs calls in this process, except one that is already a job."""
        return os.environ.get("LABWARDEN_SLURM") != "local" or context.handle is not None

    def start(self, context: CallContext, tool: Tool[Any], values: Mapping[str, Any], done: Future[Outcome]) -> None:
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

    def submit_job(self, job: Job) -> str:
        if shutil.which("sbatch") is None:
            raise BadInput("This host has no sbatch. Use a login node, or set LABWARDEN_SLURM=local to compute here.")
        try:
            import submitit
        except ImportError:
            raise BadInput("A Slurm job needs submitit. Install labwarden's `slurm` extra.") from None
        executor = submitit.SlurmExecutor(job.folder)
        executor.update_parameters(job_name=job.name, **self._parameters)
        # Its `submit` writes the task only after sbatch returns, so a crash between them would leave an empty job.
        command = f"exec {self._python} -u -m labwarden.runtime.slurm_job {shlex.quote(str(job.folder))}"
        return str(executor._submit_command(command).job_id)

    def rates(self, estimate: Mapping[str, float], state: JobState | None) -> dict[str, float]:
        """By unit, the cost of an hour of this job."""
        if self._charge is not None:
            return self._charge
        asked: Any = self._parameters
        nodes = state.nodes if state else asked["nodes"]
        cpus = state.cpus if state else nodes * asked["cpus_per_task"]
        usual = {"core_hours": cpus, **({"gpu_hours": nodes * self._gpus} if self._gpus else {})}
        known = {"hours": 1, "node_hours": nodes, "cpu_hours": cpus, **usual}
        return {unit: rate for unit, rate in known.items() if unit in estimate} or dict(usual)
