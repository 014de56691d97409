import json
import os
import signal
from itertools import accumulate
from pathlib import Path

import pytest
from fleet import Fleet
from prometheus_client.parser import text_string_to_metric_families
from waiting import until

import labwarden as lw

FLOW = """
    import asyncio, os, sys, time
    from pathlib import Path
    import labwarden as lw

    def note(file, text):
        with open(file, "a") as stream:
            stream.write(f"{text}\\n")

    def hold(name):
        note("began", f"{name} {os.getpid()}")
        while not Path(f"go-{name}").exists():
            time.sleep(0.02)

    @lw.tool(effect="sandboxed", cost={"gpu_hours": 6})
    def simulate(name: str) -> str:
        hold(name)
        return name

    def did_it(name):
        return lw.Done(name) if Path("done").exists() else lw.NotDone

    @lw.tool(effect="irreversible", reconcile=did_it)
    def synthesize(name: str) -> str:
        hold(name)
        note("done", name)
        return name

    @lw.tool(effect="read")
    async def measure() -> None:
        note("use", f"{time.time()} 1")
        await asyncio.sleep(0.05)
        note("use", f"{time.time()} -1")

    @lw.agent(role="operator")
    async def compute(names: list[str]) -> list[str]:
        try:
            return [await simulate(name) for name in names]
        except lw.Refused as refusal:
            return [refusal.code]

    @lw.agent(role="operator")
    async def make(names: list[str]) -> list[str]:
        return [await synthesize(name) for name in names]

    @lw.agent(role="operator")
    async def survey() -> None:
        await asyncio.gather(measure(), measure())
"""
OPEN = """
    agents: {operator: {autonomy: auto, tools: [simulate, synthesize, measure]}}
    tools:
      synthesize: {approvals: 0}
"""


@pytest.fixture(autouse=True)
def flow(write):
    return write("flow.py", FLOW)


def go(*names):
    for name in names:
        Path(f"go-{name}").touch()


def holder(fleet, lines, name):
    """The worker in which the call of this name last began."""
    pids = until(lambda: [line.split()[1] for line in lines("began") if line.split()[0] == name])
    return next(worker for worker in fleet.workers if worker.pid == int(pids[-1]))


@pytest.mark.postgres_only
def test_a_detached_run_waits_as_rows_and_a_decision_wakes_it_on_another_worker(cli, lab, fleet, lines):
    go("a")
    queued = cli("run", "flow.py:make", "--input", '{"names": ["a"]}', "--detach", "--json")
    run = lab.get(queued.json["run"])
    assert (queued.code, run.status, run.live, run.waiting) == (0, "running", False, [])

    (first,) = fleet.ready(1, "flow.py")
    until(lambda: first.events("run released", run=run.id, status="waiting"))
    assert not run.live
    first.signal(signal.SIGTERM)
    second = fleet.start("flow.py").ready()
    assert first.process.wait() == 0
    lab.approve(run.waiting[0])

    until(lambda: second.events("run released", run=run.id, status="completed"))
    assert (run.result, lines("done"), lab.verify().ok) == (["a"], ["a"], True)
    code, page = second.get("/health")
    assert (code, json.loads(page)["status"]) == (200, "ok")
    families = text_string_to_metric_families(second.get("/metrics")[1])
    samples = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert samples["labwarden_runs_total", "completed"] == samples["labwarden_calls_total", "synthesize", "ok"] == 1
    assert second.get("/other")[0] == 404
    for worker in (first, second):
        assert len(worker.events()) == len(worker.text.splitlines())  # every line is JSON
        assert not worker.events(level="error")


def test_a_killed_workers_run_is_taken_over_and_its_action_settled_by_evidence(make_lab, fleet, lines):
    lab = make_lab(OPEN)
    run = lab.run("flow.py:make", {"names": ["a"]}, detach=True)
    workers = fleet.ready(2, "flow.py")
    victim = holder(fleet, lines, "a")
    victim.kill()
    go("a")

    until(lambda: run.status == "completed")
    (heir,) = set(workers) - {victim}
    assert heir.events("taking over", runs=[run.id])
    assert (len(lines("began")), lines("done"), lab.verify().ok) == (2, ["a"], True)


