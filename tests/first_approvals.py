"""The workflows of the store in released/approvals-1. Its runs name this module, so it must not change."""

from pathlib import Path
from typing import Annotated

import labwarden as lw

executed = []


@lw.tool(effect="irreversible")
def pump_in(ml: float, protocol: Path = Path("protocol.txt")) -> float:
    executed.append(ml)
    return ml


@lw.tool(effect="sandboxed", version="1")
def stir(speed: Annotated[float, lw.Unit("Hz")] = 1, vacuum: Annotated[float, lw.Unit("Pa")] = 1) -> float:
    return speed


@lw.agent(version="1")
async def titrate(volumes: list[float]) -> list:
    return [await pump_in(ml) for ml in volumes]


@lw.agent(version="1")
async def mix() -> list:
    found = [round(await stir("3000 rpm"))]
    try:
        await stir(vacuum="5 mTorr")
    except lw.Refused as refusal:
        found.append(refusal.code)
    return [*found, await pump_in(1)]
