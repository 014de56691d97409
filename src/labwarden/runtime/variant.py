"""How a session differs from a live run: in a preview, a rehearsal, a trial, a replay or a gateway."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from labwarden.ledger.kinds.run import Note, OutcomeFields
from labwarden.runtime.calls.stand_ins import StandIns
from labwarden.runtime.replay.call import Call
from labwarden.runtime.replay.reuse_rules import Reuse
from labwarden.runtime.requests import Answerer
from labwarden.runtime.status import Stay
from labwarden.runtime.waits import Waits
from labwarden.trust.secrets import Redactor

#: Gives the fields of a call's result, or None to leave it unanswered.
Perform = Callable[[Call], Awaitable[OutcomeFields | None]]


class Performer(Protocol):
    """Who performs a call that has no record to be taken from. `proceed` is the next performer, or the live path."""

    async def perform(self, call: Call, proceed: Perform) -> OutcomeFields | None: ...


@dataclass(frozen=True)
class Variant:
    """What is left out is as in a live run."""

    performers: Sequence[Performer] = ()
    stand_ins: StandIns | None = None
    answerer: Answerer | None = None
    reuse: Reuse | None = None
    stay: Stay | None = None
    waits: Waits | None = None
    redact: Redactor | None = None
    #: In place of replay, for a run whose calls come from no code of ours.
    catch_up: Callable[[], None] | None = None
    #: These see each call and each note as an agent makes it, in replay too.
    on_call: Callable[[Call], None] | None = None
    on_note: Callable[[Note], None] | None = None


LIVE = Variant()