@pytest.mark.postgres_only
def test_a_frozen_worker_is_replaced_and_cannot_write_when_it_wakes(make_lab, fleet, lines):
    lab = make_lab(OPEN)
    run = lab.run("flow.py:make", {"names": ["a", "b"]}, detach=True)
    fleet.ready(2, "flow.py", "--patience", "3s")
    frozen = holder(fleet, lines, "a")
    frozen.signal(signal.SIGSTOP)

    # reconcile says "not done", which is true now, but the frozen worker may yet do it.
    until(lambda: run.status == "waiting" and not run.live)
    (request,) = run.requests
    assert (request.kind, len(lines("began"))) == ("in-doubt", 1)
    replaced = [record.hash for record in lab._store.read(run.id)]
    go("a", "b")
    frozen.signal(signal.SIGCONT)

    # What it saw reaches the run only as evidence, through the lab chain.
    until(lambda: frozen.events("run lost", run=run.id) and run.status == "completed")
    records = lab._store.read(run.id)
    assert [record.hash for record in records[: len(replaced)]] == replaced
    assert [record.data.get("settled_by") for record in records if record.kind == "result"] == ["tool", None]
    assert (run.result, lines("done"), len(lines("began")), lab.verify().ok) == (["a", "b"], ["a", "b"], 2, True)


@pytest.mark.postgres_only
def test_sigterm_lets_started_calls_end_and_starts_no_more(make_lab, fleet, lines):
    lab = make_lab(OPEN)
    acting = lab.run("flow.py:make", {"names": ["a", "b"]}, detach=True)
    computing = lab.run("flow.py:compute", {"names": ["c", "d"]}, detach=True)
    (worker,) = fleet.ready(1, "flow.py", "--grace", "10m")
    until(lambda: len(lines("began")) == 2)
    worker.signal(signal.SIGTERM)
    until(lambda: worker.events("draining"))
    code, page = worker.get("/health")
    assert (code, json.loads(page)["status"]) == (503, "draining")
    go("a", "b", "c", "d")

    assert worker.process.wait() == 0
    assert sorted(line[0] for line in lines("began")) == ["a", "c"]
    assert {run.id for run in lab.due()} == {acting.id, computing.id}
    lab.resume_all()
    assert sorted(line[0] for line in lines("began")) == ["a", "b", "c", "d"]
    assert (acting.result, computing.result) == (["a", "b"], ["c", "d"])


@pytest.mark.postgres_only
def test_budgets_places_and_rates_hold_across_workers(make_lab, fleet, lines):
    lab = make_lab(OPEN + "      measure: {max_concurrent: 1, rate: 4/s}\n    budget: {gpu_hours: 10}")
    workers = fleet.ready(2, "flow.py", "--concurrency", 3)
    jobs = [lab.run("flow.py:compute", {"names": [name]}, campaign="night", detach=True) for name in "abcde"]
    until(lambda: sorted(len(worker.events("run taken")) for worker in workers) == [2, 3] and lines("began"))
    go(*"abcde")
    until(lambda: all(run.status == "completed" for run in jobs))
    assert len(lines("began")) == 1
    assert sum(run.result == ["budget"] for run in jobs) == 4
    assert [(row["spent"], row["reserved"]) for row in lab.budget("night")] == [(6, 0)]

    surveys = [lab.run("flow.py:survey", detach=True) for _ in range(6)]
    until(lambda: all(run.status == "completed" for run in surveys))
    use = sorted(tuple(map(float, line.split())) for line in lines("use"))
    assert (len(use), max(accumulate(change for _, change in use))) == (24, 1)
    starts = sorted(one.data["at"] for run in surveys for one in lab._store.read(run.id) if one.kind == "intent")
    assert min(fifth - first for first, fifth in zip(starts, starts[4:], strict=False)) >= 0.999


@pytest.mark.sqlite_only
def test_a_run_queued_behind_a_call_in_doubt_goes_on_once_that_is_settled(make_lab, fleet, lines, write):
    write("flow.py", FLOW.replace(", reconcile=did_it", ""))
    lab = make_lab(OPEN.replace("{approvals: 0}", "{approvals: 0, max_concurrent: 1}"))
    first = lab.run("flow.py:make", {"names": ["a"]}, detach=True)
    fleet.ready(1, "flow.py")
    holder(fleet, lines, "a").kill()
    go("b")
    worker = fleet.start("flow.py")
    until(lambda: first.waiting)
    second = lab.run("flow.py:make", {"names": ["b"]}, detach=True)
    until(lambda: worker.events("run released", run=second.id, status="waiting"))

    lab.settle(first.waiting[0], "done", "a")
    until(lambda: second.status == "completed")
    assert lines("done") == ["b"]


