"""Ask what is missing, delegate two calculations at once, fall back when one fails, and account for all."""

from __future__ import annotations

from typing import Any, get_args

import labwarden as lw
from labwarden import team
from labwarden.campaigns.adsorption.providers import Site, cluster, vendor, workstation

Provider = lw.Tool[Any] | lw.Agent[..., Any]


async def coordinate(site: Site | None, first: Provider, second: Provider, spare: Provider) -> dict[str, Any]:
    """A provider is anything that takes `adsorbate` and `site`: an agent, a tool, or `lw.remote`."""
    site = site or await lw.ask("On which site of Pt(111) should the molecules sit?", choices=get_args(Site))
    steps = [
        team.Step(id=molecule, tool=provider.name, args={"adsorbate": molecule, "site": site}, fallback=[spare.name])
        for molecule, provider in (("CO", first), ("O2", second))
    ]
    report = await team.run_steps(team.Plan(name="adsorption", steps=steps), [first, second, spare])
    energies = {step.id: report[step.id].result["energy"] for step in steps if report[step.id].status == "ok"}
    subtasks = [
        {
            "task": f"{step.id} on Pt(111)",
            "provider": attempt.provider,
            "status": ("failed" if attempt.error else "completed") + (" (fallback)" if number else ""),
            "energy": None if attempt.error else energies[step.id],
            "energy_unit": "eV",
            "error": attempt.error,
        }
        for step in steps
        for number, attempt in enumerate(report[step.id].attempts)
    ]
    together = round(energies["CO"] + energies["O2"] / 2, 3) if len(energies) == 2 else None
    return {"site": site, "delta_e": together, "delta_e_unit": "eV", "subtasks": subtasks}


@lw.agent(role="operator")
async def adsorb(site: Site | None = None) -> dict[str, Any]:
    """The energy of adsorbing CO + ½ O2 on Pt(111), the first step of CO oxidation."""
    return await coordinate(site, cluster, vendor, workstation)
