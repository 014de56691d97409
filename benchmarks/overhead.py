"""The cost of a durable call, beside LangGraph and the floor.

All three keep 1 KB a step in SQLite (WAL, synchronous=FULL), and commit it before the next step starts.
"""

import asyncio
import operator
import sqlite3
import subprocess
import sys
from typing import Annotated, TypedDict

from _measure import interleave, report, stored_bytes, timed
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

import labwarden as lw

STEPS = 1000
ROUNDS = 5


def payload(step):
    return f"{step:08d}" * 128


async def work(step: int, data: str) -> str:
    return payload(step + 1)


TOOLS = {
    "uncosted": lw.tool(work, name="uncosted", effect="sandboxed"),
    "costed": lw.tool(work, name="costed", effect="sandboxed", cost={"cpu_hours": 1}),
    "world_changing": lw.tool(work, name="world_changing", effect="irreversible"),
    "other": lw.tool(work, name="other", effect="read"),
}
CONTRACT = {
    "version": 1,
    "budget": {"cpu_hours": 1e6},
    "agents": {"operator": {"tools": list(TOOLS)}},
    "tools": {name: {"limits": {"step": [0, 1e6]}, "approvals": 0} for name in TOOLS},
}
# 100 rules that never hold, five of which are on the tool that is called.
RULES = [
    {("before", "after")[n % 2]: "uncosted" if n < 5 else "other", "when": f"args.step > {10**7 + n}", "do": "pause"}
    for n in range(100)
]


@lw.agent(role="operator")
async def in_turn(tool: str, steps: int, then_ask: bool = False):
    data = payload(0)
    for step in range(steps):
        data = await TOOLS[tool](step, data)
    if then_ask:
        await lw.ask("Go on?")


@lw.agent(role="operator")
async def fan_out(tool: str, steps: int):
    await asyncio.gather(*(TOOLS[tool](step, payload(step)) for step in range(steps)))


def ours(agent, tool, contract=CONTRACT):
    def measure(folder):
        with lw.Lab(contract, folder) as lab:
            lab.run(agent, {"tool": tool, "steps": 0})  # makes the store, as LangGraph's setup() does
            seconds, run = timed(lambda: lab.run(agent, {"tool": tool, "steps": STEPS}))
            assert run.summary().items() >= {"status": "completed", "calls": STEPS, "failed_calls": 0}.items()
        return {"seconds": seconds, "bytes": stored_bytes(folder)}

    return measure


class Flat(TypedDict):
    step: int
    data: str


class Gathered(TypedDict):
    results: Annotated[list, operator.add]


def loop_graph():
    graph = StateGraph(Flat)
    graph.add_node("work", lambda state: {"step": state["step"] + 1, "data": payload(state["step"] + 1)})
    graph.add_edge(START, "work")
    graph.add_conditional_edges("work", lambda state: "work" if state["step"] < STEPS else END)
    return graph, {"step": 0, "data": payload(0)}, lambda state: state["step"]


def fan_out_graph():
    graph = StateGraph(Gathered)
    graph.add_node("work", lambda state: {"results": [payload(state["step"] + 1)]}, input_schema=Flat)
    graph.add_conditional_edges(START, lambda _: [Send("work", {"step": n, "data": payload(n)}) for n in range(STEPS)])
    return graph, {"results": []}, lambda state: len(state["results"])


def connect(folder):
    connection = sqlite3.connect(folder / "steps.db", check_same_thread=False)
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA synchronous = FULL")
    return connection


def langgraph(build):
    def measure(folder):
        graph, start, count = build()
        saver = SqliteSaver(connection := connect(folder))
        saver.setup()
        compiled = graph.compile(checkpointer=saver)
        settings = {"configurable": {"thread_id": "1"}, "recursion_limit": STEPS + 10}
        seconds, state = timed(lambda: compiled.invoke(start, settings, durability="sync"))
        assert count(state) == STEPS
        connection.close()
        return {"seconds": seconds, "bytes": stored_bytes(folder)}

    return measure


