"""Tools on a process pool, on Dask and on Parsl. The clusters are real, and listen on loopback only."""

import builtins
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

FLOW = """
    import asyncio, builtins, os
    from dataclasses import dataclass
    from pathlib import Path
    import numpy as np
    import pydantic
    import labwarden as lw
    from neighbour import double

    with open(Path(__file__).with_name("loaded"), "a") as stream:
        stream.write(f"{os.getpid()}\\n")
    cluster = builtins.cluster_under_test

    class Alloy(pydantic.BaseModel):
        name: str

    @dataclass
    class Relaxed:
        name: str
        forces: np.ndarray
        pid: int

    class Unconverged(ValueError):
        pass

    def relax_locally(alloy):
        return Relaxed(alloy.name, double(np.arange(3.0)), os.getpid())

    @lw.tool(effect="sandboxed", executor=cluster, cost={"core_hours": 9}, retry=lw.Retry(1, on=(Unconverged,)))
    def relax(alloy: Alloy) -> Relaxed:
        lw.call().charge(core_hours=1)
        if alloy.name == "hard" and lw.call().attempt == 1:
            raise Unconverged("try again")
        if alloy.name == "bad":
            Alloy(name=["no potential"])
        return relax_locally(alloy)

    @lw.tool(effect="irreversible", executor=cluster)
    async def pour(mould: str) -> str:
        with open(Path(__file__).with_name("poured"), "a") as stream:
            stream.write(f"{mould}\\n")
        if mould == "shut":
            raise lw.NotDone("the mould is shut")
        if mould == "fatal":
            os._exit(1)
        return lw.call().key

    @lw.agent(role="operator")
    async def screen(moulds: list[str]) -> dict:
        alloys = [Alloy(name=name) for name in ("easy", "hard", "bad")]
        relaxed = await asyncio.gather(*map(relax, alloys), return_exceptions=True)
        poured = await asyncio.gather(*map(pour, moulds), return_exceptions=True)
        assert all(type(one) is Relaxed for one in relaxed[:2])
        return {"relaxed": relaxed[:2], "failed": str(relaxed[2]), "poured": list(map(str, poured))}
"""
CONTRACT = "agents: {operator: {autonomy: auto, tools: [relax, pour]}}\ntools: {pour: {approvals: 0}}"


@pytest.fixture
def process_pool():
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        yield pool


@pytest.fixture
def dask(tmp_path):
    from distributed import Client, LocalCluster

    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        mock.patch.dict(os.environ),  # it leaves its workers' settings there, such as PYTHONHASHSEED
        LocalCluster(n_workers=1, threads_per_worker=2, local_directory=tmp_path, **loopback) as cluster,
        Client(cluster, timeout=120) as client,
    ):
        yield client.get_executor()  # its default, which merges equal tasks


@pytest.fixture
def parsl(tmp_path, monkeypatch):
    from parsl import Config, HighThroughputExecutor
    from parsl.concurrent import ParslPoolExecutor

    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    pool = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1)
    config = Config([pool], run_dir=str(tmp_path / "runinfo"), usage_tracking=0, initialize_logging=False)
    with ParslPoolExecutor(config) as executor:
        yield executor


@pytest.fixture
def run_on(make_lab, write, monkeypatch, request):
    def run_on(cluster, moulds):
        monkeypatch.setattr(builtins, "cluster_under_test", request.getfixturevalue(cluster), raising=False)
        monkeypatch.setattr(sys, "path", list(sys.path))
        write("neighbour.py", "def double(x): return 2 * x")
        return make_lab(CONTRACT).run(f"{write('flow.py', FLOW)}:screen", {"moulds": moulds})

    return run_on


@pytest.mark.sqlite_only
@pytest.mark.parametrize("cluster", ["process_pool", "dask", "parsl"])
def test_a_tool_behaves_on_a_cluster_as_it_does_at_home(run_on, cluster, lines):
    run = run_on(cluster, ["bar", "bar", "shut"])

    assert run.status == "completed", run.error
    result = run.result
    assert [one.name for one in result["relaxed"]] == ["easy", "hard"]
    assert all(one.pid != os.getpid() and np.array_equal(one.forces, [0, 2, 4]) for one in result["relaxed"])
    assert result["failed"].startswith("relax failed (ValidationError)") and "no potential" in result["failed"]
    assert len(set(result["poured"])) == 3 and "the mould is shut" in result["poured"][2]
    assert sorted(lines("poured")) == ["bar", "bar", "shut"]
    assert sum(call["cost"].get("core_hours", 0) for call in run.calls()) == 4
    assert lines("loaded") == [str(os.getpid())]  # or each worker would start a cluster of its own


@pytest.mark.sqlite_only
def test_an_irreversible_call_is_not_repeated_when_dask_replaces_the_worker_that_had_it(run_on, lines):
    run = run_on("dask", ["fatal"])

    (request,) = run.requests
    assert (request.kind, lines("poured")) == ("in-doubt", ["fatal"])
    assert "tried to start this call again" in request.why[0]
