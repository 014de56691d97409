"""fork."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import RunArgument, open_lab, read_json, read_pairs, typed
from labwarden.cli.output import print_table, say, show
from labwarden.cli.progress import live_progress
from labwarden.cli.views import command, exit_code, print_run
from labwarden.errors import BadInput
from labwarden.values.wording import amounts

if TYPE_CHECKING:
    from labwarden.debug.dry_fork import NewCall
    from labwarden.debug.fork_options import Edits
    from labwarden.debug.preview import Preview
    from labwarden.debug.repeat import Repeats
    from labwarden.lab.forks import ForkedRun
    from labwarden.values.canonical import Row

app = typer.Typer()
_MOST_ROWS = 12

At = Annotated[list[str] | None, typer.Option(metavar="PATH", help="A call, reply, message or answer to change.")]
Result = Annotated[list[str] | None, typer.Option(metavar="JSON", help="What it gives instead, or @FILE.")]
Input = Annotated[str | None, typer.Option(metavar="JSON", help="Arguments of the agent to change, or @FILE.")]
Knobs = Annotated[list[str] | None, typer.Option("--knob", metavar="NAME=VALUE", help="Set a knob from the start.")]


def read_results(paths: Sequence[str] | None, texts: Sequence[str] | None) -> Row:
    paths, texts = paths or (), texts or ()
    if not len(paths) == len(set(paths)) == len(texts):
        raise BadInput("--at PATH and --result JSON go together, once for each step: the step, and what it gives.")
    return {
        path: read_json(text, "--result") if text.startswith("@") else typed(text)
        for path, text in zip(paths, texts, strict=True)
    }


def _by_agent(texts: Sequence[str] | None) -> dict[str, str]:
    """`planner=TEXT` is for one agent, `PATH=TEXT` for one call, and `TEXT` for all. `@FILE` is a file's text."""
    from labwarden.values.text import read_text

    found = {}
    for given in texts or ():
        agent, text = (
            named.groups() if (named := re.fullmatch(r"([\w*-]+(?:/[^\s=]+#\d+)?)=(.*)", given, re.S)) else ("*", given)
        )
        found[agent] = read_text(text[1:]) if text.startswith("@") else text
    return found


@app.command()
def fork(
    run: RunArgument,
    at: At = None,
    result: Result = None,
    input: Input = None,
    failed: Annotated[bool, typer.Option("--failed", help="Re-run the failed calls, and keep the rest.")] = False,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="TOOL.ARG=VALUE", help="Change an argument.")
    ] = None,
    knobs: Knobs = None,
    seed: Annotated[int | None, typer.Option(help="Another seed for lw.random.")] = None,
    model: Annotated[list[str] | None, typer.Option(metavar="[AGENT=]MODEL", help="Another model.")] = None,
    prompt: Annotated[
        list[str] | None,
        typer.Option(metavar="[AGENT=]TEXT", help="Other instructions, or with PATH= a call's prompt. Or @FILE."),
    ] = None,
    contract: Annotated[str | None, typer.Option(metavar="FILE", help="Another contract.")] = None,
    preview: Annotated[bool, typer.Option("--preview", help="Only say what would run, and the cost.")] = False,
    repeat: Annotated[
        int | None, typer.Option(metavar="N", help="Fork N times with fresh model replies, and compare the plans.")
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Really make world-changing calls.")] = False,
    paused: Annotated[bool, typer.Option("--paused", help="Hold the first new call, for `step`.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Stay live while people decide.")] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Only record the fork, for a worker.")] = False,
) -> None:
    """Run again with an edit, re-running only what depends on it."""
    edits: Edits = {
        "results": read_results(at, result),
        "input": read_json(input, "--input"),
        "failed": failed,
        "set": read_pairs(changes, "--set", "dft.cutoff=520", typed),
        "knobs": read_pairs(knobs, "--knob", "exploration=0.3", typed),
        "seed": seed,
        "model": _by_agent(model),
        "prompt": _by_agent(prompt),
        "contract": contract,
        "live": live,
        "paused": paused,
        "resample": repeat is not None,
    }
    lab = open_lab()
    if preview:
        previewed = lab.preview(run, **edits)
        return show(previewed.to_json(), lambda: _print_preview(previewed))
    if repeat is not None:
        if detach or wait:
            raise BadInput("--repeat compares forks that have ended, so it goes with neither --detach nor --wait.")
        repeats = lab.repeat(run, repeat, **edits)
        return show(repeats.to_json(), lambda: _print_repeats(repeats))
    with live_progress() as observer:
        forked = lab.fork(run, detach=detach, wait=wait, observer=observer, **edits)
    if detach:
        return show(forked.to_json(), f"Fork {forked.id} waits for a worker, or `resume`.")
    show(forked.to_json(), lambda: _print_fork(forked))
    raise typer.Exit(exit_code(forked.status))


