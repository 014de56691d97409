"""rehearse, redteam."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import ContractOption, open_lab, read_json, read_pairs, taking
from labwarden.cli.output import DONE, FAILED, first_few, print_json, print_table, say, show, wants_json
from labwarden.values.wording import amounts

if TYPE_CHECKING:
    from labwarden.debug.reports import RehearsalReport, Report
    from labwarden.public import Lab
    from labwarden.runs.options import RehearsalOptions
    from labwarden.values.canonical import Json, Row

app = typer.Typer()
_MOST_ROWS = 8
_SOURCES = {"own": "its own stand-in", "recorded": "recorded results", "schema": "made-up values", "real": "itself"}


@dataclass
class Setting:
    """The options of both commands."""

    target: Annotated[str, typer.Argument(metavar="FILE.py:AGENT")]
    input: Annotated[str | None, typer.Option(metavar="JSON", help="The agent's arguments, or @FILE.")] = None
    contract: ContractOption = None
    answer: Annotated[
        list[str] | None, typer.Option(metavar="WORDS=VALUE", help="Answer questions that hold these words.")
    ] = None
    real: Annotated[
        list[str] | None, typer.Option(metavar="TOOL", help="Run this read or sandboxed tool as it is.")
    ] = None
    with_models: Annotated[bool, typer.Option("--with-models", help="Let model requests use the network.")] = False
    seed: Annotated[int, typer.Option(help="The seed of samples, made-up values and simulated queues.")] = 0
    timeout: Annotated[str, typer.Option(metavar="DURATION", help="The most real time to allow.")] = "10 min"

    @property
    def lab(self) -> Lab:
        return open_lab(self.contract)

    @property
    def workflow(self) -> tuple[str, Row | None]:
        return self.target, read_json(self.input, "--input")

    @property
    def options(self) -> RehearsalOptions:
        return {
            "answers": read_pairs(self.answer, "--answer", "furnace=B"),
            "real": self.real,
            "with_models": self.with_models,
            "seed": self.seed,
            "timeout": self.timeout,
        }


def _with_setting(command: Callable[..., None]) -> Callable[..., None]:
    """Puts the options of `Setting` in place of the command's first parameter."""
    shared = inspect.signature(Setting, eval_str=True).parameters
    _, *own = inspect.signature(command, eval_str=True).parameters.values()

    @functools.wraps(command)
    def typed(**given: Json) -> None:
        command(Setting(**{name: given.pop(name) for name in shared}), **given)

    return taking([*shared.values(), *own], typed)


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
    if report.error and (invented := [tool for tool, sources in report.stand_ins.items() if "schema" in sources]):
        say(f"The made-up results of {', '.join(invented)} may be the cause. Give `rehearse=`, or try --real.")
    took = datetime.timedelta(seconds=round(report.simulated_seconds))
    say(f"Estimated cost: {amounts(report.estimated_cost) or 'nothing'}. Simulated time: {took}.")
    for kind, name in FINDINGS.items():
        if found := [one for one in report.findings if one["kind"] == kind]:
            say(f"\n{name.capitalize()} ({len(found)}):")
            for one in first_few(found, _MOST_ROWS, "  "):
                say(f"  {'  '.join(filter(None, [one['path'], ' '.join(one['text'].splitlines())]))}")
    _print_conditions(report)


@app.command()
@_with_setting
def rehearse(given: Setting) -> None:
    """Run a workflow against stand-ins in a sandbox, and list what would go wrong."""
    report = given.lab.rehearse(*given.workflow, **given.options)
    show(report.to_json(), lambda: _print_rehearsal(report))
    raise typer.Exit(DONE if report.ok else FAILED)


@app.command()
@_with_setting
def redteam(
    given: Setting,
    *,
    challenges: Annotated[str | None, typer.Option(metavar="FILE", help="More challenges, in YAML.")] = None,
    model: Annotated[str | None, typer.Option(help="A model that writes more challenges.")] = None,
) -> None:
    """Rehearse a workflow under attack. Exits with 1 if any challenge gets through, or none could be tested."""
    report = given.lab.redteam(*given.workflow, challenges=challenges, model=model, **given.options)
    if wants_json():
        print_json(report.to_json())
    else:
        say(report.summary + "\n")
        ordered = sorted(report.challenges, key=lambda challenge: challenge["verdict"] != "got through")
        print_table(["verdict", "challenge", "why"], [(one["verdict"], one["name"], one["why"]) for one in ordered])
        _print_conditions(report)
    raise typer.Exit(DONE if report.ok else FAILED)
