import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from waiting import until


@pytest.mark.sqlite_only
def test_a_kill_at_any_ledger_write_loses_nothing_and_repeats_nothing():
    driver = [sys.executable, Path(__file__).with_name("crash_workflow.py")]
    ended = subprocess.run(driver, capture_output=True, text=True)
    assert (ended.returncode, "Traceback" in ended.stderr) == (0, False), ended.stderr
    reports = [json.loads(line) for line in ended.stdout.splitlines()]
    assert len(reports) > 60
    for point, report in enumerate(reports):
        assert report == {
            "result": [4503, "yes", "finished"],
            "error": None,
            "world": ["cast", "heat 0", "heat 1", "heat 2", "job"],
            "lost": [],
            "runs": 1,
            "reserved": 0,
        }, f"killed at point {point}"


CLUSTER = """
import asyncio, os, pathlib, signal, time
import labwarden as lw

def wait_for(name):
    while not pathlib.Path(name).exists():
        time.sleep(0.1)

def note(line):
    with open("submitted.txt", "a") as stream:
        print(line, file=stream)

@lw.tool(effect=os.environ.get("EFFECT", "irreversible"), cost={"node_hours": 1})
def job(number: int) -> int:
    call = lw.call()
    if call.handle is None:
        note(number)
        call.save_handle({"job": number})
    wait_for("finish")
    return call.handle["job"]

@lw.tool(effect="irreversible")
def unlucky() -> str:
    note("unlucky")
    os.kill(os.getpid(), signal.SIGKILL)

@lw.tool(effect="irreversible")
def slow() -> str:
    note("slow")
    wait_for("finish")
    return "done"

@lw.agent(role="operator")
async def many():
    return sum(await asyncio.gather(*map(job, range(200))))

@lw.agent(role="operator")
async def one():
    return await unlucky()

@lw.agent(role="operator")
async def two():
    return [await slow(), await slow()]
"""


@pytest.fixture
def submitted(write):
    write("cluster.py", CLUSTER)
    rules = "{job: {approvals: 0}, unlucky: {approvals: 0}, slow: {approvals: 0}}"
    write("contract.yaml", f"version: 1\nagents: {{operator: {{tools: [job, unlucky, slow]}}}}\ntools: {rules}")
    log = write("submitted.txt", "")
    return lambda: log.read_text().split()


@pytest.mark.parametrize("effect", ["sandboxed", "irreversible"])
def test_after_a_reboot_resume_re_attaches_to_200_jobs(cli, lab, write, submitted, effect):
    process = cli.start("run", "cluster.py:many", "--contract", "contract.yaml", env={"EFFECT": effect})
    run = until(lab.runs, 200)[0]
    until(lambda: sum(begun.handle is not None for begun in run._journal.begun.values()) == 200, 200)
    process.kill()
    process.wait()
    write("finish", "")
    assert cli("resume", "--all", "--json", env={"EFFECT": effect}).json[0]["result"] == sum(range(200))
    assert (len(submitted()), lab.budget()[0]["spent"]) == (200, 200)


def test_a_crash_after_the_scheduler_accepts_asks_and_never_submits_again(cli, submitted):
    assert cli("run", "cluster.py:one", "--contract", "contract.yaml").code == -signal.SIGKILL
    (run,) = cli("runs", "--json").json
    assert cli("log", run["run"], "--json").json[0]["status"] == "in-doubt"
    assert [cli("resume", run["run"]).code for _ in range(2)] == [3, 3]
    (request,) = cli("inbox", "--json").json
    assert (request["kind"], request["tool"]) == ("in-doubt", "unlucky")
    assert cli("settle", request["id"], "--done", "job 4711").code == 0
    assert (cli("resume", run["run"], "--json").json["result"], submitted()) == ("job 4711", ["unlucky"])


def test_an_approval_outlives_the_process_that_asked_for_it(cli, lab, write, submitted):
    write("finish", "")
    process = cli.start("run", "cluster.py:two", "--wait")
    (request,) = until(lab.inbox, 200)
    process.kill()
    process.wait()
    assert cli("resume", request.run, "--json").json["waiting"] == [request.id]
    assert cli("approve", request.id).code == 0
    racing = [cli.start("resume", "--all") for _ in range(3)]
    assert 3 in [process.wait() for process in racing]
    assert submitted() == ["slow"]


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGINT, "paused"), (signal.SIGTERM, "running")])
def test_a_signal_records_the_action_under_way_and_starts_no_other(cli, lab, write, submitted, sent, status):
    process = cli.start("run", "cluster.py:two", "--contract", "contract.yaml")
    until(submitted, 200)
    process.send_signal(sent)
    assert "Ctrl-C again" in process.stderr.readline()
    write("finish", "")
    process.wait()
    (run,) = lab.runs()
    assert (run.status, run.calls()[0]["result"], submitted()) == (status, "done", ["slow"])
    assert sent == signal.SIGTERM or not lab.due()
    assert cli("resume", run.id, "--json").json["result"] == ["done", "done"]
