"""what-if."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.commands.explanations import changes_text
from labwarden.cli.commands.forks import At, Input, Knobs, Result, read_results
from labwarden.cli.common import RunArgument, open_lab, read_amounts, read_json, read_pairs, read_value, typed
from labwarden.cli.output import first_few, print_table, say, show
from labwarden.cli.views import compact
from labwarden.errors import BadInput

if TYPE_CHECKING:
    from labwarden.debug.what_if_report import Sweep, WhatIf
    from labwarden.runs.options import Suppositions

app = typer.Typer()
_MOST_ROWS = 10
_STEPS = 10


def _swept(text: str) -> object:
    from labwarden.values.units import plain_number

    try:
        return plain_number(text)
    except ValueError:
        return read_value(text)


def _sweep_values(text: str) -> Sequence[object]:
    """`LOW..HIGH` in ten steps, whole numbers if both ends are; or values with commas between them."""
    from labwarden.values.units import is_one_value, split_range

    if "," in text or is_one_value(text):
        return [_swept(part.strip()) for part in text.split(",")]
    try:
        low, high = split_range(text)
    except ValueError as error:
        raise BadInput(f"The sweep: {error}.") from None
    if not ({type(low), type(high)} <= {int, float} and math.isfinite(high - low) and low < high):
        raise BadInput(f"{text!r} is not a range. Write it as 0..100, lowest first.")
    values = [round(low + (high - low) * n / _STEPS, 12) for n in range(_STEPS + 1)]
    return sorted({round(value) for value in values}) if type(low) is type(high) is int and high - low > 1 else values


@app.command("what-if")
def what_if(
    run: RunArgument,
    budget: Annotated[list[str] | None, typer.Option(metavar="50%|UNIT=AMOUNT", help="Another budget.")] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="TOOL", help="This tool is unavailable.")] = None,
    invalid: Annotated[
        list[str] | None, typer.Option(metavar="DATA", help="This source, file, name or call is invalid.")
    ] = None,
    knobs: Knobs = None,
    input: Input = None,
    at: At = None,
    result: Result = None,
    contract: Annotated[str | None, typer.Option(metavar="FILE", help="Another contract.")] = None,
    sweep: Annotated[
        str | None, typer.Option(metavar="NAME=LOW..HIGH", help="Vary budget.UNIT, input.ARG or a knob.")
    ] = None,
    ask: Annotated[bool, typer.Option("--ask", help="Ask the model again, given the recorded reasons.")] = False,
    model: Annotated[str | None, typer.Option(help="The model to ask. Default: the workflow's own.")] = None,
) -> None:
    """Say from the record which decisions would hold or change. No tool is executed."""
    is_share = budget is not None and len(budget) == 1 and "=" not in budget[0]
    supposed: Suppositions = {
        "budget": budget[0] if budget and is_share else read_amounts(budget, "--budget") or None,
        "without": without,
        "invalid": invalid,
        "knobs": read_pairs(knobs, "--knob", "exploration=0.3", typed),
        "input": read_json(input, "--input"),
        "results": read_results(at, result),
        "contract": contract,
    }
    lab = open_lab()
    if sweep is None:
        answer = lab.what_if(run, ask=model or ask, **supposed)
        return show(answer.to_json(), lambda: _print_answer(answer))
    if ask or model:
        raise BadInput("A model is asked about one supposition. Leave out --sweep, or --ask and --model.")
    name, _, values = sweep.partition("=")
    swept = lab.sweep(run, name.strip(), _sweep_values(values), **supposed)
    return show(swept.to_json(), lambda: _print_sweep(swept))


def _counts_text(counts: dict[str, int]) -> str:
    words = {"holds": "hold", "changes": "change", "unsupported": "rest on the invalid data", "unknown": "are unknown"}
    return ", ".join(f"{counts[verdict]} {word}" for verdict, word in words.items() if verdict in counts)


def _print_answer(answer: WhatIf) -> None:
    say(f"If {answer.supposing}: of the run's decisions, {_counts_text(answer.counts) or 'there are none'}.")
    if answer.status == "completed":
        say(f"The result: {changes_text(answer.result_changes, 4) or 'the same'}")
    elif answer.error:
        say(f"The run fails: {answer.error}")
    shown = sorted((d for d in answer.decisions if d.verdict != "holds" or d.acts), key=lambda d: not d.acts)
    for decision in first_few(shown, _MOST_ROWS, "\n"):
        say(f"\n{decision.verdict:<12}{decision.path}")
        for name, text in (("was", decision.was), ("now", decision.now), ("reason", decision.reason)):
            if text:
                say(f"  {name:<10}{' '.join(text.splitlines())}")
    if answer.runs_out:
        say(f"\nThe record runs out at {len(answer.runs_out)} call(s):")
        print_table(["path", "why"], [(new["path"], new["why"]) for new in answer.runs_out[:_MOST_ROWS]])
    if answer.model_says:
        say(f"\nA model, asked again in run {answer.model_run}, says:\n{answer.model_says}")


def _print_sweep(swept: Sweep) -> None:
    for flip in swept.flips:
        say(f"The outcome flips between {swept.name}={compact(flip['low'])} and {compact(flip['high'])}:")
        say(f"  from {flip['before'][:200]}\n  to   {flip['after'][:200]}")
    say("" if swept.flips else "The outcome is the same for every value.\n")
    rows = [(compact(point["value"]), _counts_text(point["counts"]), point["outcome"][:100]) for point in swept.points]
    print_table([swept.name, "decisions", "outcome"], rows)
