"""A model's turn: its replies and their tool calls, from a prompt to its answer."""

from __future__ import annotations

import re

from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import error_of
from labwarden.ledger.kinds.run import ResultRecord
from labwarden.values.canonical import Json


def _plain_name(name: object) -> str:
    """A provider may have been offered `stage.move` as `stage_move`."""
    return re.sub(r"[\W_]", "", str(name))


class Turn:
    """It follows an agent's calls, so it is the same for any framework, and again after a resume."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._said: Json = None
        self._goes_on = False
        #: By tool and the digest of what was asked, the message for each call that a person has denied.
        self._denied: dict[tuple[str, str], str] = {}

    def hear(self, reply: ResultRecord) -> None:
        """A reply that follows none of the model's tool calls begins a new turn."""
        if not self._goes_on:
            self._denied = {}
        self._said, self._goes_on = reply.get("result"), False

    def claims(self, tool: str) -> bool:
        """Whether the model's last reply asked for this tool."""
        said = self._journal.unpack(self._said)
        wanted = said.get("tool_calls", ()) if isinstance(said, dict) else ()
        is_wanted = _plain_name(tool) in {_plain_name(one.get("name")) for one in wanted}
        self._goes_on = self._goes_on or is_wanted
        return is_wanted

    def note(self, tool: str, asked: str, result: ResultRecord) -> None:
        if result["status"] == "refused" and error_of(result).get("code") == "denied":
            self._denied.setdefault((tool, asked), error_of(result)["message"])

    def denial(self, tool: str, asked: str) -> str | None:
        return self._denied.get((tool, asked))
