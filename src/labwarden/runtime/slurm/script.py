"""What each job of an executor asks Slurm for, and what an hour of that costs."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from labwarden.errors import BadInput, needs_extra
from labwarden.runtime.slurm.queue import JobState


def stderr_of(folder: Path, job_id: str) -> Path:
    return folder / f"{job_id}.err"


@dataclass(frozen=True)
class Script:
    nodes: int
    cpus: int
    gpus: int
    #: Further options of sbatch, by their long names.
    options: Mapping[str, str | int | bool]
    setup: list[str]
    python: str
    charge: dict[str, float] | None

    def submit(self, name: str, folder: Path) -> str:
        if shutil.which("sbatch") is None:
            raise BadInput("This host has no sbatch. Use a login node, or set LABWARDEN_SLURM=local to compute here.")
        try:
            import submitit
        except ImportError:
            raise needs_extra("A Slurm job", "submitit", "slurm") from None
        pattern = Path(str(folder).replace("%", "%%"))  # sbatch would fill in a % of the folder's own name
        logs = {"output": pattern / "%j.out", "error": stderr_of(pattern, "%j")}
        # Whether to run again is the ledger's decision. submitit's warning signal would kill job steps.
        ours = {"no-requeue": True, "signal": "B:URG@1", **logs}
        # submitit writes its task only after sbatch returns, so a crash between them would leave an empty job.
        # The script therefore becomes our own program before it comes to that task, which is a blank.
        command = f"exec {self.python} -u -m labwarden.runtime.slurm {shlex.quote(str(folder))}"
        executor = submitit.SlurmExecutor(folder)
        executor.update_parameters(
            job_name=name,
            nodes=self.nodes,
            cpus_per_task=self.cpus,
            gpus_per_node=self.gpus or None,
            wckey=None,
            setup=[*self.setup, "", command],
            additional_parameters={**ours, **self.options},
        )
        return str(executor.submit(int).job_id)

    def rates(self, estimate: Mapping[str, float], state: JobState | None) -> dict[str, float]:
        """By unit, the cost of an hour of this job."""
        if self.charge is not None:
            return self.charge
        nodes = state.nodes if state else self.nodes
        cpus = state.cpus if state else nodes * self.cpus
        usual = {"core_hours": cpus, **({"gpu_hours": nodes * self.gpus} if self.gpus else {})}
        known = {"hours": 1, "node_hours": nodes, "cpu_hours": cpus, **usual}
        return {unit: rate for unit, rate in known.items() if unit in estimate} or dict(usual)