def floor(folder):
    key, connection = Ed25519PrivateKey.generate(), connect(folder)
    connection.execute("CREATE TABLE steps (body, signature)")

    def write():
        for step in range(STEPS):
            body = payload(step).encode()
            connection.execute("INSERT INTO steps VALUES (?, ?)", (body, key.sign(body)))
            connection.commit()

    seconds, _ = timed(write)
    connection.close()
    return {"seconds": seconds, "bytes": stored_bytes(folder)}


def per_call():
    found = interleave(
        {
            "floor": floor,
            "LangGraph": langgraph(loop_graph),
            "uncosted": ours(in_turn, "uncosted"),
            "100 rules": ours(in_turn, "uncosted", {**CONTRACT, "escalate": RULES}),
            "costed": ours(in_turn, "costed"),
            "world-changing": ours(in_turn, "world_changing"),
            "LangGraph fan-out": langgraph(fan_out_graph),
            "fan-out": ours(fan_out, "uncosted"),
        },
        ROUNDS,
    )
    for name, figures in found.items():
        print(f"  {name:<20}{figures['seconds'] / STEPS * 1000:6.3f} ms a call {figures['bytes'] / 1e6:6.2f} MB")
    peer = found["LangGraph"]
    for name, target in (("uncosted", 3), ("costed", 1.5), ("world-changing", 1.5)):
        report(f"Less overhead than LangGraph, {name} call", peer["seconds"] / found[name]["seconds"], at_least=target)
    fanned = found["LangGraph fan-out"]["seconds"] / found["fan-out"]["seconds"]
    report(f"Less overhead than LangGraph, {STEPS}-way fan-out", fanned, at_least=5)
    for name in ("uncosted", "costed", "world-changing"):
        report(f"Storage over LangGraph's, {name} calls", found[name]["bytes"] / peer["bytes"], at_most=1)
    report(
        "Overhead with 100 rules over none", found["100 rules"]["seconds"] / found["uncosted"]["seconds"], at_most=1.25
    )


def growth():
    def measure(steps, folder):
        with lw.Lab(CONTRACT, folder) as lab:
            seconds, run = timed(lambda: lab.run(in_turn, {"tool": "uncosted", "steps": steps, "then_ask": True}))
            lab.answer(run.waiting[0], "yes")
            resume, run = timed(lambda: lab.resume(run))
            assert run.status == "completed"
        return {"time": seconds, "resume time": resume, "storage": stored_bytes(folder)}

    found = interleave({steps: lambda folder, steps=steps: measure(steps, folder) for steps in (1000, 10_000)}, 3)
    for what, small in found[1000].items():
        large = found[10_000][what]
        report(f"From 1,000 to 10,000 calls, {what}", large / small, at_most=12, detail=f"{small:.3g} to {large:.3g}")


def start_up():
    def command(*words):
        def measure(folder):
            with lw.Lab(CONTRACT, folder) as lab:
                lab.run(in_turn, {"tool": "uncosted", "steps": 10, "then_ask": True})
            line = [sys.executable, *(word.format(folder) for word in words)]
            return {"seconds": timed(lambda: subprocess.run(line, check=True, capture_output=True))[0]}

        return measure

    inbox, peer = command("-m", "labwarden", "inbox", "--store", "{}"), command("-c", "import langgraph.graph")
    found = interleave({"inbox": inbox, "peer": peer}, ROUNDS)
    ours, theirs = found["inbox"]["seconds"], found["peer"]["seconds"]
    report(
        "`labwarden inbox` over importing langgraph.graph",
        ours / theirs,
        at_most=0.5,
        detail=f"{ours:.2f} s, {theirs:.2f} s",
    )


def main():
    per_call()
    growth()
    start_up()


if __name__ == "__main__":
    main()
