"""board, form, plan, nudge, preferences, recall."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

import typer

from labwarden.cli.common import (
    DONE,
    FAILED,
    AsJson,
    Reason,
    RunArgument,
    StoreOption,
    keep_stdout_for_json,
    open_lab,
    print_json,
    print_table,
    read_json,
    read_value,
    say,
)
from labwarden.cli.progress import live_progress
from labwarden.cli.views import amounts, command, finish
from labwarden.errors import BadInput

app = typer.Typer()
PANEL = "Work with the team"


def _group(name: str, about: str) -> typer.Typer:
    app.add_typer(group := typer.Typer(help=about, no_args_is_help=True), name=name, rich_help_panel=PANEL)
    return group


board = _group("board", "The triage board: post, rank, assign and dismiss candidates.")
form = _group("form", "Delegate a task through a form that bounds its run.")
plan = _group("plan", "A run's plans and their versions, and the Critic's view of your own.")
preferences = _group("preferences", "Corrections and preferences: see, accept, remove and freeze them.")

CardArgument = Annotated[str, typer.Argument(metavar="CARD", help="A card's id or title.")]
OneId = Annotated[str, typer.Argument(metavar="ID")]
ContractOption = Annotated[str | None, typer.Option(metavar="FILE", help="The trust contract.")]
Everything = Annotated[bool, typer.Option("--all", help="Also those that are over.")]
Pairs = list[str] | None


def _pairs(pairs: Sequence[str] | None, option: str) -> dict[str, Any]:
    split = [pair.partition("=") for pair in pairs or ()]
    if not all(name.strip() and equals for name, equals, _ in split):
        raise BadInput(f"{option} takes NAME=VALUE.")
    return {name.strip(): read_value(value.strip()) for name, _, value in split}


def _listed(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]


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
    _print_card(open_lab(store).board.post(title, board=to, args=given, tags=_listed(tags), why=why), as_json)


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
    _print_card(open_lab(store).board.dismiss(card, reason), as_json)


@form.command("add")
def add_form(
    name: str,
    target: Annotated[str, typer.Argument(metavar="FILE.py:AGENT")],
    contract: ContractOption = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Offer an agent's form under a name, here and in the console."""
    keep_stdout_for_json(as_json)
    added = open_lab(store, contract).forms.add(name, target)
    print_json(added) if as_json else say(f"Added the form {name}, with the fields {', '.join(added['order'])}.")


@form.command("list")
def list_forms(store: StoreOption = None, as_json: AsJson = False) -> None:
    """The lab's forms and their fields."""
    forms = open_lab(store).forms.list()
    rows = [(one["name"], one["source"]["name"], ", ".join(one["order"])) for one in forms]
    print_json(forms) if as_json else print_table(["form", "agent", "fields"], rows)


