"""`lab.board`: the triage board."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from labwarden.lab.base import Group
from labwarden.ledger.index import ENDED
from labwarden.values.canonical import Row


class Board(Group):
    def post(
        self,
        title: str,
        *,
        board: str = "main",
        args: Mapping[str, object] | None = None,
        tags: Sequence[str] = (),
        why: str = "",
        score: float = 0.0,
    ) -> Row:
        """`args` make the card a new candidate. `score` orders the cards that nobody has ranked.

        The title of a card that a study has not taken may be posted again, to mend its arguments or tags.
        """
        from labwarden.team.board import Posting, add
        from labwarden.team.validation import read

        listed = tags if isinstance(tags, str) else [*tags]
        given = {"title": title, "board": board, "args": args, "tags": listed, "why": why, "score": score}
        posting = read(Posting, given, "The card")
        person = self._access.person("steer", create=True)
        return add(self._access.chain(), person.signature(), dict(posting)).model_dump()

    def _triage(self, card: str, **changes: object) -> Row:
        from labwarden.team.board import change

        return change(self._access.chain(), self._access.person("steer").signature(), card, changes).model_dump()

    def rank(self, card: str, rank: int) -> Row:
        """`card` is an id or a title, and 1 is first. Ranking a dismissed card opens it again."""
        from labwarden.team.board import find

        was_closed = find(self._access.chain(), card).state != "open"
        return self._triage(card, rank=rank, state="open", **({"note": None} if was_closed else {}))

    def assign(self, card: str, to: str | None) -> Row:
        """The planner takes a card assigned to `planner` next, and leaves one assigned to anyone else."""
        return self._triage(card, assignee=to)

    def dismiss(self, card: str, *, reason: str | None = None) -> Row:
        return self._triage(card, state="dismissed", note=reason)

    def boards(self) -> list[Row]:
        """Each board's `name`, and the unfinished runs that it is `read_by`. Those that are read come first."""
        from labwarden.team.board import boards_read, cards

        readers: dict[str, list[str]] = {}
        for run in (run.id for run in reversed(self._access.runs()) if run.status not in ENDED):
            for name in boards_read(self._access.journal(run)):
                readers.setdefault(name, []).append(run)
        named = sorted({card.board for card in cards(self._access.chain())}) if self._access.exists else []
        return [{"name": name, "read_by": readers.get(name, [])} for name in dict.fromkeys([*readers, *named])]

    def list(self, board: str | None = None, *, everything: bool = False) -> list[Row]:
        """Open cards, ranked ones first. With `everything`, also dismissed and done ones.

        A card that a study has `left` comes after the other open ones, and its `note` says why.
        """
        from labwarden.team.board import cards

        listed = cards(self._access.chain(), board) if self._access.exists else []
        listed.sort(key=lambda card: (card.state != "open", card._is_left))
        return [{**card.model_dump(), "left": card._is_left} for card in listed if everything or card.state == "open"]
