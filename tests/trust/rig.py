"""A small lab for the tests of trust. Tools write what they did to a file, so that any process can tell."""

import asyncio
import json
import os
import time
from pathlib import Path
from typing import Annotated

import labwarden as lw

Kelvin = Annotated[float, lw.Unit("K")]
FILE = __file__


def enforces(*keys):
    """Marks a test in which these contract keys hold something back. test_keys.py reads the marks."""
    return lambda test: test


def did(tool, value=None):
    with open("did.jsonl", "a") as log:
        log.write(json.dumps([tool, value]) + "\n")


def done(tool=None):
    """What really ran, as [tool, value] pairs, or the values of one tool."""
    log = Path("did.jsonl")
    pairs = [json.loads(line) for line in log.read_text().splitlines()] if log.exists() else []
    return pairs if tool is None else [value for name, value in pairs if name == tool]


@lw.tool(effect="read")
def look(uri: str = "https://data.example/a"):
    did("look", uri)
    return "seen"


@lw.tool(effect="read")
def fetch(uri: str, text: str = "Ni3Al melts at 1668 K."):
    return lw.Source(uri, text) if uri else text


@lw.tool(effect="sandboxed", cost={"gpu_hours": 1}, check=lambda result: result["yield"] >= 0)
def simulate(x: float = 0.1, solver: str = "fast"):
    did("simulate", x)
    return {"yield": x}


@lw.tool(
    effect="reversible",
    undo=lambda temperature: did("cool", temperature),
    rehearse=lambda temperature: {"reached": temperature, "gas": "Ar"},
)
def heat(temperature: Kelvin):
    did("heat", temperature)
    return {"reached": temperature - 2, "gas": "Ar"}


@lw.tool(effect="reversible")
def save(path: str):
    did("save", path)


@lw.tool(effect="irreversible", cost={"lab_hours": 2})
def synthesize(temperature: Kelvin = 400):
    did("synthesize", temperature)
    return "made"


@lw.tool
def legacy():
    did("legacy")


@lw.tool(effect="reversible")
def furnace(name: str):
    """Stays busy until a file of its name appears."""
    did("furnace", name)
    deadline = time.monotonic() + 300
    while not os.path.exists(name) and time.monotonic() < deadline:
        time.sleep(0.02)
    did("emptied", name)


@lw.tool(effect="read")
def sign_in():
    did("sign_in", len(lw.call().secret("KEY")))


TOOLS = {tool.name: tool for tool in (look, fetch, simulate, heat, save, synthesize, legacy, furnace, sign_in)}


async def take(name, given=None):
    """One step: a tool and its arguments, an agent and its steps, or a list of steps to take together."""
    try:
        if name in TOOLS:
            return await TOOLS[name](**given or {})
        if name in AGENTS:
            return await AGENTS[name](given)
        if name == "together":
            return await asyncio.gather(*(take(*step) for step in given))
        if name == "checkpoint":
            return lw.checkpoint(given)
        if name == "turn":
            return did("turn", await lw.turn_knob("batch", given, "to test"))
        if name == "choose":
            options = (lw.Option(TOOLS[tool], args, confidence=0.5, utility=1) for tool, args in given)
            return await lw.choose(*options)
        return await {"ask": lw.ask, "cite": lambda cited: lw.cite(*cited)}[name](given)
    except lw.Refused as refusal:
        return f"refused: {refusal.code}"
    except lw.ToolFailed as failure:
        return f"failed: {failure.kind}"


def make_agent(name, role=None, version=None):
    async def work(steps: list):
        return [await take(*step) for step in steps]

    return lw.agent(name=name, role=role, version=version)(work)


AGENTS = {role: make_agent(role, role) for role in ("scout", "planner", "critic", "operator", "analyst", "archivist")}
scout, planner, critic, operator, analyst, archivist = AGENTS.values()


@lw.agent(role="critic")
async def reviewer(request: dict):
    return {"approve": request["args"]["temperature"] <= 450, "reason": "judged by temperature"}


def run(lab, *steps, agent=operator, **options):
    return lab.run(agent, {"steps": [[step] if isinstance(step, str) else list(step) for step in steps]}, **options)


def command(*steps, agent="operator"):
    """The words of `labwarden run` for these steps."""
    given = json.dumps({"steps": steps})
    return ["run", f"{FILE}:{agent}", "--input", given, "--contract", "contract.yaml", "--json"]


def hot(temperature, tool="heat"):
    return [tool, {"temperature": temperature}]


def sim(x):
    return ["simulate", {"x": x}]


ANYTHING = f"agents: {{operator: {{tools: [{', '.join(TOOLS)}]}}}}\n"
