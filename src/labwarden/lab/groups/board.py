"""`lab.board`: the triage board."""

from __future__ import annotations

from typing import Any

from labwarden.lab.base import Group, Row


class Board(Group):
    def post(self, title: str, **fields: Any) -> Row:
        """`fields` are `board`, `args`, `tags`, `why` and `score`."""
        from labwarden.team.board import Posting, add
        from labwarden.team.validation import read

        posting = read(Posting, {"title": title, **fields}, "The card")
        person = self._person("steer", create=True)
        return add(self._chain(), person.signature(), dict(posting)).model_dump()

    def _triage(self, card: str, **changes: Any) -> Row:
        from labwarden.team.board import change

        return change(self._chain(), self._person("steer").signature(), card, changes).model_dump()

    def rank(self, card: str, rank: int) -> Row:
        """`card` is an id or a title, and 1 is first. Ranking a dismissed card opens it again."""
        return self._triage(card, rank=rank, state="open")

    def assign(self, card: str, to: str | None) -> Row:
        """The planner takes a card assigned to `planner` next, and leaves one assigned to anyone else."""
        return self._triage(card, assignee=to)

    def dismiss(self, card: str, reason: str | None = None) -> Row:
        return self._triage(card, state="dismissed", note=reason)

    def list(self, board: str | None = None, *, everything: bool = False) -> list[Row]:
        """Open cards, in the order that the planner takes them. With `everything`, also dismissed and done ones."""
        from labwarden.team.board import cards

        listed = cards(self._chain(), board) if self._exists else []
        return [card.model_dump() for card in listed if everything or card.state == "open"]
