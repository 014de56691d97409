"""`Lab` methods that show a lab: in a browser, by an example campaign, or as files to start from."""

from __future__ import annotations

import copy
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from labwarden.lab.base import LabBase, PathLike
from labwarden.lab.run import Run
from labwarden.ledger.records import Fields

if TYPE_CHECKING:
    from labwarden.console.server import Console
    from labwarden.lab.lab import Lab


class Showing(LabBase):
    def console(self, *, port: int = 8765, url: str | None = None) -> Console:
        """Serve the console in a thread, until its `close()` or the end of a `with`. Its `link()` signs a browser in.

        Port 0 takes a free one. `url` is the address of a proxy that stands in front.
        """
        from labwarden.console.server import Console

        return Console(cast("Lab", self), port, url)

    def demo(self, name: str = "screen", *, observer: Callable[[Fields], None] | None = None) -> Run:
        """Run an example campaign under its own contract, until it needs a person. `resume` goes on from there."""
        from labwarden.campaigns import find_campaign

        campaign, lab = find_campaign(name), cast("Lab", copy.copy(self))
        lab.contract = str(campaign.contract)
        if campaign.form is None:
            # Morning gathers an agent's runs, unless each has a campaign of its own.
            earlier = sum(run.agent == campaign.agent and run.parent is None for run in lab._listed())
            apart = f"{name} demo {earlier + 1}" if earlier else None
            return lab.run(campaign.target, campaign.example(), campaign=apart, observer=observer)
        lab.forms.add(campaign.form, campaign.target)
        return lab.forms.submit(campaign.form, campaign.example(), observer=observer)

    def init(self, folder: PathLike = ".") -> list[Path]:
        """Write a starter workflow and its contract, and give their paths. Nothing is overwritten."""
        from labwarden.campaigns import write_starter

        return write_starter(Path(folder))
