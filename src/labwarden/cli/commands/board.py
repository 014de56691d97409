"""board."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from labwarden.cli.common import (
    AsJson,
    Reason,
    StoreOption,
    open_lab,
    print_json,
    print_table,
    read_json,
    read_list,
    say,
)

app = typer.Typer()
board = typer.Typer(help="The triage board: post, rank, assign and dismiss candidates.", no_args_is_help=True)
app.add_typer(board, name="board")

Everything = Annotated[bool, typer.Option("--all", help="Also dismissed and done cards.")]
CardArgument = Annotated[str, typer.Argument(metavar="CARD", help="A card's id or title.")]


def _print_cards(cards: Sequence[dict[str, Any]]) -> None:
    columns = ("id", "board", "rank", "title", "state", "assignee", "by")
    rows = [[*(card[name] or "" for name in columns), card["note"] or card["why"]] for card in cards]
    print_table([*columns, "why"], rows) if rows else say("The board is empty.")


def _print_card(card: dict[str, Any], as_json: bool) -> None:
    print_json(card) if as_json else _print_cards([card])


@board.command("list")
def list_cards(
    name: Annotated[str | None, typer.Argument(metavar="[BOARD]")] = None,
    everything: Everything = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Open cards, ranked ones first."""
    cards = open_lab(store).board.list(name, everything=everything)
    print_json(cards) if as_json else _print_cards(cards)


@board.command()
def post(
    title: Annotated[str, typer.Argument(help="A candidate's name, or a lead.")],
    to: Annotated[str, typer.Option("--board", metavar="NAME")] = "main",
    args: Annotated[str | None, typer.Option(metavar="JSON", help="The arguments of a new candidate.")] = None,
    tags: Annotated[str, typer.Option(metavar="A,B")] = "",
    why: str = "",
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Post a card."""
    given = None if args is None else read_json(args, "--args")
    boards = open_lab(store).board
    _print_card(boards.post(title, board=to, args=given, tags=read_list(tags), why=why), as_json)
    if not as_json and (read := [one["name"] for one in boards.boards() if one["read_by"]]) and to not in read:
        say(f"No unfinished run reads the board {to}. To reach one, post with --board {' or '.join(read)}.")


@board.command()
def rank(card: CardArgument, position: int, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Have the planner take a card next. 1 is first."""
    _print_card(open_lab(store).board.rank(card, position), as_json)


@board.command()
def assign(card: CardArgument, to: str, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Give a card to `planner`, or to someone else so that the planner leaves it."""
    _print_card(open_lab(store).board.assign(card, to), as_json)


@board.command()
def dismiss(card: CardArgument, reason: Reason = None, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Keep a candidate out of plans. Ranking it brings it back."""
    _print_card(open_lab(store).board.dismiss(card, reason=reason), as_json)
