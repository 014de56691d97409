"""A fork that edits the last of 10,000 calls, beside recording those calls with instant tools."""

from _measure import interleave, report, stored_bytes, timed

import labwarden as lw

CALLS = 10_000
ROUNDS = 3


@lw.tool(effect="sandboxed")
def advance(state: int) -> int:
    return state + 1


@lw.tool(effect="sandboxed")
async def advance_inline(state: int) -> int:
    return state + 1


@lw.agent
async def chain(calls: int, inline: bool):
    state = 0
    for _ in range(calls):
        state = await (advance_inline if inline else advance)(state)
    return state


def record_then_fork(folder, tool):
    with lw.Lab(store=folder) as lab:
        recording, parent = timed(lambda: lab.run(chain, {"calls": CALLS, "inline": tool is advance_inline}))
    recorded = stored_bytes(folder)
    with lw.Lab(store=folder) as lab:  # opened afresh, so the fork reads and checks the parent's whole chain
        forking, fork = timed(lambda: lab.fork(parent.id, results={f"chain/{tool.name}#{CALLS - 1}": -1}))
        assert (fork.result, fork.executed, fork.reused) == (-1, 0, CALLS - 1)
    return {"recording": recording, "forking": forking, "recorded": recorded, "added": stored_bytes(folder) - recorded}


def main():
    contenders = {
        "def": lambda folder: record_then_fork(folder, advance),
        "async def": lambda folder: record_then_fork(folder, advance_inline),
    }
    for kind, found in interleave(contenders, ROUNDS).items():
        times = f"{found['forking']:.2f} s against {found['recording']:.2f} s"
        sizes = f"{found['added'] / 1e3:.0f} KB added to {found['recorded'] / 1e6:.1f} MB"
        ratio = found["forking"] / found["recording"]
        report(f"fork at the last call / recording, {kind} tool", ratio, at_most=0.2, detail=f"{times}; {sizes}")


if __name__ == "__main__":
    main()