def _print_fork(forked: ForkedRun) -> None:
    report = forked.to_json()
    print_run(forked)
    say(f"Forked from {report['parent']}: {report['executed']} calls executed, {report['reused']} reused.")
    if report["executed_model_calls"] or report["reused_model_calls"]:
        say(f"Model calls: {report['executed_model_calls']} made, {report['reused_model_calls']} reused.")
    if rehearsed := [path for path, entry in forked._journal.results.items() if entry.get("rehearsed")]:
        say(f"REHEARSED, not really done ({len(rehearsed)}): {', '.join(rehearsed[:5])}")
        say(f"To do them for real: {command('fork', forked.id, '--live')}")
    if forked._journal.ended and forked.unreached:
        say(f"The fork never came to {', '.join(forked.unreached)}, so that edit had no effect.")
    say(f"To compare: {command('diff', report['parent'], forked.id)}")


def _print_repeats(repeats: Repeats) -> None:
    low, high = repeats.interval
    say(f"The parent's plan came out in {repeats.same} of {repeats.runs} forks (95% interval {low:.0%} to {high:.0%}).")
    rows = []
    for plan in repeats.plans:
        parts = [*(f"+ {call}" for call in plan.added[:2]), *(f"- {call}" for call in plan.dropped[:2])]
        rows.append((len(plan.runs), plan.runs[0], "; ".join(parts) or "the parent's"))
    print_table(["times", "example", "plan"], rows)
    if set(repeats.statuses) != {"completed"}:
        say(f"Not all ran to the end: {', '.join(f'{n} {status}' for status, n in repeats.statuses.items())}.")


def _print_calls(title: str, calls: Sequence[NewCall]) -> None:
    if not calls:
        return
    say(f"\n{title} ({len(calls)}):")
    rows = []
    for call in calls[:_MOST_ROWS]:
        cost = "refused" if call.refused else "rehearsed" if call.rehearsed else amounts(call.cost) or "-"
        rows.append((f"{call.path}", cost, "; ".join(filter(None, [call.why, call.waits, call.refused]))))
    print_table(["path", "cost", "why"], rows)
    if len(calls) > _MOST_ROWS:
        say(f"and {len(calls) - _MOST_ROWS} more, which --json lists")


def _print_preview(preview: Preview) -> None:
    cost = preview.cost
    say(
        f"A fork of {preview.parent} is certain to make {len(preview.certain)} calls, costing "
        f"{amounts(cost['certain']) or 'nothing'}, and to reuse {preview._reuse}. Nothing was executed or stored."
    )
    _print_calls("Certain to run", preview.certain)
    _print_calls("Likely to run", preview.likely)
    _print_calls("May run", preview.may)
    say()
    if preview.likely or preview.may:
        likely, most = (amounts(cost[name]) or "nothing" for name in ("likely", "with_all"))
        say(f"With the likely calls it costs {likely}, and with all of these {most}.")
    if any(not call.refused for call in preview.certain):
        say("New results can also lead to calls that the parent never made.")
    if preview.budget_left:
        say(f"The budget has {amounts(preview.budget_left)} left.")
    for unit, left in preview.budget_left.items():
        if cost["likely"].get(unit, 0) > left:
            say(f"That is too few {unit}, so some calls will be refused.")
    if preview.error:
        say(f"The fork would fail: {preview.error}")
