"""`lab.board`: the triage board."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from labwarden.lab.base import Group, Row


class Board(Group):
    def post(
        self,
        title: str,
        *,
        board: str = "main",
        args: Mapping[str, Any] | None = None,
        tags: Sequence[str] = (),
        why: str = "",
        score: float = 0.0,
    ) -> Row:
        """`args` make the card a new candidate. `score` orders the cards that nobody has ranked."""
        from labwarden.team.board import Posting, add
        from labwarden.team.validation import read

        listed = tags if isinstance(tags, str) else [*tags]
        given = {"title": title, "board": board, "args": args, "tags": listed, "why": why, "score": score}
        posting = read(Posting, given, "The card")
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

    def dismiss(self, card: str, *, reason: str | None = None) -> Row:
        return self._triage(card, state="dismissed", note=reason)

    def list(self, board: str | None = None, *, everything: bool = False) -> list[Row]:
        """Open cards, in the order that the planner takes them. With `everything`, also dismissed and done ones."""
        from labwarden.team.board import cards

        listed = cards(self._chain(), board) if self._exists else []
        return [card.model_dump() for card in listed if everything or card.state == "open"]
