"""preferences."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import Reason, open_lab, read_pairs, subcommands, typed
from labwarden.cli.output import say, show, show_table, wants_json

if TYPE_CHECKING:
    from labwarden.values.canonical import Row

app = typer.Typer()
preferences = subcommands(app, "preferences", "Corrections and preferences: see, accept, remove and freeze them.")

Everything = Annotated[bool, typer.Option("--all", help="Also removed ones.")]
Seen = Annotated[int | None, typer.Option(help="The version that you saw. A newer one is refused.")]
OneId = Annotated[str, typer.Argument(metavar="ID")]


def _show(found: Row | list[Row]) -> None:
    rows = (
        (one["id"], one["kind"], f"v{one['version']}", one["state"], "; ".join([one["text"], *one["notes"]]))
        for one in (found if isinstance(found, list) else [found])
    )
    show_table(found, ["id", "kind", "version", "state", ""], rows, "Nothing has been learned.")


@preferences.command("list")
def list_preferences(everything: Everything = False) -> None:
    """What edits have taught, and what later runs may use."""
    learned = open_lab().preferences
    _show(learned.list(everything=everything))
    if not wants_json() and (frozen := learned.frozen()):
        say(f"Learning is frozen for: {', '.join(frozen)}")


@preferences.command()
def correct(
    tool: str,
    changes: Annotated[list[str], typer.Option("--set", metavar="ARG=VALUE", help="What to use.")],
    when: Annotated[list[str] | None, typer.Option(metavar="ARG=VALUE", help="Only in calls like this.")] = None,
    reason: Reason = None,
) -> None:
    """Correct a tool's arguments once, for all like cases."""
    use, like = read_pairs(changes, "--set", "max_steps=200", typed), read_pairs(when, "--when", "lattice=hcp", typed)
    _show(open_lab().preferences.correct(tool, use, when=like, reason=reason))


@preferences.command()
def accept(preference: OneId, version: Seen = None) -> None:
    """Let later runs use a proposed correction or preference."""
    _show(open_lab().preferences.accept(preference, version=version))


@preferences.command()
def remove(preference: OneId, reason: Reason = None, version: Seen = None) -> None:
    """Drop a proposal, or else stop using what is in force."""
    _show(open_lab().preferences.remove(preference, reason=reason, version=version))


@preferences.command()
def freeze(campaign: str, lift: Annotated[bool, typer.Option("--lift", help="Let it learn again.")] = False) -> None:
    """Keep a campaign to what has been accepted so far, and learn nothing from it."""
    state = open_lab().preferences.freeze(campaign, lift=lift)
    text = f"Learning is {'on' if lift else 'frozen'} for the campaign {campaign}."
    show(state, text)
