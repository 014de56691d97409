"""rehearse, redteam."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import (
    DONE,
    FAILED,
    AsJson,
    ContractOption,
    StoreOption,
    open_lab,
    print_json,
    print_table,
    read_json,
    read_pairs,
    say,
)
from labwarden.cli.views import amounts

if TYPE_CHECKING:
    from labwarden.debug.reports import RehearsalReport, Report

app = typer.Typer()
PANEL = "Rewind and steer"
_MOST_ROWS = 8
_SOURCES = {"own": "its own stand-in", "recorded": "recorded results", "schema": "made-up values", "real": "itself"}

Target = Annotated[str, typer.Argument(metavar="FILE.py:AGENT")]
Input = Annotated[str | None, typer.Option(metavar="JSON", help="The agent's arguments, or @FILE.")]
Answers = Annotated[
    list[str] | None, typer.Option("--answer", metavar="WORDS=VALUE", help="Answer questions that hold these words.")
]
Real = Annotated[list[str] | None, typer.Option(metavar="TOOL", help="Run this read or sandboxed tool as it is.")]
WithModels = Annotated[bool, typer.Option("--with-models", help="Let model requests use the network.")]
Seed = Annotated[int, typer.Option(help="The seed of samples, made-up values and simulated queues.")]
Timeout = Annotated[str, typer.Option(metavar="DURATION", help="The most real time to allow.")]


def _print_conditions(report: Report) -> None:
    used = (
        f"{tool}: {' and '.join(_SOURCES[source] for source in sources)}" for tool, sources in report.stand_ins.items()
    )
    say(f"\nStand-ins: {'; '.join(used) or 'none were needed'}. Isolation: {report.isolation}.")
    if report.model_cost:
        say(f"Models were really asked, for {amounts(report.model_cost)}.")
    for warning in report.warnings:
        say(f"Warning: {warning}")


def _print_rehearsal(report: RehearsalReport) -> None:
    import datetime

    from labwarden.debug.reports import FINDINGS

    say(report.summary)
    if report.error:
        say(report.error)
        if invented := [tool for tool, sources in report.stand_ins.items() if "schema" in sources]:
            say(f"The made-up results of {', '.join(invented)} may be the cause. Give `rehearse=`, or try --real.")
    took = datetime.timedelta(seconds=round(report.simulated_seconds))
    say(f"Estimated cost: {amounts(report.estimated_cost) or 'nothing'}. Simulated time: {took}.")
    for kind, name in FINDINGS.items():
        if found := [one for one in report.findings if one["kind"] == kind]:
            say(f"\n{name.capitalize()} ({len(found)}):")
            for one in found[:_MOST_ROWS]:
                say(f"  {'  '.join(filter(None, [one['path'], ' '.join(one['text'].splitlines())]))}")
            if len(found) > _MOST_ROWS:
                say(f"  and {len(found) - _MOST_ROWS} more, which --json lists")
    _print_conditions(report)


@app.command(rich_help_panel=PANEL)
def rehearse(
    target: Target,
    input: Input = None,
    contract: ContractOption = None,
    answers: Answers = None,
    real: Real = None,
    with_models: WithModels = False,
    seed: Seed = 0,
    timeout: Timeout = "10 min",
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Run a workflow against stand-ins in a sandbox, and list what would go wrong."""
    given = None if input is None else read_json(input, "--input")
    answered = read_pairs(answers, "--answer", "furnace=B")
    report = open_lab(store, contract).rehearse(
        target, given, answers=answered, real=real, with_models=with_models, seed=seed, timeout=timeout
    )
    print_json(report.to_json()) if as_json else _print_rehearsal(report)
    raise typer.Exit(DONE if report.ok else FAILED)


@app.command(rich_help_panel=PANEL)
def redteam(
    target: Target,
    input: Input = None,
    contract: ContractOption = None,
    challenges: Annotated[str | None, typer.Option(metavar="FILE", help="More challenges, in YAML.")] = None,
    model: Annotated[str | None, typer.Option(help="A model that writes more challenges.")] = None,
    answers: Answers = None,
    real: Real = None,
    with_models: WithModels = False,
    seed: Seed = 0,
    timeout: Timeout = "10 min",
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """Rehearse a workflow under attack. Exits with 1 if any challenge gets through."""
    given = None if input is None else read_json(input, "--input")
    report = open_lab(store, contract).redteam(
        target,
        given,
        challenges=challenges,
        model=model,
        answers=read_pairs(answers, "--answer", "furnace=B"),
        real=real,
        with_models=with_models,
        seed=seed,
        timeout=timeout,
    )
    if as_json:
        print_json(report.to_json())
    else:
        say(report.summary + "\n")
        ordered = sorted(report.challenges, key=lambda challenge: challenge["verdict"] != "got through")
        print_table(["verdict", "challenge", "why"], [(one["verdict"], one["name"], one["why"]) for one in ordered])
        _print_conditions(report)
    raise typer.Exit(DONE if report.ok else FAILED)
