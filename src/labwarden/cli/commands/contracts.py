"""contract, notify."""

from __future__ import annotations

import textwrap
from typing import Annotated

import typer

from labwarden.cli.common import (
    DONE,
    FAILED,
    AsJson,
    RunArgument,
    StoreOption,
    keep_stdout_for_json,
    open_lab,
    print_json,
    print_table,
    say,
    warn,
)
from labwarden.cli.views import command

app = typer.Typer()
contract_app = typer.Typer(help="Check, test and apply trust contracts.", no_args_is_help=True)
app.add_typer(contract_app, name="contract")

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
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Validate a contract, and say in plain words what each agent may do."""
    keep_stdout_for_json(as_json)
    report = open_lab(store).contracts.check(file, workflow)
    if as_json:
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
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Show what a contract would have changed in recorded runs. No tool runs."""
    keep_stdout_for_json(as_json)
    report = open_lab(store).contracts.test(file, *sources or ())
    if as_json:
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
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Give a run that has not ended a new contract. A live run takes it up at once."""
    keep_stdout_for_json(as_json)
    applied = open_lab(store).contracts.apply(run, file)
    if as_json:
        return print_json(applied)
    for warning in applied["warnings"]:
        warn(warning)
    onward = "" if applied["live"] else f" To go on: {command('resume', applied['run'])}"
    return say(f"The further calls of run {applied['run']} meet {applied['file']}.{onward}")


@contract_app.command()
def schema(store: StoreOption = None, as_json: AsJson = False) -> None:
    """Print the JSON Schema of contracts, for editors."""
    print_json(open_lab(store).contracts.schema())


@app.command()
def notify(store: StoreOption = None, as_json: AsJson = False) -> None:
    """Send the notifications that are due, retry those that failed, and show what still waits."""
    waiting = open_lab(store).notify(retry_now=True)
    if as_json:
        print_json(waiting)
    elif waiting:
        rows = [(one["channel"], one["waiting"], one["next"] or "never", one["error"] or "") for one in waiting]
        print_table(["channel", "waiting", "next try", "last error"], rows)
    else:
        say("No notification waits.")
    raise typer.Exit(FAILED if any(one["error"] for one in waiting) else DONE)
