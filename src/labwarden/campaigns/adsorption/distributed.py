"""The same coordinator, with each provider as an A2A service that it finds in the registry of cards."""

from __future__ import annotations

from typing import Any

import labwarden as lw
from labwarden.campaigns.adsorption.coordinator import coordinate
from labwarden.campaigns.adsorption.providers import Adsorbate, Site


def adsorption_energy(adsorbate: Adsorbate, site: Site) -> dict[str, Any]:  # type: ignore[empty-body]
    """What each provider takes and gives."""


cluster, vendor, workstation = (
    lw.remote(skill=name, like=adsorption_energy, effect="sandboxed", cost={"cpu_hours": 1}, secret=name, patience=3)
    for name in ("cluster", "vendor", "workstation")
)


@lw.agent(role="operator")
async def adsorb_remotely(site: Site | None = None) -> dict[str, Any]:
    """The energy of adsorbing CO + ½ O2 on Pt(111), worked out by other labs' agents."""
    return await coordinate(site, cluster, vendor, workstation)
