"""preferences."""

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
    read_pairs,
    say,
    typed,
)

app = typer.Typer()
preferences = typer.Typer(
    help="Corrections and preferences: see, accept, remove and freeze them.", no_args_is_help=True
)
app.add_typer(preferences, name="preferences")

Everything = Annotated[bool, typer.Option("--all", help="Also removed ones.")]
Seen = Annotated[int | None, typer.Option(help="The version that you saw. A newer one is refused.")]
OneId = Annotated[str, typer.Argument(metavar="ID")]


def _print_entries(entries: Sequence[dict[str, Any]]) -> None:
    rows = [
        (one["id"], one["kind"], f"v{one['version']}", one["state"], "; ".join([one["text"], *one["notes"]]))
        for one in entries
    ]
    print_table(["id", "kind", "version", "state", ""], rows) if rows else say("Nothing has been learned.")


def _print_entry(entry: dict[str, Any], as_json: bool) -> None:
    print_json(entry) if as_json else _print_entries([entry])


@preferences.command("list")
def list_preferences(everything: Everything = False, store: StoreOption = None, as_json: AsJson = False) -> None:
    """What edits have taught, and what later runs may use."""
    lab = open_lab(store)
    if as_json:
        return print_json(lab.preferences.list(everything=everything))
    _print_entries(lab.preferences.list(everything=everything))
    return say(f"Learning is frozen for: {', '.join(frozen)}") if (frozen := lab.preferences.frozen()) else None


@preferences.command()
def correct(
    tool: str,
    changes: Annotated[list[str], typer.Option("--set", metavar="ARG=VALUE", help="What to use.")],
    when: Annotated[list[str] | None, typer.Option(metavar="ARG=VALUE", help="Only in calls like this.")] = None,
    reason: Reason = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Correct a tool's arguments once, for all like cases."""
    use, like = read_pairs(changes, "--set", "max_steps=200", typed), read_pairs(when, "--when", "lattice=hcp", typed)
    _print_entry(open_lab(store).preferences.correct(tool, use, when=like, reason=reason), as_json)


@preferences.command()
def accept(
    preference: OneId,
    version: Seen = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Let later runs use a proposed correction or preference."""
    _print_entry(open_lab(store).preferences.accept(preference, version=version), as_json)


@preferences.command()
def remove(
    preference: OneId, reason: Reason = None, version: Seen = None, store: StoreOption = None, as_json: AsJson = False
) -> None:
    """Drop a proposal, or else stop using what is in force."""
    _print_entry(open_lab(store).preferences.remove(preference, reason=reason, version=version), as_json)


@preferences.command()
def freeze(
    campaign: str,
    lift: Annotated[bool, typer.Option("--lift", help="Let it learn again.")] = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Keep a campaign to what has been accepted so far, and learn nothing from it."""
    state = open_lab(store).preferences.freeze(campaign, lift=lift)
    text = f"Learning is {'on' if lift else 'frozen'} for the campaign {campaign}."
    print_json(state) if as_json else say(text)
