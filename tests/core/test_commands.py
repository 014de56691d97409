import subprocess
import sys
from pathlib import Path

import pytest
import typer
from waiting import until

from labwarden.cli.app import build_app

WORKFLOW = """
import asyncio, subprocess
from typing import Annotated
import labwarden as lw

Kelvin = Annotated[float, lw.Unit("K")]
print("loading")

@lw.tool(effect="sandboxed", cost={"gpu_hours": 2}, check=lambda r: 0 <= r["yield"] <= 1)
def simulate(temperature: Kelvin) -> dict:
    subprocess.run(["echo", "a chatty solver"])
    return {"temperature": temperature, "yield": temperature / 500}

@lw.tool(effect="irreversible", cost={"lab_hours": 4})
def run_reactor(temperature: Kelvin) -> dict:
    return {"temperature": temperature}

@lw.agent(role="operator")
async def screen(temperatures: list[Kelvin]) -> dict:
    lw.label("Ni3Al\\x1b[2J")
    results = await asyncio.gather(*(simulate(t) for t in temperatures), return_exceptions=True)
    best = max((r for r in results if isinstance(r, dict)), key=lambda r: r["yield"])
    try:
        return await run_reactor(best["temperature"])
    except lw.Refused as refusal:
        return {"skipped": str(refusal)}

@lw.agent
async def asks():
    return [await lw.ask("How far?"), await lw.ask("Which face?", choices=["111"])]

async def plain():
    pass
"""
CONTRACT = """\
version: 1
budget: {gpu_hours: 1e3, lab_hours: 24}
agents:
  operator:
    autonomy: auto
    tools: [simulate, run_reactor]
tools:
  run_reactor:
    limits: {temperature: [300K, 226.85 °C]}
"""
RUN = ["run", "flow.py:screen", "--contract", "contract.yaml", "--input", '{"temperatures": [400, "450 K", 600]}']


@pytest.fixture(autouse=True)
def files(write):
    write("flow.py", WORKFLOW)
    write("contract.yaml", CONTRACT)


def test_a_campaign_from_run_to_verify_in_json(cli, tmp_path, monkeypatch):
    (tmp_path / "contract.yaml").write_bytes(b"\xef\xbb\xbf" + CONTRACT.replace("\n", "\r\n").encode())
    started = cli(*RUN, "--json")
    run = started.json["run"]
    assert (started.code, started.json["status"], started.json["result"]) == (3, "waiting", None)
    (request,) = cli("inbox", "--json").json
    expected = {"id": started.json["waiting"][0], "run": run, "kind": "approval", "tool": "run_reactor"}
    assert request == request | expected | {"args": {"temperature": 450}}
    assert cli("resume", "--all", "--json").json == []
    assert cli("approve", request["id"][:5], "--edit", '{"temperature": "150 degC"}').code == 0
    monkeypatch.chdir("/")
    resumed = cli("resume", run[:4], "--json")
    assert (resumed.code, resumed.json["result"], resumed.json["waiting"]) == (0, {"temperature": 423.15}, [])
    (listed,) = cli("runs", "--json").json
    assert listed == listed | {"run": run, "status": "completed", "calls": 4, "failed_calls": 1}
    (failed,) = cli("log", run, "--failed", "--json").json
    fixed = "path agent tool args result error status reused rehearsed inputs_hash outputs_digest cost walltime_s"
    assert failed.keys() >= {*fixed.split(), "return_code", "timestamp"}
    assert (failed["path"], failed["cost"], failed["return_code"]) == ("screen/simulate#2", {"gpu_hours": 2}, 1)
    assert [(row["unit"], row["left"]) for row in cli("budget", "--json").json] == [
        ("gpu_hours", 994),
        ("lab_hours", 20),
    ]
    verified = cli("verify", "--json").json
    assert (verified["ok"], verified["records"] > 10) == (True, True)


def test_people_see_labels_the_next_step_and_no_terminal_escapes(cli, lab):
    started = cli(*RUN)
    (request,) = lab.inbox()
    assert f"labwarden approve {request.id}" in started.out
    assert "run_reactor(temperature=450.0 K)" in started.out
    assert cli("deny", request.id, "--reason", "too hot").code == 0
    assert "too hot" in cli("resume", request.run).out
    log = cli("log", request.run).out
    assert "Ni3Al" in log
    assert "\x1b" not in log + started.out


def test_status_watch_follows_a_live_run_through_its_answers(cli, lab):
    process = cli.start("run", "flow.py:asks", "--wait", "--json")
    (request,) = until(lab.inbox, 200)
    watcher = cli.start("status", request.run, "--watch")
    assert cli("answer", request.id, "-1.5").code == 0
    assert cli("answer", until(lab.inbox)[0].id, "111").code == 0
    assert (process.wait(), lab.get(request.run).result) == (0, [-1.5, "111"])
    assert "completed" in watcher.communicate()[0].splitlines()[-1]


def test_cancel_and_a_failed_run_have_their_exit_codes(cli):
    run = cli("run", "flow.py:asks", "--json").json["run"]
    cancelled = cli("cancel", run, "--json")
    assert (cancelled.code, cancelled.json["status"], cli("inbox", "--json").json) == (0, "cancelled", [])
    failed = cli("run", "flow.py:screen", "--input", '{"temperatures": []}', "--json")
    assert (failed.code, failed.json["status"]) == (1, "failed")
    assert "ValueError" in failed.json["error"]


