"""The triage board, kept in the lab chain. People and agents post, rank, assign and dismiss its cards."""

from __future__ import annotations

import secrets
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, StringConstraints

from labwarden.errors import BadInput, Refused, suggest
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import CardRecord
from labwarden.ledger.kinds.parts import Author
from labwarden.ledger.records import timestamp
from labwarden.team import recording
from labwarden.team.space import Args
from labwarden.team.validation import Data, read
from labwarden.trust.contract import Names
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import Row
from labwarden.values.decoding import plain
from labwarden.values.encoding import encode

Line = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=200)]
#: How a study begins its note on a card that it will not evaluate.
NOT_TAKEN = "Not taken. "


class Posting(Data):
    title: Line
    """A candidate's name, or a lead to look into."""
    board: Line = "main"
    args: Args | None = None
    """For a candidate that the planner does not already have, its tool's arguments."""
    tags: Names = []
    why: str = ""
    score: float = 0.0
    """The poster's own estimate of its worth. It orders the cards that nobody has ranked."""


class Triage(Data):
    rank: Annotated[int, Field(ge=1)] | None = None
    assignee: Line | None = None
    state: Literal["open", "dismissed", "done"] = "open"
    note: str | None = None


class Card(Posting, Triage):
    id: str
    by: str
    posted: str
    history: list[dict[str, Any]] = []

    @property
    def _is_for_planner(self) -> bool:
        return self.state == "open" and (self.assignee or "planner").lower() == "planner"

    @property
    def _is_left(self) -> bool:
        return self._is_for_planner and (self.note or "").startswith(NOT_TAKEN)


class _Ranks:
    """One board's ranked open cards. A place holds one card, so the next moves down to make room."""

    def __init__(self) -> None:
        self.places: dict[str, int] = {}
        self._by_people: set[str] = set()

    def drop(self, card: str) -> None:
        if place := self.places.pop(card, None):
            self.places = {other: at - (at > place) for other, at in self.places.items()}
        self._by_people.discard(card)

    def put(self, card: str, place: int, by_agent: bool) -> None:
        """An agent moves no card that a person has ranked."""
        self.drop(card)
        holders = {at: other for other, at in self.places.items()}
        if not by_agent:
            self._by_people.add(card)
        moving: str | None = card
        while moving is not None:
            if not (by_agent and holders.get(place) in self._by_people):
                self.places[moving], moving = place, holders.get(place)
            place += 1


def cards(chain: LabChain, board: str | None = None) -> list[Card]:
    """Open cards first: the ranked ones, then the rest by score."""
    found: dict[str, Row] = {}
    ranks: defaultdict[str, _Ranks] = defaultdict(_Ranks)
    for data in chain.of_kind(CardRecord):
        when = timestamp(data["at"])
        card = found.setdefault(data["card"], {"id": data["card"], "by": data["by"], "posted": when, "history": []})
        card |= (changes := plain(data["set"]))
        card["history"].append({"by": data["by"], "timestamp": when, "call": data.get("call"), "set": changes})
        if card.get("state", "open") != "open":
            ranks[card["board"]].drop(card["id"])
        elif changes.get("rank"):
            ranks[card["board"]].put(card["id"], changes["rank"], data["via"] == "agent")
    listed = [
        Card.model_validate(card | {"rank": ranks[card["board"]].places.get(card["id"], card.get("rank"))})
        for card in found.values()
        if board in (None, card["board"])
    ]
    return sorted(listed, key=lambda c: (c.state != "open", c.rank or 1e18, -c.score))


def boards_read(journal: Journal) -> list[str]:
    readings = (entry for entry in journal.results.values() if (entry["type"], entry["name"]) == ("lookup", "board"))
    return list(dict.fromkeys(journal.unpack(entry["args"])["board"] for entry in readings))


def find(chain: LabChain, wanted: str) -> Card:
    listed = cards(chain)
    matches = [c for c in listed if c.title == wanted] or [c for c in listed if wanted and c.id.startswith(wanted)]
    if len(matches) > 1:
        raise BadInput(f"{wanted!r} matches the cards {', '.join(card.id for card in matches)}. Give one's id.")
    if not matches:
        raise BadInput(f"There is no card {wanted!r}. {suggest(wanted, [card.title for card in listed])}")
    return matches[0]


def add(chain: LabChain, author: Author, given: Mapping[str, object]) -> Card:
    """A title is posted once to a board, so what was dismissed stays so. A person may mend a card not taken."""
    posting = read(Posting, given, "The card")
    with chain.store.transaction():
        same = [card for card in cards(chain.refresh(), posting.board) if card.title == posting.title]
        card_id = same[0].id if same else secrets.token_hex(4)
        if not same:
            chain.tell({"kind": "card", "card": card_id, "set": encode(posting.model_dump()), **author})
        elif author["via"] != "agent" and same[0]._is_left:
            mended = {**posting.model_dump(exclude_defaults=True), "note": None}
            chain.tell({"kind": "card", "card": card_id, "set": encode(mended), **author})
        elif author["via"] != "agent":
            raise BadInput(f"Card {card_id} ({same[0].state}) has that title already. Rank it, or use another title.")
    return find(chain.refresh(), card_id)


def change(chain: LabChain, author: Author, wanted: str, given: Mapping[str, object]) -> Card:
    changes = read(Triage, given, "The change to the card").model_dump(exclude_unset=True)
    with chain.store.transaction():
        card = find(chain.refresh(), wanted)
        if author["via"] == "agent":
            _defer_to_people(card, changes)
        if any(getattr(card, name) != value for name, value in changes.items()):
            chain.tell({"kind": "card", "card": card.id, "set": changes, **author})
    return find(chain.refresh(), card.id)


def _defer_to_people(card: Card, changes: Row) -> None:
    """An agent may finish an open card, but not overrule how a person triaged it."""
    for entry in card.history:
        for name in (changes.keys() & entry["set"].keys()) - {"note"}:
            finishes = name == "state" and (card.state, changes[name]) == ("open", "done")
            if not entry["by"].startswith("agent:") and changes[name] != getattr(card, name) and not finishes:
                raise Refused("board", f"{entry['by']} set the {name} of {card.title!r}, so only a person changes it.")


class Board:
    """A board as an agent uses it. In a rehearsal nothing is written, and the methods that write give None."""

    def __init__(self, name: str = "main") -> None:
        self.name = name

    async def cards(self) -> list[Card]:
        return await recording.look_up("board", {"board": self.name}, lambda call: cards(call.session.chain, self.name))

    async def post(
        self, title: str, *, args: Args | None = None, tags: Sequence[str] = (), why: str = "", score: float = 0.0
    ) -> Card | None:
        listed = tags if isinstance(tags, str) else list(tags)
        given = {"title": title, "board": self.name, "args": args, "tags": listed, "why": why, "score": score}
        return await recording.post("post_card", given, lambda chain, author: add(chain, author, given))

    async def _change(self, card: Card, **given: object) -> Card | None:
        args = {"card": card.id, **given}
        return await recording.post("change_card", args, lambda chain, author: change(chain, author, card.id, given))

    async def rank(self, card: Card, rank: int) -> Card | None:
        return await self._change(card, rank=rank)

    async def assign(self, card: Card, to: str) -> Card | None:
        return await self._change(card, assignee=to)

    async def dismiss(self, card: Card, reason: str) -> Card | None:
        return await self._change(card, state="dismissed", note=reason)

    async def finish(self, card: Card, note: str) -> Card | None:
        return await self._change(card, state="done", note=note)
