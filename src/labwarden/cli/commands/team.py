"""nudge, recall."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import RunArgument, open_lab, read_list, read_pairs
from labwarden.cli.output import print_json, say, wants_json
from labwarden.cli.views import command
from labwarden.errors import BadInput

if TYPE_CHECKING:
    from labwarden.values.canonical import Row

app = typer.Typer()
Pairs = list[str] | None


@app.command()
def nudge(
    run: RunArgument,
    words: Annotated[str | None, typer.Argument(metavar="[WORDS]", help="If the study has a model.")] = None,
    prioritize: Annotated[str | None, typer.Option(metavar="TAG,TAG", help="Favour these families.")] = None,
    penalize: Annotated[Pairs, typer.Option(metavar="'FIELD>VALUE'", help="Avoid these candidates.")] = None,
    exclude: Annotated[str | None, typer.Option(metavar="TAG,TAG", help="Never evaluate these families.")] = None,
    budget: Annotated[Pairs, typer.Option(metavar="UNIT=AMOUNT", help="The most to spend.")] = None,
    diversity: Annotated[Pairs, typer.Option(metavar="ARG=N", help="Distinct values in each batch.")] = None,
    reserve: Annotated[Pairs, typer.Option(metavar="UNIT=AMOUNT", help="Hold this back.")] = None,
    adapt_above: Annotated[str | None, typer.Option(metavar="N", help="Explore more above this uncertainty.")] = None,
) -> None:
    """Steer a search. Its planner answers with a schedule to approve. An empty value, as in --exclude '', clears."""
    typed: Row = {
        "prioritize": None if prioritize is None else read_list(prioritize),
        "penalize": [text for text in penalize if text] if penalize else None,
        "exclude": None if exclude is None else read_list(exclude),
        "adapt_above": adapt_above,
    }
    for name, pairs in (("budget", budget), ("diversity", diversity), ("reserve", reserve)):
        example = "lattice=3" if name == "diversity" else "gpu_hours=100"
        typed[name] = read_pairs([pair for pair in pairs if pair], f"--{name}", example) if pairs else None
    typed = {name: value for name, value in typed.items() if value is not None}
    if words and typed:
        raise BadInput("Give a nudge in words or by options, not both.")
    lab = open_lab()
    sent, found = lab.nudge(run, words or typed), lab.get(run)
    if wants_json():
        return print_json(sent)
    say("\n".join([f"Run {found.id} hears this before its next batch:", *(f"  {line}" for line in sent["restated"])]))
    return None if found.live else say(f"To go on: {command('resume', found.id)}")


@app.command()
def recall(question: str, limit: Annotated[int, typer.Option(help="The most facts to show.")] = 10) -> None:
    """Ask the Archivist what happened, when and why, across runs."""
    facts = open_lab().recall(question, limit=limit)
    if wants_json():
        return print_json(facts)
    for fact in facts:
        say(f"{fact['when']}  {fact['run'] or ''}  {fact['path'] or ''}".rstrip())
        for line in filter(None, [fact["what"], fact["why"] and f"why: {fact['why']}"]):
            say(f"    {' '.join(line.splitlines())}")
    return None if facts else say("The lab has no record of that.")
