"""A model's turn: its replies and their tool calls, from a prompt to its answer."""

from __future__ import annotations

import re

from labwarden.ledger.journal import Journal
from labwarden.ledger.records import Fields


def _plain_name(name: object) -> str:
    """A provider may have been offered `stage.move` as `stage_move`."""
    return re.sub(r"[\W_]", "", str(name))


class Turn:
    """It follows an agent's calls, so it is the same for any framework, and again after a resume."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._reply: Fields = {}
        self._goes_on = False
        #: By tool and the digest of what was asked, the error of each call that a person has denied.
        self._denied: dict[tuple[str, str], Fields] = {}

    def hear(self, reply: Fields) -> None:
        """A reply that follows none of the model's tool calls begins a new turn."""
        if not self._goes_on:
            self._denied = {}
        self._reply, self._goes_on = reply, False

    def claims(self, tool: str) -> bool:
        """Whether the model's last reply asked for this tool."""
        said = self._journal.unpack(self._reply.get("result"))
        wanted = said.get("tool_calls", ()) if isinstance(said, dict) else ()
        is_wanted = _plain_name(tool) in {_plain_name(one.get("name")) for one in wanted}
        self._goes_on = self._goes_on or is_wanted
        return is_wanted

    def note(self, tool: str, asked: str, result: Fields) -> None:
        if result["status"] == "refused" and result["error"].get("code") == "denied":
            self._denied.setdefault((tool, asked), result["error"])

    def denial(self, tool: str, asked: str) -> Fields | None:
        return self._denied.get((tool, asked))
