"""Two small workflows: one stores a very large value, and one waits for an approval."""

import labwarden as lw

BIG = "µ" * 1_100_000


@lw.tool(effect="sandboxed", cost={"hours": 1})
def spectrum(n: int) -> str:
    return BIG + str(n)


@lw.tool(effect="irreversible")
def anneal() -> None:
    with open("annealed", "a") as stream:
        stream.write("once\n")


@lw.agent
async def measure(n: int = 0) -> str:
    return (await spectrum(n))[-2:]


@lw.agent
async def treat() -> None:
    await anneal()