@form.command("remove")
def remove_form(name: str, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Stop offering a form."""
    open_lab(store).forms.remove(name)
    print_json({"removed": name}) if as_json else say(f"The form {name} is removed.")


@form.command()
def submit(
    name: Annotated[str, typer.Argument(metavar="FORM", help="A form's name, or FILE.py:AGENT.")],
    values: Annotated[str, typer.Argument(metavar="VALUES", help="A YAML or JSON file, or JSON.")],
    contract: ContractOption = None,
    campaign: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Check a filled-in form, and start a run within its bounds."""
    from labwarden.runtime.loading import load_agent

    keep_stdout_for_json(as_json)
    if contract and ":" not in name:
        raise BadInput("A named form keeps the contract that it was added with. Leave out --contract.")
    given = read_json(values, "VALUES") if values.lstrip().startswith("{") else values
    lab, chosen = open_lab(store, contract), load_agent(name) if ":" in name else name
    with live_progress(as_json) as observer:
        run = lab.forms.submit(chosen, given, campaign=campaign, observer=observer)
    finish(run, as_json)


@plan.command("list")
def list_plans(run: RunArgument, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Each version of a run's plans, with who made it and why."""
    versions = open_lab(store).plans.list(run)
    rows = [
        (f"{one['name']} v{one['version']}", one["by"], len(one["plan"]["steps"]), "yes" * one["approved"], one["why"])
        for one in versions
    ]
    print_json(versions) if as_json else print_table(["plan", "by", "steps", "approved", "why"], rows)


@plan.command()
def diff(
    run: RunArgument,
    old: int,
    new: int,
    name: Annotated[str | None, typer.Option(help="Which plan, if the run has several.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """What changed between two versions."""
    lines = open_lab(store).plans.diff(run, old, new, name)
    print_json(lines) if as_json else say("\n".join(lines) or "They are the same.")


@plan.command()
def critique(
    file: Annotated[str, typer.Argument(metavar="PLAN", help="A YAML or JSON file.")],
    workflow: Annotated[str, typer.Argument(metavar="FILE.py", help="Where its tools are.")],
    contract: ContractOption = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Have the Critic check your own plan. Nothing runs. Exits 1 if something must be fixed."""
    keep_stdout_for_json(as_json)
    found = open_lab(store, contract).plans.critique(file, workflow)
    if as_json:
        print_json(found)
    else:
        for finding in found["findings"]:
            say(f"{'must fix' if finding['blocking'] else 'note':<9}{finding['kind']:<10}{finding['text']}")
        say(f"{len(found['findings'])} finding(s). Estimated cost: {amounts(found['cost']) or 'none declared'}.")
    raise typer.Exit(FAILED if any(finding["blocking"] for finding in found["findings"]) else DONE)


@app.command(rich_help_panel=PANEL)
def nudge(
    run: RunArgument,
    words: Annotated[str | None, typer.Argument(metavar="[WORDS]", help="If the study has a model.")] = None,
    prioritize: Annotated[str | None, typer.Option(metavar="TAG,TAG", help="Favour these families.")] = None,
    penalize: Annotated[Pairs, typer.Option(metavar="'FIELD>VALUE'", help="Avoid these candidates.")] = None,
    budget: Annotated[Pairs, typer.Option(metavar="UNIT=AMOUNT", help="The most to spend.")] = None,
    diversity: Annotated[Pairs, typer.Option(metavar="ARG=N", help="Distinct values in each batch.")] = None,
    reserve: Annotated[Pairs, typer.Option(metavar="UNIT=AMOUNT", help="Hold this back.")] = None,
    adapt_above: Annotated[float | None, typer.Option(help="Explore more above this uncertainty.")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Steer a search. Its planner answers with a schedule to approve."""
    typed: dict[str, Any] = {
        "prioritize": None if prioritize is None else _listed(prioritize),
        "penalize": [text for text in penalize if text] if penalize else None,
        "adapt_above": adapt_above,
    }
    for name, pairs in (("budget", budget), ("diversity", diversity), ("reserve", reserve)):
        typed[name] = _pairs([pair for pair in pairs if pair], f"--{name}") if pairs else None
    typed = {name: value for name, value in typed.items() if value is not None}
    if words and typed:
        raise BadInput("Give a nudge in words or by options, not both.")
    lab = open_lab(store)
    restated, found = lab.nudge(run, words or typed), lab.get(run)
    if as_json:
        return print_json({"run": found.id, "nudge": restated})
    say("\n".join([f"Run {found.id} hears this before its next batch:", *(f"  {line}" for line in restated)]))
    return None if found.live else say(f"To go on: {command('resume', found.id)}")


def _print_lessons(lessons: Sequence[dict[str, Any]]) -> None:
    def text(one: dict[str, Any]) -> str:
        older = one["in_force"] and one["in_force"] != one["set"]
        return str(one["text"]) + (f" (until you accept it, {one['in_force']} applies)" if older else "")

    rows = [(one["id"], one["kind"], f"v{one['version']}", one["state"], text(one)) for one in lessons]
    print_table(["id", "kind", "version", "state", ""], rows) if rows else say("Nothing has been learned.")


def _print_lesson(lesson: dict[str, Any], as_json: bool) -> None:
    print_json(lesson) if as_json else _print_lessons([lesson])


@preferences.command("list")
def list_preferences(everything: Everything = False, store: StoreOption = None, as_json: AsJson = False) -> None:
    """What edits have taught, and what later runs may use."""
    lab = open_lab(store)
    if as_json:
        return print_json(lab.preferences.list(everything=everything))
    _print_lessons(lab.preferences.list(everything=everything))
    return say(f"Learning is frozen for: {', '.join(frozen)}") if (frozen := lab.preferences.frozen()) else None


@preferences.command()
def correct(
    tool: str,
    changes: Annotated[list[str], typer.Option("--set", metavar="ARG=VALUE", help="What to use.")],
    when: Annotated[Pairs, typer.Option(metavar="ARG=VALUE", help="Only in calls like this.")] = None,
    reason: Reason = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Correct a tool's arguments once, for all like cases."""
    _print_lesson(
        open_lab(store).preferences.correct(tool, _pairs(changes, "--set"), _pairs(when, "--when"), reason), as_json
    )


@preferences.command()
def accept(preference: OneId, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Let later runs use a proposed correction or preference."""
    _print_lesson(open_lab(store).preferences.accept(preference), as_json)


@preferences.command()
def remove(preference: OneId, reason: Reason = None, store: StoreOption = None, as_json: AsJson = False) -> None:
    """Stop using one."""
    _print_lesson(open_lab(store).preferences.remove(preference, reason), as_json)


@preferences.command()
def freeze(
    campaign: str,
    lift: Annotated[bool, typer.Option("--lift", help="Let it learn again.")] = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Keep a campaign to what has been accepted so far, and learn nothing from it."""
    open_lab(store).preferences.freeze(campaign, not lift)
    text = f"Learning is {'on' if lift else 'frozen'} for the campaign {campaign}."
    print_json({"campaign": campaign, "frozen": not lift}) if as_json else say(text)


@app.command(rich_help_panel=PANEL)
def recall(
    question: str,
    limit: Annotated[int, typer.Option(help="The most facts to show.")] = 10,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Ask the Archivist what happened, when and why, across runs."""
    facts = open_lab(store).recall(question, limit)
    if as_json:
        return print_json(facts)
    for fact in facts:
        say(f"{fact['when']}  {fact['run'] or ''}  {fact['path'] or ''}".rstrip())
        for line in filter(None, [fact["what"], fact["why"] and f"why: {fact['why']}"]):
            say(f"    {' '.join(line.splitlines())}")
    return None if facts else say("The lab has no record of that.")
