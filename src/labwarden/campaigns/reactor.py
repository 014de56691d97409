"""CO2 hydrogenation over Ni-Cu on a simulated reactor, delegated through a form.

Cantera gives the real reverse water-gas shift equilibrium. Equilibrium cannot rank catalysts, so how near each one
gets to it is a made-up rate law, declared in `_activity`. The ranking says nothing about real catalysts.
"""

from __future__ import annotations

import datetime
import functools
import itertools
import math
from typing import Annotated, Any

from pydantic import Field

import labwarden as lw
from labwarden import team

Kelvin = Annotated[float, lw.Unit("K")]
Bar = Annotated[float, lw.Unit("bar")]
Loading = Annotated[float, Field(ge=0, le=20)]  # per cent by weight, on alumina


@functools.cache
def _species() -> list[Any]:
    import cantera

    return [one for one in cantera.Species.list_from_file("gri30.yaml") if one.name in ("H2", "CO2", "CO", "H2O")]


def equilibrium_yield(temperature: float, pressure: float) -> float:
    """The per cent of carbon that is CO, from H2:CO2 = 3 with methane left out."""
    import cantera

    gas = cantera.Solution(thermo="ideal-gas", species=_species())
    gas.TPX = temperature, pressure * 1e5, {"H2": 3, "CO2": 1}
    gas.equilibrate("TP")
    return float(100 * gas["CO"].X[0] / gas["CO", "CO2"].X.sum())


def _activity(ni: float, cu: float, fe: float) -> float:
    return 0.02 + 0.03 * ni + 0.05 * cu + 0.02 * fe + 0.006 * ni * cu


def simulate(ni: float, cu: float, fe: float, temperature: float, pressure: float, destination: str) -> dict[str, Any]:
    rate = _activity(ni, cu, fe) * math.sqrt(pressure / 10) * math.exp(-4000 * (1 / temperature - 1 / 500))
    limit = equilibrium_yield(temperature, pressure)
    return {"co_yield": round(limit * (1 - math.exp(-rate)), 3), "equilibrium": round(limit, 3), "simulated": True}


def is_physical(result: dict[str, Any]) -> bool:
    return bool(0 <= result["co_yield"] <= result["equilibrium"])


@lw.tool(effect="irreversible", cost={"lab_hours": 2}, resource="reactor", check=is_physical, rehearse=simulate)
def run_reactor(
    ni: Loading, cu: Loading, fe: Loading, temperature: Kelvin, pressure: Bar, destination: str
) -> dict[str, Any]:
    """Test one catalyst, and give its CO yield in per cent. Being simulated, it sends nothing to `destination`."""
    return simulate(ni, cu, fe, temperature, pressure, destination)


class ReactorForm(team.TaskForm):
    """Screen catalysts on the simulated reactor."""

    destinations = ("tiled://dataset/cat_run",)


def example() -> dict[str, Any]:
    now = datetime.datetime.now(datetime.UTC).replace(second=0, microsecond=0)
    return {
        "objective": "Screen Ni-Cu/Al2O3 for CO2 to CO",
        "budget": 12,
        "temperature_range": ["300 K", "500 K"],
        "pressure": "10 bar",
        "facility_window": [now.isoformat(), (now + datetime.timedelta(days=7)).isoformat()],
        "risk_cap": "Medium",
        "data_destination": "tiled://dataset/cat_run",
    }


def _catalyst(form: ReactorForm, ni: int, cu: int, fe: int, temperature: float) -> team.Candidate:
    metals = {name: loading for name, loading in (("Ni", ni), ("Cu", cu), ("Fe", fe)) if loading}
    name = "".join(f"{metal}{loading}" for metal, loading in metals.items()) or "bare support"
    conditions = {"temperature": temperature, "pressure": form.pressure, "destination": form.data_destination}
    args = {"ni": ni, "cu": cu, "fe": fe, **conditions}
    return team.Candidate(name=f"{name} {temperature:g} K", args=args, tags=list(metals))


@lw.agent(role="operator", version="c129a26404d4")
async def hydrogenate(form: ReactorForm) -> dict[str, Any]:
    form.accept()
    hottest = form.temperature_range[1]
    loadings = [(ni, 20 - ni, 0) for ni in (0, 5, 10, 15, 20)] + [(0, 0, 20), (0, 10, 10)]
    temperatures = sorted({300, 400, 500, 600, *form.temperature_range})
    candidates = [_catalyst(form, *metals, t) for metals, t in itertools.product(loadings, temperatures)]
    goal = team.Goal(
        objective=form.objective,
        tool="run_reactor",
        measure="co_yield",
        unit="%",
        direction="max",
        control=_catalyst(form, 0, 0, 0, hottest),
        cover=["Fe"],
        assumptions=["Only CO forms: methane and methanol are left out."],
        basis=["Cantera equilibrium (GRI-Mech 3.0 thermodynamics)", "a made-up rate law"],
    )
    study = team.Study(goal, candidates, [run_reactor])
    # An eager first draft: eight Ni-Cu runs from 300 to 600 K, with no control.
    draft = [(10, 600), (5, 600), (15, 500), (10, 400), (0, 500), (20, 500), (5, 400), (10, 300)]
    recommendation = await study.recommend(8, first=[_catalyst(form, ni, 20 - ni, 0, t).name for ni, t in draft])
    try:
        outcome = await study.carry_out(recommendation)
    except lw.Refused as refusal:
        if refusal.code == "plan":  # the form and the contract allow no plan, so the task has failed
            raise
        return {"summary": str(refusal), "runs": []}
    runs = [
        {
            "catalyst": step.title,
            **({"edited": step.edited} if step.edited else {}),
            "status": step.status,
            **(step.result or {}),
            "co_yield_unit": "%",
            "equilibrium_unit": "%",
        }
        for step in outcome.report.steps
    ]
    return {"plan": outcome.report.plan, "summary": (await study.summarize()).text, "runs": runs}
