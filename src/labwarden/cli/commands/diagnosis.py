"""`locate` and `evaluate`: why runs failed, and how well each method finds out."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import open_lab, read_amounts
from labwarden.cli.output import print_json, print_table, say, show, stream_json, wants_json, warn, write_file
from labwarden.errors import BadInput
from labwarden.values.wording import amounts

if TYPE_CHECKING:
    from labwarden.locate import Confirmation, Evaluation, Localization, StepSearch
    from labwarden.locate.scoring import Row

app = typer.Typer()
_SPECTRUM, _MODEL, _CONFIRM = "Plain spectrum", "Language model", "Put it to the test"


def _text(flag: str, metavar: str, meaning: str, panel: str | None = None) -> object:
    return typer.Option(flag, metavar=metavar, help=meaning, rich_help_panel=panel, show_default=False)


Sources = Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Run ids, campaigns, trace files or folders.")]
By = Annotated[str | None, _text("--by", "AGENT", "Treat each call of this sub-agent as one case.")]
Outcomes = Annotated[Path | None, _text("--outcomes", "FILE", "Each run's outcome, or a SWE-bench report.")]
FailWhen = Annotated[str | None, _text("--fail-when", "CEL", "True for failed runs: 'size(errors) > 0'.")]
Window = Annotated[
    str | None, _text("--window", "W", "none, absolute:3, relative:39, sliding:1:38 or dynamic:2.", _SPECTRUM)
]
Formula = Annotated[
    str | None, _text("--formula", "F", "kulczynski2, ochiai, tarantula, jaccard or dstar2.", _SPECTRUM)
]
Count = Annotated[str | None, _text("--count", "HOW", "coverage (runs) or frequency (steps).", _SPECTRUM)]
Judge = Annotated[str | None, _text("--judge", "MODEL", "Have this model pick the faulty step.", _MODEL)]
Classify = Annotated[str | None, _text("--classify", "MODEL", "Have this model type the messages.", _MODEL)]
MaxCost = Annotated[float, typer.Option(min=0, help="Cap in US dollars for each model.", rich_help_panel=_MODEL)]
MaxTokens = Annotated[int, typer.Option(min=0, help="Cap in tokens for each model.", rich_help_panel=_MODEL)]


@app.command()
def locate(
    sources: Sources,
    by: By = None,
    outcomes: Outcomes = None,
    fail_when: FailWhen = None,
    window: Window = None,
    formula: Formula = None,
    count: Count = None,
    judge: Judge = None,
    classify: Classify = None,
    save_labels: Annotated[
        Path | None, _text("--save-labels", "FILE", "Keep the judge's picks as model-labelled.", _MODEL)
    ] = None,
    max_cost: MaxCost = 1.0,
    max_tokens: MaxTokens = 1_000_000,
    html: Annotated[Path | None, _text("--html", "FILE", "Also write a self-contained report.")] = None,
    confirm: Annotated[
        bool, typer.Option("--confirm", help="Test the answer in rehearsed forks.", rich_help_panel=_CONFIRM)
    ] = False,
    trials: Annotated[
        int, typer.Option(min=1, help="Failures to try for each cause, and to search.", rich_help_panel=_CONFIRM)
    ] = 10,
    budget: Annotated[list[str] | None, _text("--budget", "UNIT=AMOUNT", "The most to spend.", _CONFIRM)] = None,
) -> None:
    """Say what sets the failed runs apart, and which steps to read first."""
    from labwarden.locate.judge import model_labels

    if save_labels and not judge:
        raise BadInput("--save-labels keeps a judge's picks. Name one with --judge MODEL.")
    if save_labels and save_labels.exists():
        raise BadInput(f"{save_labels} exists, and labels are never overwritten. Choose another name.")
    if html and html.exists() and html.suffix.lower() not in (".html", ".htm"):
        raise BadInput(f"--html would overwrite {html}, which is no report. Use a name ending in .html.")
    found = open_lab().locate(
        *sources, by=by, outcomes=outcomes, fail_when=fail_when, window=window, formula=formula, count=count,
        judge=judge, classify=classify, max_cost=max_cost, max_tokens=max_tokens,
        confirm=confirm, trials=trials, budget=read_amounts(budget, "--budget"),
    )  # fmt: skip
    if save_labels:
        _write(save_labels, model_labels(found))
    if html:
        from labwarden.locate.report import render_html

        _write(html, render_html(found, window))
    if wants_json() and confirm:
        print_json(found.to_json())
    elif wants_json():
        stream_json(found._json_pieces())
    else:
        _print_localization(found)


@app.command()
def evaluate(
    sources: Sources,
    labels: Annotated[Path | None, _text("--labels", "FILE", "The faulty step of each failed run.")] = None,
    by: By = None,
    outcomes: Outcomes = None,
    fail_when: FailWhen = None,
    formula: Formula = None,
    count: Count = None,
    classify: Classify = None,
    max_cost: MaxCost = 1.0,
    max_tokens: MaxTokens = 1_000_000,
) -> None:
    """Score each way of locating faults against labelled runs."""
    scored = open_lab().evaluate(
        *sources, labels=labels, by=by, outcomes=outcomes, fail_when=fail_when, formula=formula, count=count,
        classify=classify, max_cost=max_cost, max_tokens=max_tokens,
    )  # fmt: skip
    return show(scored.to_json(), lambda: print_evaluation(scored))


def print_evaluation(scored: Evaluation) -> None:
    say(f"Labelled runs: {scored.runs}. Tasks: {scored.tasks}. Percent in the top k, with 95% intervals.")
    if 0 < len(scored.outcomes) <= 20:
        say()
        print_table(["TASK", "PASSED", "FAILED"], [[task, *runs.values()] for task, runs in scored.outcomes.items()])
    _print_scores(f"AGENT-ACTION PAIR ({scored.formula})", scored.pairs)
    _print_scores("ONE WINDOW, BY FORMULA", scored.formulae)
    _print_scores("EXACT STEP", scored.steps)
    if scored.faults:
        say()
        methods = [name.removeprefix("spectrum, ").upper() for name in next(iter(scored.faults.values()))]
        print_table(
            ["EXACT STEP FIRST, BY FAULT", *methods], [[kind, *row.values()] for kind, row in scored.faults.items()]
        )
    _print_notes(scored.notes)


def _write(path: Path, text: str) -> None:
    write_file(path, text, overwrite=True)
    warn(f"Wrote {path}")


def _print_localization(found: Localization) -> None:
    from labwarden.locate import explain

    say(f"Runs read: {len(found.runs):,} ({found._counted})\n")
    say(found.verdict)
    causes = [suspect for suspect in found.suspects if suspect.role == "cause"]
    for cause in causes[1:]:
        say(f"Also, {cause.summary}.")
    for confirmation in found.confirmations:
        say(f"\n{confirmation.summary}")
        if confirmation.forks:
            forks = f"Forks: {_some(confirmation.forks)}. Controls: {_some(confirmation.control_forks)}."
            say(f"{forks} {_bill(confirmation)}")
    for search in found.searches:
        say(f"\n{search.summary}")
        if search.forks:
            say(f"Forks: {_some(search.forks)}. {_bill(search)}")
    compared = [suspect for suspect in found.suspects if suspect.p_value is not None]
    if shown := ([suspect for suspect in compared if suspect.role != "lead"] if causes else compared)[:10]:
        say()
        print_table(
            ["ROLE", "AGENT/ACTION", "CONDITION", "FAILURES", "PASSES", "P", "SCORE"],
            [
                (
                    suspect.role,
                    f"{suspect.agent}/{suspect.action}",
                    explain.show(suspect.condition) if suspect.window is None else f"window {suspect.window}",
                    f"{suspect.failures}/{suspect.failed}",
                    f"{suspect.passes}/{suspect.passed}",
                    f"{suspect.p_value:.2g}",
                    f"{suspect.score:.3f}",
                )
                for suspect in shown
            ],
        )
    ranked = [run for run in found.runs if run.indexes]
    runs_shown = 1 if causes else 3
    for run in ranked[:runs_shown]:
        named = ": ".join(dict.fromkeys([run.trace.name, run.trace.title]))
        say(f"\n{named} ({run.n_steps} steps), most suspicious first:")
        for step, score, evidence in run.short_list(5 if len(ranked) == 1 else 3):
            why = "; ".join(evidence)
            say(f"  step {step.index}  {step.agent}/{step.action}  {score:.2f}  {why}".rstrip())
            if text := " ".join(explain.excerpt(step).split()):
                say(f"      {text[:99]}{'…' * (len(text) > 99)}")
    if len(ranked) > runs_shown:
        say(f"\n{len(ranked) - runs_shown:,} more runs are ranked: see --html FILE or --json.")
    _print_notes(found.notes)


def _bill(test: Confirmation | StepSearch) -> str:
    cost = amounts(test.cost) or "nothing"
    return f"Calls made again: {test.calls:,}. Spent: {cost}."


def _some(names: list[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def _print_scores(title: str, rows: list[Row]) -> None:
    from labwarden.locate.scoring import TOP

    say()
    print_table(
        [title, *(f"TOP {k}" for k in TOP)],
        [
            [
                f"{row.method} (mostly {row.tuned[0].partition(':')[2]})" if row.tuned else row.method,
                *(
                    f"{top:5.1f} ({low:.0f}-{high:.0f})"
                    for top, (low, high) in zip(row.top, row.intervals, strict=True)
                ),
            ]
            for row in rows
        ],
    )


def _print_notes(notes: list[str], most: int = 12) -> None:
    if notes:
        say()
    for note in notes[-most:]:
        say(f"Note: {note}")
    if len(notes) > most:
        say(f"{len(notes) - most} more notes are in --json.")
