"""What a person may change in a fork."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from labwarden.trust.contract_source import ContractSource


class Edits(TypedDict, total=False):
    """How a fork differs from its parent. It always runs the code as it is now."""

    #: By the path of a tool call, model reply, message, answer, knob or sub-agent, what it gives instead.
    results: Mapping[str, object] | None
    #: Arguments of the run's agent. Those left out keep the parent's values.
    input: Mapping[str, object] | None
    #: Run the failed calls again and keep the others, even if their tool has changed.
    failed: bool
    #: New values by `"TOOL.ARGUMENT"`.
    set: Mapping[str, object] | None
    knobs: Mapping[str, object] | None
    seed: int | None
    #: For every model call, or by the name of the agent that makes it.
    model: str | Mapping[str, str] | None
    prompt: str | Mapping[str, str] | None
    #: Ask the models again instead of reusing their replies.
    resample: bool
    contract: ContractSource | None
    #: Really make world-changing calls. Otherwise their stand-ins run.
    live: bool
    #: Hold the first new call, to go on from there with `step`.
    paused: bool
    #: Have a person approve each world-changing call, even where the contract would not ask.
    ask_each: bool
