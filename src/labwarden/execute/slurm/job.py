"""A job's folder, and what the job does with it on a compute node."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from labwarden.execute.parcel import claim, perform
from labwarden.ledger.keys import write_durably

#: In a job's folder: the call, the link that names who took it, and how it ended.
PARCEL, TAKEN, REPORT = "call", "taken", "report.json"


def run_job(folder: Path) -> int:
    if not claim(folder / TAKEN, os.environ["SLURM_JOB_ID"]):
        print("This call was withdrawn, or another job has it.", file=sys.stderr)
        return 0
    report = perform((folder / PARCEL).read_bytes())
    write_durably(folder / REPORT, report.encode())
    failure = json.loads(report).get("traceback", "")
    sys.stderr.write(failure)
    return 1 if failure else 0
