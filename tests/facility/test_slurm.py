"""Batch jobs on a real Slurm with one node."""

import os
import secrets
import shutil
import signal
from pathlib import Path

import pytest
import slurm_cluster
from waiting import until

import labwarden as lw
from labwarden.execute.slurm import queue

pytestmark = pytest.mark.sqlite_only
JOBS = int(os.environ.get("LABWARDEN_TEST_JOBS", 4))

FLOW = """
    import asyncio, os, sys, time
    from pathlib import Path
    import labwarden as lw

    cluster = lw.Slurm(time="10 min", cpus=2, OPTIONS)

    @lw.tool(name="NAME", effect="EFFECT", executor=cluster, cost={"core_hours": 5},
             retry=lw.Retry(1, on=("NodeFailure",)))
    def relax(case: str) -> str:
        with open("began", "a") as stream:
            stream.write(f"{case}\\n")
        if case == "raises":
            raise ArithmeticError("no convergence")
        if case == "crashes":
            print("out of luck in SCF step 7", file=sys.stderr, flush=True)
            os._exit(3)
        while case.startswith("long") and lw.call().attempt == 1 and not Path("go").exists():
            time.sleep(0.05)
        return f"{case} {os.environ['SLURM_JOB_ID']}"

    @lw.agent(role="operator")
    async def screen(cases: list[str]) -> list[str]:
        return [str(one) for one in await asyncio.gather(*map(relax, cases), return_exceptions=True)]
"""


@pytest.fixture(scope="module")
def cluster(needs):
    needs(not slurm_cluster.why_not(), slurm_cluster.why_not())
    cluster = slurm_cluster.Cluster()
    yield cluster
    cluster.close()


class Setting:
    def __init__(self, cluster, write, make_lab):
        self.cluster, self._write = cluster, write
        self.name = f"relax_{secrets.token_hex(3)}"
        rules = (
            f"agents: {{operator: {{autonomy: auto, tools: [{self.name}]}}}}\ntools: {{{self.name}: {{approvals: 0}}}}"
        )
        self.lab = make_lab(rules)

    def flow(self, options="", effect="sandboxed", poll=0.2):
        options = f"poll={poll}, {options}"
        self._write("flow.py", FLOW.replace("NAME", self.name).replace("OPTIONS", options).replace("EFFECT", effect))
        return "flow.py:screen"

    @property
    def jobs(self):
        return self.cluster.jobs(self.name)

    def wrap(self, program, script):
        """An environment in which this shell script stands before the real program, which it knows as $REAL."""
        self._write(f"bin/{program}", f"#!/bin/sh\nREAL={shutil.which(program)}\n{script}\n").chmod(0o755)
        return {"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}"}


@pytest.fixture
def slurm(cluster, write, make_lab, monkeypatch):
    monkeypatch.setenv("SLURM_CONF", str(cluster.conf))
    return Setting(cluster, write, make_lab)


def saved_jobs(run):
    return [
        begun.handle[0]["job"] for begun in run._journal.begun.values() if begun.handle and "job" in begun.handle[0]
    ]


def test_jobs_keep_their_errors_and_are_charged_the_hours_that_they_used(slurm):
    run = slurm.lab.run(slurm.flow(), {"cases": ["fine", "raises", "crashes"]})

    fine, raises, crashes = sorted(run.calls(), key=lambda call: call["path"])
    assert fine["result"] == f"fine {fine['job']['id']}" and len(slurm.jobs) == 3
    assert "(ArithmeticError): no convergence" in run.result[1]
    assert "Traceback" in Path(raises["job"]["stderr"]).read_text()
    assert "(JobFailed)" in run.result[2] and "out of luck in SCF step 7" in run.result[2]
    assert [call["return_code"] for call in (fine, raises, crashes)] == [0, 1, 3]
    assert fine["cost"] == {"core_hours": pytest.approx(2 * fine["job"]["seconds"] / 3600)}
    assert 0 < slurm.lab.budget()[0]["spent"] < 5