@pytest.mark.parametrize("script", ["script.py", "project/script.py"])
def test_a_script_with_no_main_guard_resumes_with_its_own_classes_and_starts_nothing(cli, lab, write, store, script):
    write("project/__init__.py", "")
    write(
        script,
        f"""
        import dataclasses
        import labwarden as lw

        @dataclasses.dataclass
        class Cell:
            atoms: int

        @lw.tool(effect="read")
        def double(cell: Cell) -> Cell:
            return Cell(cell.atoms * 2)

        @lw.agent
        async def main():
            cell = await double(Cell(8))
            await lw.ask("Go on?")
            return isinstance(cell, Cell) and cell.atoms

        lab = lw.Lab(store={store!r})
        lab.answer(lab.run(main).waiting[0], "yes")
        """,
    )
    subprocess.run([sys.executable, script], check=True)
    assert cli("resume", "--all", "--json").json[0]["result"] == 16
    assert len(lab.runs()) == 1


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    ("change", "said"),
    [
        (("autonomy:", "autonmy:"), ["contract.yaml:5", "agents.operator.autonmy", "'autonomy'"]),
        (("[simulate,", "[simulat,"), ["contract.yaml:6", "'simulate'"]),
        (("300K", "300 kg"), ["contract.yaml:9", "temperature", "[mass]"]),
        (("{temperature:", "{temp:"), ["contract.yaml:9", "no such argument"]),
        (("gpu_hours", "gpu_hour"), ["contract.yaml:2", "'gpu_hours'"]),
        (("flow.py:screen", "flow.py:scren"), ["flow.py", "'screen'"]),
        (("flow.py:screen", "flow.py:plain"), ["@lw.agent"]),
        (("flow.py:screen", "flo.py:screen"), ["flo.py", "No such file"]),
        (("import asyncio,", "import asyncioo,"), ["flow.py:1", "asyncioo"]),
        (("600]}", "600]"), ["--input:1", "not JSON"]),
        (('"450 K"', '"450 kg"'), ["temperatures.1", "[mass]"]),
        (('{"temperatures"', '{"temperature"'), ["'temperatures'"]),
    ],
)
def test_bad_input_gets_one_message_and_stores_nothing(cli, write, store, change, said):
    write("contract.yaml", CONTRACT.replace(*change))
    write("flow.py", WORKFLOW.replace(*change) if "import" in change[0] else WORKFLOW)
    ended = cli(*(word.replace(*change) for word in RUN))
    assert (ended.code, len(ended.err.splitlines()), Path(store).exists()) == (2, 1, False)
    assert all(part in ended.err for part in said), ended.err


@pytest.mark.sqlite_only
def test_commands_with_no_lab_or_an_unknown_id_make_nothing(cli, store):
    assert (cli("inbox", "--json").json, cli("runs", "--json").json, cli("resume", "--all").code) == ([], [], 0)
    assert (cli("log", "abc").code, cli("approve", "abc").code, Path(store).exists()) == (2, 2, False)


@pytest.mark.sqlite_only
def test_inbox_loads_nothing_heavy(lab, store):
    lab.run("flow.py:asks")
    script = "import sys; from labwarden.cli import main\ntry: main()\nfinally: print(*sys.modules)"
    ended = subprocess.run([sys.executable, "-c", script, "inbox", "--store", store], capture_output=True, text=True)
    assert "How far?" in ended.stdout
    assert {"numpy", "pint", "asyncio", "fastapi", "yaml"}.isdisjoint(ended.stdout.split())


def test_resume_all_gives_each_project_its_own_modules_and_folder(cli, lab, write, tmp_path, monkeypatch):
    for project in ("first", "second"):
        tool = f"@lw.tool\ndef dose(): open('dosed.txt', 'a').write('{project}')"
        write(f"{project}/helpers.py", f"import labwarden as lw\n{tool}")
        write(f"{project}/flow.py", "from helpers import dose, lw\n@lw.agent\nasync def main(): await dose()")
        monkeypatch.chdir(tmp_path / project)
        assert cli("run", "flow.py:main").code == 3
    monkeypatch.chdir(tmp_path)
    lab.approve(lab.inbox())
    assert cli("resume", "--all").code == 0
    assert {path.parent.name: path.read_text() for path in tmp_path.rglob("dosed.txt")} == {
        "first": "first",
        "second": "second",
    }


@pytest.mark.sqlite_only
def test_a_tool_may_use_a_process_pool(cli, write):
    write(
        "pooled.py",
        """
        import multiprocessing, time
        import labwarden as lw

        @lw.tool(effect="sandboxed")
        def spread():
            with multiprocessing.get_context("fork").Pool(2) as pool:
                pool.apply_async(time.sleep, [600])
                return pool.map(abs, [-1, -2])

        @lw.agent
        async def main():
            return await spread()
        """,
    )
    assert cli("run", "pooled.py:main", "--json").json["result"] == [1, 2]


@pytest.mark.sqlite_only
def test_the_help_fits_a_screen_and_names_every_command(cli):
    shown = cli("--help", env={"COLUMNS": "80"}).out.splitlines()
    assert len(shown) <= 22 and max(map(len, shown)) <= 80
    named = [name for line in shown if "  " in line for name in line.rpartition("  ")[2].split()]
    assert sorted(named) == sorted(typer.main.get_command(build_app()).commands)
