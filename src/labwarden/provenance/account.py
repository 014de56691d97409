"""One run as every export tells it: read once, as plain JSON, with today's secrets struck out."""

from __future__ import annotations

import json
from dataclasses import dataclass

from labwarden.ledger.journal import Journal
from labwarden.trust.budget import added_up
from labwarden.trust.secrets import Redactor
from labwarden.values.canonical import Row


@dataclass
class Account:
    journal: Journal
    #: The id of the lab's first key, which names the lab.
    lab: str
    redact: Redactor
    #: Its id, agent, campaign, status, state, input, result, error, contract, parent, and when it started and ended.
    run: Row
    #: As `log --effects` gives them, with `started` and `ended` in seconds, `version` and `usage`.
    effects: list[Row]
    #: The requests of the run, and those behind the calls that it reused, each with its `decisions`.
    requests: list[Row]

    @property
    def calls(self) -> list[Row]:
        return [effect for effect in self.effects if effect["kind"] in ("tool", "model")]

    @property
    def cost(self) -> dict[str, float]:
        return added_up(call["cost"] for call in self.calls)


def as_json(value: object, indent: int | None = None) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, indent=indent)


def as_bytes(text: str) -> bytes:
    """A lone surrogate, as from a file name that is not UTF-8, becomes the escape that JSON has for it."""
    return text.encode(errors="backslashreplace")