@pytest.mark.postgres_only
def test_a_worker_runs_only_the_code_that_it_was_started_with(lab, fleet, write, flow, postgres, store):
    go("a")
    other = write("other.py", FLOW + "    note('loaded', os.getpid())")
    stranger = lab.run("other.py:compute", {"names": ["a"]}, detach=True)
    elsewhere = lab.run(f"{write('laptop/flow.py', FLOW)}:compute", {"names": ["a"]}, detach=True)
    waiting = lab.run("flow.py:make", {"names": ["a"]})
    (worker,) = fleet.ready(1, "flow.py")
    flow.write_text(other.read_text())
    edited = lab.run("flow.py:compute", {"names": ["a"]}, detach=True)
    lab.approve(waiting.waiting[0])

    until(lambda: len(worker.events("run left")) == 2 and waiting.status == elsewhere.status == "completed")
    assert "not started with" in worker.events("run left", run=stranger.id)[0]["why"]
    assert "Restart the worker" in worker.events("run left", run=edited.id)[0]["why"]
    assert set(Path("loaded").read_text().split()) == {str(os.getpid())}

    class Touches:
        def __reduce__(self):
            return os.mkdir, (str(Path("unpickled").absolute()),)

    from dbos import DBOSClient

    schema = store.partition("?schema=")[2] + "_queue"
    client = DBOSClient(system_database_url=store.partition("?")[0], dbos_system_schema=schema)
    try:
        (queue,) = client.list_queues()
        client.enqueue({"workflow_name": "labwarden.run", "queue_name": queue.name}, Touches())
        until(lambda: "never loads" in worker.text)
    finally:
        client.destroy()
    assert not Path("unpickled").exists()


@pytest.mark.sqlite_only
def test_a_run_that_kills_every_worker_is_set_aside(lab, fleet, write):
    sooner = "    if sweeper := sys.modules.get('labwarden.runs.workers.sweeper'): sweeper._MOST_TAKERS = 2"
    write("flow.py", FLOW.replace("hold(name)\n        return name", "os._exit(9)") + sooner)
    run = lab.run("flow.py:compute", {"names": ["a"]}, detach=True)
    for _ in range(2):
        assert fleet.start("flow.py").process.wait() == 9
    worker = fleet.start("flow.py")

    until(lambda: run.status == "paused")
    assert "2 workers died" in run.error
    assert [notice["run"] for notice in lab.notices() if notice["topic"] == "alarm"] == [run.id]
    assert lab.due() == [] and worker.process.poll() is None


@pytest.mark.sqlite_only
def test_a_run_with_a_broken_contract_raises_a_notice_and_goes_on_when_it_is_mended(make_lab, fleet):
    go("a")
    lab = make_lab(OPEN)
    run = lab.run("flow.py:compute", {"names": ["a"]}, detach=True)
    contract = Path("contract.yaml").read_text()
    Path("contract.yaml").write_text(contract + "\nbudgets: {}")
    fleet.ready(1, "flow.py")

    (notice,) = until(lambda: [notice for notice in lab.notices() if notice["topic"] == "alarm"])
    assert run.id in notice["text"] and "budgets" in notice["text"]
    Path("contract.yaml").write_text(contract)
    until(lambda: run.status == "completed")


def test_an_action_that_spans_a_restart_of_the_server_is_recorded(own_server, write, tmp_path, lines):
    lab = lw.Lab(write("contract.yaml", "    version: 1" + OPEN), own_server.url("lab"))
    run = lab.run("flow.py:make", {"names": ["a", "b"]}, detach=True)
    fleet = Fleet(own_server.url("lab"), tmp_path)
    try:
        (worker,) = fleet.ready(1, "flow.py", "--patience", "2s", env={"LABWARDEN_LOCK_TIMEOUT": "300"})
        holder(fleet, lines, "a")
        own_server.stop()
        go("a", "b")
        until(lambda: lines("done") and worker.get("/health")[0] == 503)
        assert len(lines("began")) == 1  # with no ledger, nothing more starts
        own_server.start()

        until(lambda: run.status == "completed" and worker.get("/health")[0] == 200)
        assert (lines("done"), lab.verify().ok) == (["a", "b"], True)
        assert own_server.password not in worker.text
    finally:
        fleet.close()
        lab.close()


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"files": ["absent.py"]}, "Cannot read the workflow"),
        ({"files": ["empty.py"]}, "has no agent"),
        ({"files": []}, "Name the workflow files"),
        ({"concurrency": 0}, "concurrency of 1 or more"),
        ({"patience": "soon"}, "soon"),
    ],
)
def test_a_worker_with_bad_input_says_why_and_makes_no_lab(lab, write, options, said):
    write("empty.py", "")
    options = dict(options)
    with pytest.raises(lw.BadInput, match=said):
        lab.work(*options.pop("files", ["flow.py"]), **options)
    assert not lab.store.exists
