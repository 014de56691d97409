"""The A2A page. Its ports and addresses are replaced by those of servers that the tests start."""

import ast
import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import httpx
from manual.page import EXAMPLES, ROOT, commands_in

import labwarden as lw
from labwarden.connect.a2a.server.settings import Settings, load_settings

SCREEN = """
    import labwarden as lw

    @lw.agent
    async def screen(temperatures: list[float]) -> float:
        return max(temperatures)
"""
RELAX = """
    import labwarden as lw
    from pydantic import BaseModel

    class Relaxed(BaseModel):
        energy: float

    @lw.agent
    async def relax(structure: lw.File, cutoff: int | None = None) -> Relaxed:
        functional = "PBE" if cutoff else await lw.ask("Which functional?")
        return Relaxed(energy={"PBE": -3.5}[functional])
"""
CALLER = """
    agents: {study: {tools: [relax]}, study_unattended: {tools: [relax]}}
    tools: {relax: {secrets: [dft]}}
"""


def started(cli, *words):
    process, text = cli.start(*words, "--port", "0", "--json"), ""
    while not text.endswith("\n}\n"):
        line = process.stdout.readline()
        assert line, process.stderr.read()
        text += line
    return json.loads(text)


def shell(script, store):
    env = {**os.environ, "LABWARDEN_STORE": store, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    with subprocess.Popen(["bash", "-ec", script], env=env, stdout=subprocess.PIPE, start_new_session=True) as bash:
        try:
            printed, _ = bash.communicate(timeout=400)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(bash.pid, signal.SIGKILL)
    assert bash.returncode == 0
    return printed


def test_the_page_serves_calls_answers_and_finds(page, cli, needs, make_lab, store, write):
    needs(shutil.which("curl"), "curl")
    a2a = page("a2a")
    write("lab.py", SCREEN), write("contract.yaml", "version: 1")
    url = started(cli, *commands_in(a2a.take("sh"))[0])["url"]
    task = json.loads(shell(a2a.take("sh").replace("http://127.0.0.1:8700", f"--noproxy '*' {url}"), store))["task"]
    assert task["artifacts"][0]["parts"][0]["data"] == 450

    lab = make_lab(CALLER)
    provider = started(cli, "serve", write("dft.py", RELAX), "--store", "dft")
    lab.secrets.set("dft", Path(provider["token_file"]).read_text())
    shutil.copy(provider["key"], "their-public.pem")

    def take(language):
        text = a2a.take(language)
        return text.replace("https://dft.lab.example", provider["url"]).replace(
            "https://spare.lab.example", provider["url"]
        )

    write("study.py", take("python") + take("python"))
    given = {"structure": lw.File(write("cu.xyz", "Cu"))}
    assert lab.run("study.py:study", given).result == -3.5
    assert lab.run("study.py:study_unattended", given).result == {"energy": -3.5}
    added, found, forgotten = a2a.commands(
        f"cards add {provider['url']} --key their-public.pem",
        "cards list --skill relax --takes structure --gives energy",
        f"cards forget {provider['url']}",
    )
    assert (found, forgotten, found[0]["skill"]) == (added, {"forgotten": provider["url"]}, "relax")


def test_the_example_settings_have_every_key(write):
    for name in ("server.pem", "server.key", "authority.pem"):
        write(name, "")
    settings = load_settings(write("a2a.yaml", (EXAMPLES / "a2a.yaml").read_text()))
    assert settings.model_fields_set == Settings.model_fields.keys()


def test_the_conformance_kits_agent_is_served_as_it_says(cli):
    Path("tests").symlink_to(ROOT / "tests")
    said = ast.get_docstring(ast.parse(Path("tests/agent2agent/kit_agent.py").read_text()))
    card = started(cli, *commands_in(said.replace("\n    ", "\n"))[0])["card"]
    assert httpx.get(card, trust_env=False).json()["capabilities"]["pushNotifications"]


def test_the_example_across_processes_falls_back(lab, store):
    script = (EXAMPLES / "providers.sh").read_text()
    with contextlib.ExitStack() as held:
        for port in ("8701", "8702", "8703"):
            free = held.enter_context(socket.create_server(("127.0.0.1", 0)))
            script = script.replace(f":{port}", f":{free.getsockname()[1]}")
    Path("src").symlink_to(ROOT / "src")
    shell(script, store)
    assert [row["provider"] for row in lab.runs()[-1].result["subtasks"]] == ["cluster", "vendor", "workstation"]
