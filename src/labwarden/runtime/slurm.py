"""What a job's script runs. Slurm keeps that script while the job is queued, so this name must not change."""

import sys
from pathlib import Path

from labwarden.execute.slurm.job import run_job

sys.exit(run_job(Path(sys.argv[1])))
