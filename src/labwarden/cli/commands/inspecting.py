"""runs, status, log, budget, notices."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from labwarden.cli.common import AsJson, RunArgument, StoreOption, open_lab, print_json, print_table, say
from labwarden.cli.views import amounts, command, compact, print_inbox

app = typer.Typer()
PANEL = "Look"
_LONG_LOG = 200


def _state(summary: dict[str, Any]) -> str:
    return "running (cut off)" if summary["status"] == "running" and not summary["live"] else str(summary["status"])


@app.command(rich_help_panel=PANEL)
def runs(
    campaign: Annotated[str | None, typer.Option(metavar="NAME")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """The lab's runs, oldest first."""
    found = [run.summary() for run in open_lab(store).runs(campaign)]
    if as_json:
        return print_json(found)
    if not found:
        return say("No runs yet. Try `labwarden init`.")
    rows = [
        (
            run["run"],
            run["agent"],
            _state(run),
            run["calls"],
            run["failed_calls"] or "",
            run["started"][:16].replace("T", " "),
            "" if run["campaign"] == run["run"] else run["campaign"],
            run["parent"] or "",
        )
        for run in found
    ]
    return print_table(["run", "agent", "status", "calls", "failed", "started (UTC)", "campaign", "fork of"], rows)


def _headline(progress: dict[str, Any]) -> str:
    tools = [
        f"{name}: {', '.join(f'{count} {status}' for status, count in statuses.items())}"
        for name, statuses in progress["tools"].items()
    ]
    return "; ".join(filter(None, [f"{progress['run']} {_state(progress)}", *tools, amounts(progress["cost"])]))


@app.command(rich_help_panel=PANEL)
def status(
    run: RunArgument,
    watch: Annotated[bool, typer.Option("--watch", help="Follow the run while it is live.")] = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """What a run is doing, and what it waits for."""
    found = open_lab(store).get(run)
    for progress in found.watch() if watch else [found.progress()]:
        if not as_json:
            say(_headline(progress))
            for call in progress["running"][:5]:
                fraction = "" if call.get("fraction") is None else f"{call['fraction']:.0%}"
                say(f"    {call['label'] or call['path']}  {fraction} {call.get('note', '')}".rstrip())
    if as_json:
        return print_json(progress)
    for line in [*progress["notices"], *(progress["why"] or filter(None, [progress["error"]]))]:
        say(line)
    print_inbox(found.requests)
    if progress["status"] == "running" and not progress["live"]:
        say(f"Its process is gone. To go on: {command('resume', found.id)}")
    return None


@app.command(rich_help_panel=PANEL)
def log(
    run: RunArgument,
    failed: Annotated[bool, typer.Option("--failed", help="Only calls that failed or were refused.")] = False,
    effects: Annotated[bool, typer.Option("--effects", help="Also model calls, questions and messages.")] = False,
    everything: Annotated[bool, typer.Option("--all", help=f"More than the last {_LONG_LOG} rows.")] = False,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """A run's tool calls."""
    calls = open_lab(store).log(run, failed=failed, effects=effects)
    if as_json:
        return print_json(calls)
    if len(calls) > _LONG_LOG and not everything:
        say(f"The last {_LONG_LOG} of {len(calls)} calls. --all shows the rest.")
        calls = calls[-_LONG_LOG:]
    rows = [
        (
            call["path"].partition("/")[2],
            call["label"] or "",
            call["status"] + " REHEARSED" * call["rehearsed"] + " reused" * call["reused"] + " edited" * call["edited"],
            " ".join(f"{name}={compact(value, 40)}" for name, value in call["args"].items()),
            call["error"] or (compact(call["result"]) if call["return_code"] == 0 else ""),
        )
        for call in calls
    ]
    return print_table(["call", "label", "status", "arguments", "outcome"], rows) if rows else say("No such calls.")


@app.command(rich_help_panel=PANEL)
def budget(
    campaign: Annotated[str | None, typer.Argument(metavar="[CAMPAIGN or RUN]")] = None,
    store: StoreOption = None,
    as_json: AsJson = False,
) -> None:
    """What each campaign has spent, has reserved and has left."""
    found = open_lab(store).budget(campaign)
    if as_json:
        return print_json(found)
    figures = ("spent", "reserved", "limit", "left")
    rows = [
        (row["campaign"], row["unit"], *("-" if row[f] is None else f"{row[f]:.6g}" for f in figures)) for row in found
    ]
    return print_table(["campaign", "unit", *figures], rows)


@app.command(rich_help_panel=PANEL)
def notices(store: StoreOption = None, as_json: AsJson = False) -> None:
    """Alarms, and changes of tool, agent, model, prompt or contract."""
    found = open_lab(store).notices()
    if as_json:
        return print_json(found)
    rows = [(one["timestamp"][:16].replace("T", " "), one["topic"], one["run"] or "", one["text"]) for one in found]
    return print_table(["when (UTC)", "topic", "run", "notice"], rows)
