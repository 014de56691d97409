"""What each job of an executor asks Slurm for, and what an hour of that costs."""

from __future__ import annotations

import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from labwarden.errors import BadInput, needs_extra
from labwarden.execute.slurm.queue import JobState

# With these a job would be many, or on another cluster, or run again unasked, or sbatch would not return.
_UNWANTED = ("SBATCH_ARRAY_INX", "SBATCH_CLUSTERS", "SBATCH_REQUEUE", "SBATCH_WAIT")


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
        sizes = {"nodes": self.nodes, "cpus-per-task": self.cpus, **({"gpus-per-node": self.gpus} if self.gpus else {})}
        said = {"job-name": name, **sizes, **ours, **self.options}
        words = [f"--{option}" if value is True else f"--{option}={value}" for option, value in said.items()]

        class Executor(submitit.SlurmExecutor):
            def _make_submission_command(self, submission_file_path: Path) -> list[str]:
                """SBATCH_ACCOUNT and its kin come before a script's options, and only the command line before them."""
                unset = [word for variable in _UNWANTED for word in ("-u", variable)]
                return ["env", *unset, "sbatch", *words, str(submission_file_path)]

        executor = Executor(folder)
        executor.update_parameters(
            job_name=name,
            time=60,
            nodes=self.nodes,
            cpus_per_task=self.cpus,
            gpus_per_node=self.gpus or None,
            wckey=None,
            setup=[*self.setup, "", command],
            additional_parameters={**ours, **self.options},
        )
        for refused in folder.glob(".submission_file_*"):  # of an earlier try, at a submit limit
            refused.unlink()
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
