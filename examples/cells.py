"""For `locate --confirm`: a calculation that needs a cutoff of 400 eV, and a simulated balance that misreads once."""

import asyncio
from pathlib import Path

import labwarden as lw


@lw.tool(effect="sandboxed", cost={"gpu_hours": 1})
def relax(cutoff: int) -> float:
    if cutoff < 400:
        raise RuntimeError("not converged")
    return -1.2


@lw.agent
async def evaluate(cutoff: int):
    return await relax(cutoff)


@lw.agent
async def screen():
    await asyncio.gather(*map(evaluate, range(300, 500, 5)), return_exceptions=True)


@lw.tool(effect="read")
def weigh(sample: int) -> float:
    if sample == 5 and not Path("misread").exists():
        Path("misread").touch()
        return 1.3
    return 1.0


@lw.agent
async def weighing():
    assert sum([await weigh(sample) for sample in range(8)]) == 8
