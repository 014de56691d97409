"""The Agent2Agent protocol: publishing agents, and calling those of others. docs/a2a.md is the manual.

This module holds what a served agent may use, and needs no extra.
"""

from __future__ import annotations

from dataclasses import dataclass

from labwarden.values.canonical import Json, Row

__all__ = ["Incoming", "Question", "Reply"]

#: Our extension: schemas on the card, a skill selector on messages, and fractions and sub-tasks on updates.
EXTENSION = "urn:labwarden:a2a:v1"


@dataclass(frozen=True)
class Incoming:
    """A served agent with an argument of this type is told who sent the message, and what it said."""

    caller: str
    message_id: str
    context_id: str
    text: str


@dataclass(frozen=True)
class Reply:
    """Return this, and a caller that waits gets a plain message in place of a task. The run is still recorded."""

    text: str


@dataclass(frozen=True)
class Question:
    """What a provider asks in the middle of a remote call."""

    text: str
    choices: list[Json] | None = None
    #: The JSON Schema that the answer must fit.
    schema: Row | None = None
    details: Json = None
