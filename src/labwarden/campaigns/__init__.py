"""The example labs that ship with labwarden. Each is a plain workflow with a contract beside it."""

from __future__ import annotations

import importlib.util
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labwarden.errors import BadInput, suggest

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Campaign:
    module: str
    agent: str
    about: str
    #: What is real, what is simulated, and what the figures must not be used for.
    limits: str
    needs: tuple[str, ...]
    #: The field of the result that holds its table.
    table: str
    #: The tool whose calls a progress bar counts, and how many there are.
    counts: tuple[str, int] | None = None
    #: The name under which its form is offered, if it takes one.
    form: str | None = None

    def example(self) -> dict[str, Any]:
        """The demo's input, or its filled-in form."""
        return dict(getattr(importlib.import_module(f"{__name__}.{self.module}"), "example", dict)())

    @property
    def target(self) -> str:
        return f"{__name__}.{self.module}:{self.agent}"

    @property
    def contract(self) -> Path:
        return _HERE.joinpath(*self.module.split(".")).with_suffix(".yaml")


CAMPAIGNS = {
    "screen": Campaign(
        "alloys.screening",
        "screen",
        "Agents screen 210 Al/Mg/Si/Cu/Fe alloys with LAMMPS under a budget, and ask before casting the best.",
        "The MEAM calculations are real, but too coarse to choose an alloy by. The furnace is simulated, "
        "and GPU-hours are nominal.",
        ("lammps",),
        "best",
        ("relax", 210),
    ),
    "alloys": Campaign(
        "alloys.search",
        "search",
        "The whole team searches the same alloys with a surrogate model, steered by a scientist's nudges.",
        "The MEAM calculations are real, but too coarse to choose an alloy by. GPU-hours are nominal.",
        ("lammps", "sklearn", "matplotlib"),
        "best",
        ("relax", 40),
    ),
    "reactor": Campaign(
        "reactor",
        "hydrogenate",
        "A form bounds a catalyst screen. The Critic checks the plan, a canary goes first, and two people approve.",
        "The reactor is simulated. Cantera's equilibrium is real; the catalysts' activity is made up.",
        ("cantera",),
        "runs",
        form="reactor demo",
    ),
    "adsorption": Campaign(
        "adsorption.coordinator",
        "adsorb",
        "A coordinator asks a question, delegates CO and O2 on Pt(111), and falls back when a provider fails.",
        "The ASE calculations are real, but EMT binds CO by 0.4 eV where 1.3 is measured. The failure is scripted.",
        ("ase",),
        "subtasks",
    ),
}


def find_campaign(name: str) -> Campaign:
    if name not in CAMPAIGNS:
        raise BadInput(f"There is no demo {name!r}. {suggest(name, CAMPAIGNS)}")
    if missing := [module for module in CAMPAIGNS[name].needs if importlib.util.find_spec(module) is None]:
        raise BadInput(
            f"The {name} demo needs {', '.join(missing)}. Install labwarden with its `science` extra, "
            "or try `labwarden init`, which needs no extra."
        )
    return CAMPAIGNS[name]


def write_starter(folder: str | Path = ".") -> list[Path]:
    """Write the starter lab's workflow and contract. Nothing is overwritten."""
    files = [Path(folder).expanduser() / name for name in ("lab.py", "contract.yaml")]
    for file in files:
        if file.exists() or file.is_symlink():
            raise BadInput(f"{file} already exists, so nothing was written. Name a new folder: labwarden init FOLDER")
    try:
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes((_HERE / "starter" / file.name).read_bytes())
    except OSError as error:
        raise BadInput(f"Cannot write the starter lab in {folder}: {error.strerror}. Name another folder.") from None
    return files