def test_a_node_failure_is_told_from_the_jobs_own_and_can_be_retried(slurm, lines):
    run = slurm.lab.start(slurm.flow(), {"cases": ["long"]})
    until(lambda: lines("began"))
    for state in ("DOWN", "RESUME"):
        slurm.cluster.ask("scontrol", "update", f"NodeName={slurm.cluster.node}", f"State={state}", "Reason=test")

    assert run.wait().status == "completed"
    (attempt,) = run._journal.results[f"screen/{slurm.name}#0"]["attempts"]
    assert (attempt["error"]["kind"], attempt["job"]["state"]) == ("NodeFailure", "NODE_FAIL")
    assert sorted(slurm.jobs.values()) == ["COMPLETED", "NODE_FAIL"]


def test_after_its_worker_dies_another_reattaches_to_every_job_and_submits_none_again(slurm, fleet, lines):
    cases = [f"long{n}" for n in range(JOBS)]
    run = slurm.lab.run(slurm.flow(effect="irreversible"), {"cases": cases}, detach=True)
    (first,) = fleet.ready(1, "flow.py")
    until(lambda: len(saved_jobs(run)) == JOBS and lines("began"), 300)
    first.kill()
    submitted = set(slurm.jobs)

    fleet.ready(1, "flow.py", env=slurm.wrap("squeue", 'echo "$@" >> polls; exec $REAL "$@"'))
    until(lambda: any(set(poll.rpartition("=")[2].split(",")) == submitted for poll in lines("polls")))
    Path("go").touch()
    until(lambda: run.status == "completed", 600)
    assert {result.split()[1] for result in run.result} == set(slurm.jobs) == submitted
    assert sorted(lines("began")) == sorted(cases) and slurm.lab.verify().ok


@pytest.mark.parametrize("accepted", [True, False])
def test_a_crash_around_sbatch_leaves_exactly_one_job(slurm, cli, lines, accepted):
    flow = slurm.flow("sbatch={'hold': True}" if accepted else "", effect="irreversible")
    crashing = slurm.wrap("sbatch", ('$REAL "$@"; ' if accepted else "") + "kill -9 $PPID")
    words = ("--input", '{"cases": ["fine"]}', "--contract", "contract.yaml")
    assert cli("run", flow, *words, env=crashing).code == -signal.SIGKILL
    (run,) = slurm.lab.runs()
    assert (len(slurm.jobs), saved_jobs(run)) == (accepted, [])

    resuming = cli.start("resume", run.id)
    if accepted:
        slurm.cluster.ask("scontrol", "release", *until(lambda: saved_jobs(run)))
    assert resuming.wait() == 0
    assert (list(slurm.jobs.values()), lines("began")) == (["COMPLETED"], ["fine"])


def test_a_cancel_stops_the_job_and_charges_only_what_it_used(slurm, lines):
    run = slurm.lab.start(slurm.flow(), {"cases": ["long"]})
    until(lambda: lines("began"))
    slurm.lab.cancel(run)

    assert run.wait().status == "cancelled"
    assert list(slurm.jobs.values()) == ["CANCELLED"] and slurm.lab.budget()[0]["spent"] < 5


def test_a_cancel_withdraws_an_irreversible_job_only_while_it_is_queued(slurm, lines):
    run = slurm.lab.start(slurm.flow("sbatch={'hold': True}", effect="irreversible"), {"cases": ["long0", "long1"]})
    started, queued = until(lambda: len(saved_jobs(run)) == 2 and saved_jobs(run))
    slurm.cluster.ask("scontrol", "release", started)
    until(lambda: lines("began"))
    slurm.lab.cancel(run)
    until(lambda: slurm.jobs[queued] == "CANCELLED")
    Path("go").touch()

    assert (run.wait().status, run.requests, len(lines("began"))) == ("cancelled", [], 1)
    assert sorted(call["status"] for call in run.calls()) == ["failed", "ok"]


