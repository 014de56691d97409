"""board."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import Reason, open_lab, read_json, read_list, subcommands
from labwarden.cli.output import say, show_table, wants_json

if TYPE_CHECKING:
    from labwarden.values.canonical import Row

app = typer.Typer()
board = subcommands(app, "board", "The triage board: post, rank, assign and dismiss candidates.")

Everything = Annotated[bool, typer.Option("--all", help="Also dismissed and done cards.")]
CardArgument = Annotated[str, typer.Argument(metavar="CARD", help="A card's id or title.")]


def _show(found: Row | list[Row]) -> None:
    columns = ("id", "board", "rank", "title", "state", "assignee", "by")
    cards = found if isinstance(found, list) else [found]
    rows = ([*(card[name] or "" for name in columns), card["note"] or card["why"]] for card in cards)
    show_table(found, [*columns, "why"], rows, "The board is empty.")


@board.command("list")
def list_cards(
    name: Annotated[str | None, typer.Argument(metavar="[BOARD]")] = None, everything: Everything = False
) -> None:
    """Open cards, ranked ones first."""
    _show(open_lab().board.list(name, everything=everything))


@board.command()
def post(
    title: Annotated[str, typer.Argument(help="A candidate's name, or a lead.")],
    to: Annotated[str, typer.Option("--board", metavar="NAME")] = "main",
    args: Annotated[str | None, typer.Option(metavar="JSON", help="The arguments of a new candidate.")] = None,
    tags: Annotated[str, typer.Option(metavar="A,B")] = "",
    why: str = "",
) -> None:
    """Post a card."""
    given = read_json(args, "--args")
    boards = open_lab().board
    _show(boards.post(title, board=to, args=given, tags=read_list(tags), why=why))
    if not wants_json() and (read := [one["name"] for one in boards.boards() if one["read_by"]]) and to not in read:
        say(f"No unfinished run reads the board {to}. To reach one, post with --board {' or '.join(read)}.")


@board.command()
def rank(card: CardArgument, position: int) -> None:
    """Have the planner take a card next. 1 is first."""
    _show(open_lab().board.rank(card, position))


@board.command()
def assign(card: CardArgument, to: str) -> None:
    """Give a card to `planner`, or to someone else so that the planner leaves it."""
    _show(open_lab().board.assign(card, to))


@board.command()
def dismiss(card: CardArgument, reason: Reason = None) -> None:
    """Keep a candidate out of plans. Ranking it brings it back."""
    _show(open_lab().board.dismiss(card, reason=reason))
