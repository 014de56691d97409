"""`lab.plans`: the versions of a run's plans, and the Critic's view of your own."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

from labwarden.errors import BadInput
from labwarden.lab.base import Group
from labwarden.lab.run import Run
from labwarden.runs.options import PathLike
from labwarden.trust.contract_source import read_contract
from labwarden.values.canonical import Row

if TYPE_CHECKING:
    from labwarden.team.plans import Plan


class Plans(Group):
    def diff(self, run: str | Run, old: int, new: int, *, name: str | None = None) -> list[str]:
        """Between two versions of a plan: by default, the run's first plan."""
        from labwarden.team.plans import Plan, diff

        listed = self.list(run)
        name = name or next((entry["name"] for entry in listed), None)
        versions = {entry["version"]: entry["plan"] for entry in listed if entry["name"] == name}
        for version in {old, new} - versions.keys():
            known = ", ".join(f"{entry['name']} v{entry['version']}" for entry in listed) or "none"
            raise BadInput(f"The run has no version {version} of that plan. It has: {known}.")
        return diff(Plan.model_validate(versions[old]), Plan.model_validate(versions[new]))

    def critique(self, plan: Plan | Mapping[str, object] | PathLike, workflow: PathLike) -> Row:
        """The Critic's findings on your own plan, against the tools in a file and this lab's contract. Nothing runs."""
        from labwarden.define.loading import load_module
        from labwarden.define.tools import Tool
        from labwarden.team.plans import Plan
        from labwarden.team.roles.critic import examine
        from labwarden.team.validation import read
        from labwarden.trust.gate import Gate

        checked, gate = read(Plan, plan, "The plan"), Gate(read_contract(self._access.contract))
        tools = [value for value in vars(load_module(os.fspath(workflow))).values() if issubclass(type(value), Tool)]
        return examine(checked, tools, gate, gate.budget).model_dump()

    def list(self, run: str | Run) -> list[Row]:
        """Each version: `name`, `version`, `by`, `why`, `plan`, `grounding`, `critique`, `approved` and `diff`."""
        from labwarden.team.plans import versions_in

        return versions_in(self._access.journal(run))
