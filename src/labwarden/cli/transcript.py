"""A conversation in the terminal."""

from __future__ import annotations

import textwrap
from typing import TYPE_CHECKING

from labwarden.cli.output import say

if TYPE_CHECKING:
    from labwarden.account.transcript import Transcript

_LONGEST = 2000  # characters of a part
_VERBS = {
    "agent": "starts",
    "return": "returns to",
    "tool": "calls",
    "model": "asks",
    "question": "asks",
    "plan": "asks",
}


def print_transcript(transcript: Transcript, whole: bool) -> None:
    if len(transcript.turns) < transcript.total:
        say(f"The last {len(transcript.turns):,} of {transcript.total:,} turns. --all shows the rest.\n")
    for turn in transcript.turns:
        who = f"{turn.sender} {_VERBS.get(turn.kind, 'to')} {turn.to}" if turn.to else turn.sender
        notes = [word for word in dict.fromkeys([turn.outcome, *turn.marks]) if word not in ("ok", "note")]
        notes += [f"{how} {', '.join(f'#{number}' for number in numbers)}" for how, numbers in turn.links.items()]
        where = turn.path if turn.step is None else f"step {turn.step}"
        say(f"#{turn.number} {who}" + (f" ({'; '.join(notes)})" if notes else "") + f"  [{where}]")
        parts = [(part.role, part.text) for part in turn.parts] + [("error", turn.error or "")] * bool(turn.error)
        for role, text in parts:
            if len(text) > _LONGEST and not whole:
                text = f"{text[:_LONGEST]}… (the first {_LONGEST:,} of {len(text):,} characters; --all shows the rest)"
            label = "" if role == "message" else f"{role}: "
            say(textwrap.indent(label + text, "    ", lambda line: True))