def test_a_job_that_sbatch_refuses_costs_nothing_and_is_not_in_doubt(slurm):
    run = slurm.lab.run(slurm.flow('partition="absent"', effect="irreversible"), {"cases": ["fine"]})

    assert "(NotSubmitted)" in run.result[0] and "nvalid partition" in run.result[0]
    assert slurm.lab.budget()[0]["spent"] == 0


def test_jobs_outlast_a_controller_that_does_not_answer_and_then_has_forgotten_them(slurm, monkeypatch, lines):
    script = 'echo >> polls; [ -e go ] && exit 0; echo "Unable to contact slurm controller" >&2; exit 1'
    monkeypatch.setenv("PATH", slurm.wrap("squeue", script)["PATH"])
    run = slurm.lab.start(slurm.flow(), {"cases": ["fine"]})
    until(lambda: len(lines("polls")) > 1 and list(Path().rglob("report.json")))
    assert run.status == "running"
    Path("go").touch()

    assert (run.wait().result[0].split()[0], lines("began")) == ("fine", ["fine"])


def test_with_no_slurm_the_same_tool_says_so_and_runs_at_home_only_when_told(lab, monkeypatch):
    @lw.tool(effect="sandboxed", executor=lw.Slurm())
    def where() -> int:
        return os.getpid()

    @lw.agent
    async def look() -> int:
        return await where()

    monkeypatch.setenv("PATH", "")
    assert "LABWARDEN_SLURM=local" in lab.run(look).error
    monkeypatch.setenv("LABWARDEN_SLURM", "local")
    assert lab.run(look).result == os.getpid()


def test_once_the_queue_has_forgotten_a_job_the_accounts_say_how_it_ended_and_what_it_used(slurm, monkeypatch, lines):
    monkeypatch.setenv("PATH", slurm.wrap("squeue", "exit 0")["PATH"])  # at first the accounts lag behind, too
    run = slurm.lab.start(slurm.flow(), {"cases": ["crashes", "long"]})
    until(lambda: len(lines("began")) == len(saved_jobs(run)) == 2)
    crashed, cancelled = sorted(saved_jobs(run), key=int)
    until(lambda: slurm.cluster.ask("sacct", "-nXPo", "ElapsedRaw", "-j", cancelled).strip() not in ("", "0"))
    slurm.cluster.ask("scancel", cancelled)

    calls = {call["job"]["id"]: call for call in run.wait().calls()}
    assert (calls[crashed]["error_kind"], calls[crashed]["return_code"]) == ("JobFailed", 3)
    assert (calls[cancelled]["error_kind"], calls[cancelled]["job"]["hosts"]) == ("JobCancelled", slurm.cluster.node)
    assert calls[cancelled]["cost"] == {"core_hours": pytest.approx(2 * calls[cancelled]["job"]["seconds"] / 3600)}
    assert calls[cancelled]["job"]["seconds"] >= 1


def test_a_job_gets_its_gpus_and_setup_and_is_told_from_a_preempted_one(slurm, lines):
    flow = slurm.flow("""gpus=2, folder="100% sure", setup='echo "$CUDA_VISIBLE_DEVICES" > gpus'""")
    run = slurm.lab.start(flow, {"cases": ["long"]})
    until(lambda: lines("began"))
    slurm.cluster.ask("sbatch", "--partition=urgent", "--cpus-per-task=8", "--output=/dev/null", "--wrap=true")

    (call,) = run.wait().calls()
    assert (call["error_kind"], lines("gpus")) == ("Preempted", ["0,1"])
    assert Path(call["job"]["stderr"]).is_relative_to(Path("100% sure").absolute())
    assert "PREEMPTION" in call["error"]


