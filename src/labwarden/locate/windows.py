"""The four ways to cut a run into windows of time."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labwarden.errors import BadInput
from labwarden.traces import Step

Integers = NDArray[np.int64]

_SPELLING = re.compile(r"none|(absolute|relative|dynamic):([1-9]\d{0,5})|(sliding):([1-9]\d{0,5}):(\d{1,3})")


@dataclass(frozen=True)
class Window:
    strategy: str = "none"
    size: int = 1
    overlap: int = 0

    @classmethod
    def parse(cls, text: str) -> Window:
        match = _SPELLING.fullmatch(text.strip().lower())
        if not match:
            raise BadInput(
                f"{text!r} is not a window. Use none, absolute:WIDTH, relative:COUNT, sliding:WIDTH:OVERLAP "
                "or dynamic:SPACING, with whole numbers from 1 (an overlap is 0 to 999)."
            )
        strategy, *numbers = [group for group in match.groups() if group] or ["none"]
        return cls(strategy, *map(int, numbers))

    def __str__(self) -> str:
        if self.strategy == "none":
            return "none"
        return f"{self.strategy}:{self.size}" + (f":{self.overlap}" if self.strategy == "sliding" else "")

    def span(self, position: Integers, length: Integers, returns: Integers) -> tuple[Integers, Integers]:
        """The first and last window of each step. Only sliding windows put a step in several."""
        if self.strategy == "sliding":
            return np.maximum(position - self.overlap, 0) // self.size, position // self.size
        if self.strategy == "absolute":
            only = position // self.size
        elif self.strategy == "relative":
            only = position * self.size // length
        elif self.strategy == "dynamic":
            only = returns // self.size
        else:
            only = np.zeros_like(position)
        return only, only


def lead_agent(steps: Sequence[Step]) -> str | None:
    """The first agent to act. A prompt is given to the team, so its author does not count."""
    return next((step.agent for step in steps if step.kind != "prompt"), None)


def returns_to_lead(steps: Sequence[Step]) -> list[int]:
    """For each step, how often control has come back to the lead agent so far."""
    lead = lead_agent(steps)
    counts, returns, previous = [], 0, lead
    for step in steps:
        if step.kind != "prompt":
            returns += step.agent == lead and previous != lead
            previous = step.agent
        counts.append(returns)
    return counts
