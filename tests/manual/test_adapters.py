# ruff: noqa: F811
import fcntl
import os
import subprocess
import sys
from pathlib import Path

import pytest
from openai_server import calls, server  # noqa: F401

TOOLS = '''\
import labwarden as lw


def simulate(temperature: float) -> float:
    """The yield at a temperature in kelvin."""
    return 1 - abs(temperature - 450) / 450


def synthesize(temperature: float) -> str:
    """Make a sample."""
    return f"made at {temperature:g} K"
'''
CONTRACT = """\
version: 1
agents:
  assistant: {tools: [heat]}
tools:
  heat: {approvals: 0, limits: {temperature: [300, 500]}}
"""
AUTOGEN = """\
from autogen_agentchat.agents import AssistantAgent
from autogen_ext.models.openai import OpenAIChatCompletionClient

client = OpenAIChatCompletionClient(model="gpt-4o")
operator = AssistantAgent("operator", client, tools=[heat], max_tool_iterations=5)
"""
RUN_ADOPTED = """
lab = lw.Lab()
run = lab.run(chemist, {"prompt": "Make a sample."})
lab.approve(run.waiting)
print(lab.resume(run).result)
"""
RUN_OPENAI_AGENTS = """
agents.set_tracing_disabled(True)
agents.set_default_openai_api("chat_completions")
print(agents.Runner.run_sync(operator, "Heat it.").final_output)
"""
RUN_AUTOGEN = """
import asyncio
print(asyncio.run(operator.run(task="Heat it.")).messages[-1].content)
"""


@pytest.fixture
def autogen_environment(needs):
    """AutoGen pins an older protobuf, so its packages go in a folder of their own, ahead of ours on the path."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "labwarden-tests"
    folder = cache / f"autogen-0.7-py{sys.version_info.minor}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "autogen.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            install = [sys.executable, "-m", "pip", "install", "-q", "--upgrade", "--target", folder]
            wanted = ["autogen-agentchat==0.7.*", "autogen-ext[openai]==0.7.*"]
            needs(subprocess.run([*install, *wanted]).returncode == 0, "AutoGen, from the package index")
            (folder / "ready").touch()
    return {"PYTHONPATH": str(folder)}


def test_each_framework_on_the_page_is_supervised(page, server, lab, store, autogen_environment):
    adapters = page("adapters", until="MCP")

    def tools_told(code, env=None):
        Path("example.py").write_text(code)
        ours = {"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none", "LABWARDEN_STORE": store, **(env or {})}
        ended = subprocess.run([sys.executable, "example.py"], env=os.environ | ours, capture_output=True, text=True)
        assert ended.stdout == "Done.\n", ended.stderr
        return [message["content"] for message in server.requests[-1]["messages"] if message["role"] == "tool"]

    for _ in ("pydantic-ai", "LangChain"):
        server.script = [calls((name, {"temperature": 450})) for name in ("simulate", "synthesize")] + ["Done."]
        assert tools_told(TOOLS + adapters.take("python") + RUN_ADOPTED) == ["1.0", "made at 450 K"]

    Path("contract.yaml").write_text(CONTRACT)
    guarded = adapters.take("python")
    for run, env in ((adapters.take("python") + RUN_OPENAI_AGENTS, None), (AUTOGEN + RUN_AUTOGEN, autogen_environment)):
        server.script = [calls(("heat", {"temperature": t, "minutes": 5}), id=f"c{t}") for t in (700, 450)] + ["Done."]
        refused, done = tools_told(guarded + run, env)
        assert ("above the limit" in refused, done) == (True, "held at 450 K")
    assert [(run.status, len(run.calls())) for run in lab.runs()] == [("completed", 2)] * 4
