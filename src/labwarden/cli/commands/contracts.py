"""contract, notify."""

from __future__ import annotations

import textwrap
from typing import Annotated

import typer

from labwarden.cli.common import RunArgument, open_lab, subcommands
from labwarden.cli.output import DONE, FAILED, print_json, say, show_table, wants_json, warn
from labwarden.cli.views import command

app = typer.Typer()
contract_app = subcommands(app, "contract", "Check, test and apply trust contracts.")

ContractFile = Annotated[str, typer.Argument(metavar="[FILE]", help="The contract.")]
_EXAMPLES = 3


def _print_sentences(heading: str, sentences: list[str]) -> None:
    say(f"\n{heading}")
    for sentence in sentences:
        say(textwrap.fill(sentence, 100, initial_indent="  ", subsequent_indent="    ", break_long_words=False))


@contract_app.command()
def check(
    file: ContractFile = "contract.yaml",
    workflow: Annotated[str | None, typer.Argument(metavar="[WORKFLOW.py]", help="Check names and units too.")] = None,
) -> None:
    """Validate a contract, and say in plain words what each agent may do."""
    report = open_lab().contracts.check(file, workflow)
    if wants_json():
        return print_json(report)
    say(f"{file} is valid.")
    for agent in report["agents"]:
        role = f" ({agent['role']})" if agent["role"] not in (None, agent["agent"].lower()) else ""
        _print_sentences(agent["agent"] + role, agent["may"])
    _print_sentences("For all agents", report["lab"])
    if report["warnings"]:
        _print_sentences("Worth a look", report["warnings"])
    return None


@contract_app.command()
def test(
    file: ContractFile = "contract.yaml",
    sources: Annotated[list[str] | None, typer.Argument(metavar="[RUN|CAMPAIGN]...", help="Default: all.")] = None,
) -> None:
    """Show what a contract would have changed in recorded runs. No tool runs."""
    report = open_lab().contracts.test(file, *sources or ())
    if wants_json():
        return print_json(report)
    for warning in report["warnings"]:
        warn(warning)
    say(f"{file} would have changed {len(report['changes'])} of {report['calls']} calls in {report['runs']} run(s).")
    for kind in report["summary"]:
        alike = [one for one in report["changes"] if all(one[key] == kind[key] for key in ("tool", "was", "would"))]
        examples = [f"{one['run']} {one['path']}: {one['why']}" for one in alike[:_EXAMPLES]]
        more = [f"and {len(alike) - _EXAMPLES} more, which --json lists"] if alike[_EXAMPLES:] else []
        _print_sentences(f"{kind['calls']} × {kind['tool']}: {kind['was']} -> {kind['would']}", examples + more)
    return None


@contract_app.command()
def apply(
    run: RunArgument,
    file: Annotated[str | None, typer.Argument(metavar="[FILE]", help="Default: the run's own file.")] = None,
) -> None:
    """Give a run that has not ended a new contract. A live run takes it up at once."""
    applied = open_lab().contracts.apply(run, file)
    if wants_json():
        return print_json(applied)
    for warning in applied["warnings"]:
        warn(warning)
    onward = "" if applied["live"] else f" To go on: {command('resume', applied['run'])}"
    return say(f"The further calls of run {applied['run']} meet {applied['file']}.{onward}")


@contract_app.command()
def schema() -> None:
    """Print the JSON Schema of contracts, for editors."""
    print_json(open_lab().contracts.schema())


@app.command()
def notify() -> None:
    """Send the notifications that are due, retry those that failed, and show what still waits."""
    waiting = open_lab().notify(retry_now=True)
    rows = ((one["channel"], one["waiting"], one["next"] or "never", one["error"] or "") for one in waiting)
    show_table(waiting, ["channel", "waiting", "next try", "last error"], rows, "No notification waits.")
    raise typer.Exit(FAILED if any(one["error"] for one in waiting) else DONE)
