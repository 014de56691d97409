"""The keyword arguments that several `Lab` methods share. Those of a fork are in `debug/fork_options.py`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from labwarden.errors import BadInput
from labwarden.trust.contract_source import ContractSource
from labwarden.values.units import seconds

if TYPE_CHECKING:
    from labwarden.ledger.recorder import Observer

PathLike = str | os.PathLike[str]


class DriveOptions(TypedDict, total=False):
    #: Stay live while people decide, instead of returning as `waiting`.
    wait: bool
    #: Hears each record once it is durable. It must not block or raise.
    observer: Observer | None


class RunOptions(DriveOptions, total=False):
    #: Runs of one campaign share a budget. By default a run is its own campaign.
    campaign: str | None
    seed: int | None
    #: Further rules for this run, as `lw.narrow` takes them.
    narrow: Mapping[str, object] | None
    #: Use stand-ins for world-changing tools.
    dry_run: bool
    #: Hold the first call, to step through the run from its start.
    paused: bool
    #: Somebody who may not decide this run's requests, such as a remote caller.
    requester: str | None
    #: Only check and record the run, for `resume` or a worker that has its file.
    detach: bool


class Suppositions(TypedDict, total=False):
    #: A share of the budget, such as 0.5 or "50%", or amounts by unit.
    budget: float | str | Mapping[str, float] | None
    #: Tools that are unavailable.
    without: Sequence[str] | None
    #: Data sets that are invalid: a source's URI, a file, a name in a call's arguments, or a call's path.
    invalid: Sequence[str] | None
    #: As in a fork.
    input: Mapping[str, object] | None
    knobs: Mapping[str, object] | None
    results: Mapping[str, object] | None
    contract: ContractSource | None


class RehearsalOptions(TypedDict, total=False):
    #: Answers to the agent's questions, by a part of the question's text.
    answers: Mapping[str, object] | None
    #: Read or sandboxed tools that run as they are, inside the sandbox.
    real: Sequence[str] | None
    #: Let model requests, and nothing else, use the network.
    with_models: bool
    seed: int
    #: The most real time to allow, such as "10 min".
    timeout: float | str


def read_duration(given: object, about: str = "") -> float:
    """In seconds. `about` begins the message if it is none."""
    try:
        return seconds(given)
    except ValueError as error:
        raise BadInput(f"{about}{error}.") from None


def listed(names: Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
