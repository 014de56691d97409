"""tests/facility runs jobs on a real Slurm. The page's own partition and account exist on none."""

import os
import sys
from pathlib import Path

RUN = """
    @lw.agent
    async def study():
        return await CALL

    run = lw.Lab().run(study)
    print(run.status, run.calls()[0]["cost"])
"""
ON_PARSL = """
    @lw.tool(effect="sandboxed", executor=parsl)
    def square(n: int) -> int:
        return n * n
"""


def test_the_executors_of_the_page_run_a_call(page, tmp_path):
    from distributed import LocalCluster

    clusters = page("clusters")
    Path("alloy.xyz").touch()
    body = RUN.replace("CALL", "relax(lw.File('alloy.xyz'))")
    assert clusters.run(after=body, env={"LABWARDEN_SLURM": "local"}) == "completed {'gpu_hours': 24.0}\n"

    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    scheduler = {"scheduler_file": str(tmp_path / "scheduler.json")}
    with LocalCluster(n_workers=1, processes=False, local_directory=tmp_path, scheduler_kwargs=scheduler, **loopback):
        printed = clusters.run(before="import labwarden as lw", after=RUN.replace("CALL", "simulate(300)"))
    assert printed == "completed {}\n"

    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    body = ON_PARSL + RUN.replace("CALL", "square(3)") + "    parsl.shutdown()"
    assert clusters.run(before="import labwarden as lw", after=body, env=path) == "completed {}\n"
