import pytest
from openai_server import server  # noqa: F401

WORKFLOW = """
import asyncio
import labwarden as lw

@lw.tool(effect="sandboxed", cost={"gpu_hours": 2})
def dft(size: int, cutoff: float = 300) -> float:
    print("a tool's chatter")
    if size > 20 and cutoff < 400:
        raise RuntimeError("SCF did not converge")
    return size + 0.5

@lw.tool(effect="reversible", rehearse=lambda energy: "rehearsed")
def publish(energy: float) -> str:
    return "published"

@lw.agent(role="operator")
async def survey(sizes: list[int]):
    shift = await lw.knob("shift", 0.0, min=-1, max=1)
    found = await asyncio.gather(*map(dft, sizes), return_exceptions=True)
    lw.reason("The highest energy is the one to report.")
    return await publish(max(energy for energy in found if isinstance(energy, float)) + shift)
"""
CONTRACT = "budget: {gpu_hours: 20}\nagents: {operator: {tools: [dft, publish]}}"


@pytest.fixture
def lab(make_lab):
    return make_lab(CONTRACT)


@pytest.fixture
def target(write):
    return f"{write('survey.py', WORKFLOW)}:survey"


@pytest.fixture
def run(lab, target):
    return lab.run(target, {"sizes": [10, 20, 30]}).id


def test_failures_are_previewed_repaired_and_compared(cli, lab, run):
    repair = ("fork", run, "--failed", "--set", "dft.cutoff=520")
    assert "certain to make 1 calls, costing 2 gpu_hours" in cli(*repair, "--preview").out
    assert len(lab.runs()) == 1
    forked = cli(*repair, "--json")
    fixed = {"status": "completed", "result": "rehearsed", "error": None, "waiting": [], "executed": 1, "reused": 2}
    assert (forked.code, forked.json.items() >= fixed.items()) == (0, True)
    assert (
        "First divergence: survey/dft#2 (arguments) args.cutoff: 300.0 -> 520.0"
        in cli("diff", run, forked.json["run"]).out
    )


def test_a_rehearsed_result_is_marked_and_a_live_repeat_waits(cli, run):
    edit = ("fork", run, "--at", "survey/dft#0", "--result", "99.5")
    assert "REHEARSED, not really done (1): survey/publish#0" in cli(*edit).out
    assert cli(*edit, "--live", "--json").code == 3


def test_a_bad_edit_exits_with_2(cli, lab, run):
    ended = cli("fork", run, "--at", "survey/dtf#0", "--result", "1")
    assert (ended.code, "Did you mean 'survey/dft#0'" in ended.err, len(lab.runs())) == (2, True, 1)


def test_a_step_is_explained_and_a_budget_is_swept(cli, run):
    why = cli("why", run, "survey/publish#0").out
    assert "reason: The highest energy is the one to report." in why
    assert "same value as (inferred: energy)" in why
    assert cli("graph", run).out.startswith("digraph")
    assert "of the run's decisions, 1 hold, 3 change" in cli("what-if", run, "--budget", "10%").out
    assert "flips between budget.gpu_hours=3 and 4" in cli("what-if", run, "--sweep", "budget.gpu_hours=0..20").out


def test_replay_fails_once_the_code_no_longer_gives_the_record(cli, run, write):
    assert cli("replay", run, "--execute", "--json").json["ok"]
    write("survey.py", WORKFLOW.replace("max(energy", "min(energy"))
    ended = cli("replay", run)
    assert (ended.code, "survey.py has changed" in ended.out, "publish(energy=10.5)" in ended.out) == (1, True, True)


def test_a_run_is_stepped_edited_and_tuned_from_the_shell(cli, lab, target):
    run = lab.run(target, {"sizes": [10, 20, 30]}, paused=True).id
    first, second, _ = (held["id"] for held in cli("queue", run, "--json").json["queue"])
    assert cli("edit", first, '{"size": 15}').code == cli("drop", second).code == 0
    assert cli("knob", run, "shift", "-0.5", "--reason", "drift", "--json").json["value"] == -0.5
    assert cli("break", run, "publish").code == 0
    assert "publish(energy=15.5)" in cli("step", run).out
    assert cli("continue", run, "--json").json["result"] == "published"


def test_changing_one_of_200_alloys_runs_one_calculation_and_its_dependents(make_lab, needs):
    from importlib.util import find_spec

    needs(find_spec("lammps"), "LAMMPS is not installed")
    from labwarden.campaigns import CAMPAIGNS
    from labwarden.campaigns.alloys.cells import pool

    campaign, candidates = CAMPAIGNS["screen"], pool()[:200]
    lab = make_lab()
    lab.contract = campaign.contract
    run = lab.run(campaign.target, {"candidates": candidates})
    lab.approve(run.waiting)
    lab.resume(run)

    def new_calls(replacing):
        changed = [pool()[-3] if candidate == replacing else candidate for candidate in candidates]
        return [call["tool"] for call in lab.fork(run, input={"candidates": changed}).calls() if not call["reused"]]

    assert new_calls(candidates[0]) == ["relax"]
    assert new_calls("{formula} {lattice}".format(**run.result["best"][0])) == ["relax", "cast_ingot"]


def test_what_if_asks_a_model_named_on_the_command_line(cli, run, server):  # noqa: F811
    server.script.append("I would report the next highest.")
    served = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"}
    ended = cli("what-if", run, "--without", "publish", "--model", "openai-chat:small", env=served)
    assert "I would report the next highest." in ended.out
    assert "The highest energy is the one to report." in server.requests[0]["messages"][-1]["content"]