def test_a_cancel_spares_another_job_that_has_been_given_the_same_id(slurm, monkeypatch, lines):
    script = '$REAL "$@" | if [ -e reused ]; then sed s/relax/other/; else cat; fi'
    monkeypatch.setenv("PATH", slurm.wrap("squeue", script)["PATH"])
    run = slurm.lab.start(slurm.flow(poll=600), {"cases": ["long"]})
    (job,) = until(lambda: lines("began") and saved_jobs(run))
    Path("reused").touch()
    slurm.lab.cancel(run).wait()
    Path("go").touch()
    until(slurm.cluster.is_idle)
    assert slurm.cluster.jobs("other")[job] == "COMPLETED"


def test_accounting_lines_of_long_and_wide_jobs_are_read():
    """Scripted after sacct's manual."""
    killed, failed = queue.parse("7|CANCELLED by 1000|1-02:03:04|64|2|0:15|n[1-2]|a|b\n8|FAILED|05:00|1|1|2:0|n1|c")
    assert (killed.state, killed.seconds, killed.return_code, killed.name) == ("CANCELLED", 93784, 143, "a|b")
    assert (failed.seconds, failed.return_code, failed.has_ended) == (300, 2, True)


@pytest.mark.parametrize(
    "options",
    [{"time": "soon"}, {"time": 60}, {"cpus": 0}, {"sbatch": {"array": "1-9"}}, {"memory": 64}, {"charge": {"su": -1}}],
)
def test_options_that_cannot_work_are_refused_as_the_workflow_loads(options):
    with pytest.raises(lw.BadInput, match=r"lw\.Slurm"):
        lw.Slurm(**options)


@pytest.mark.parametrize(("time", "limit"), [('time="10 min", ', "10:00"), ("", "9:00")])
def test_what_the_code_says_comes_before_the_environment(slurm, monkeypatch, time, limit):
    theirs = {"PARTITION": "nowhere", "JOB_NAME": "mine", "ARRAY_INX": "0-3", "TIMELIMIT": "9", "ACCOUNT": "other"}
    for name, value in theirs.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    slurm.wrap("sbatch", 'echo "$@" > submitted; exec $REAL "$@"')
    monkeypatch.setenv("PATH", slurm.wrap("squeue", 'echo "$@" >> polls; exec $REAL "$@"')["PATH"])
    flow = slurm.flow('partition="main", account="ours"')
    Path("flow.py").write_text(Path("flow.py").read_text().replace('time="10 min", ', time))
    run = slurm.lab.run(flow, {"cases": ["fine"]})
    assert all(f"--user={os.getuid()}" in line for line in Path("polls").read_text().splitlines())
    (job,) = slurm.jobs
    assert run.result == [f"fine {job}"]
    assert slurm.cluster.ask("squeue", "-h", "--states=all", "-j", job, "-o", "%l").strip() == limit
    assert "--account=ours" in Path("submitted").read_text()  # this cluster has no accounts to bill


AT_MOST = """
if [ "$(squeue -h -t pending,running | wc -l)" -ge %d ]; then
  echo refused >> refusals
  echo "sbatch: error: QOSMaxSubmitJobPerUserLimit" >&2; exit 1
fi
exec $REAL "$@"
"""


def test_at_a_submit_limit_further_calls_wait_their_turn(slurm, monkeypatch):
    monkeypatch.setenv("PATH", slurm.wrap("sbatch", AT_MOST % 1)["PATH"])
    run = slurm.lab.run(slurm.flow(), {"cases": ["fine", "fine", "fine"]})
    assert Path("refusals").exists()
    assert sorted(run.result) == sorted(f"fine {job}" for job in slurm.jobs)
    assert len(slurm.jobs) == 3


def test_a_limit_that_no_job_s_end_can_lift_fails_the_call(slurm, monkeypatch):
    until(slurm.cluster.is_idle)
    monkeypatch.setenv("PATH", slurm.wrap("sbatch", AT_MOST % 0)["PATH"])
    (failure,) = slurm.lab.run(slurm.flow(), {"cases": ["fine"]}).result
    assert "(NotSubmitted)" in failure and "QOSMaxSubmitJobPerUserLimit" in failure
