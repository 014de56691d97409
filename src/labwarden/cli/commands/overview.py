"""runs, status, log, budget, notices."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.account.wording import tally
from labwarden.cli.common import RunArgument, open_lab
from labwarden.cli.output import print_json, print_table, say, show, show_table, wants_json
from labwarden.cli.transcript import print_transcript
from labwarden.cli.views import command, compact, print_inbox, print_situation
from labwarden.errors import BadInput
from labwarden.values.wording import amounts

if TYPE_CHECKING:
    from labwarden.lab.morning import Morning
    from labwarden.values.canonical import Row

app = typer.Typer()
_LONG_LOG = 200
_MOST_HINTS = 3


@app.command()
def runs(campaign: Annotated[str | None, typer.Option(metavar="NAME")] = None) -> None:
    """The lab's runs, oldest first."""
    found = [run.summary() for run in open_lab().runs(campaign)]
    rows = [
        (
            run["run"],
            run["agent"],
            run["state"],
            run["calls"],
            tally(run["outcomes"]),
            run["started"][:16].replace("T", " "),
            "" if run["campaign"] == run["run"] else run["campaign"],
            run["parent"] or "",
        )
        for run in found
    ]
    header = ["run", "agent", "status", "calls", "not succeeded", "started (UTC)", "campaign", "fork of"]
    show_table(found, header, rows, "No runs yet. Try `labwarden init`.")


def _headline(progress: Row) -> str:
    tools = [
        f"{name}: {', '.join(f'{count} {status}' for status, count in statuses.items())}"
        for name, statuses in progress["outcomes_by_tool"].items()
    ]
    return "; ".join(filter(None, [f"{progress['run']} {progress['state']}", *tools, amounts(progress["cost"])]))


def _print_morning(morning: Morning) -> None:
    say(morning.verdict)
    for concern in morning.concerns:
        way_on = f" To go on: {command('resume', concern.run)}" if concern.resumable else ""
        say(f"Run {concern.run}: {concern.text.strip()}{way_on}")
    if morning.campaigns[1:]:
        print_table(["campaign", "what happened"], [(one.title, one.headline) for one in morning.campaigns])
    for source, by in filter(None, (one.to_diagnose for one in morning.campaigns[:_MOST_HINTS])):
        say(f"To find out why: {command('locate', shlex.quote(source), *(['--by', shlex.quote(by)] if by else []))}")
    print_inbox(morning.requests)


@app.command()
def status(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]", help="A run's id, or the start of it.")] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Follow the run while it is live.")] = False,
    seen: Annotated[bool, typer.Option("--seen", help="With no run: start from here next time.")] = False,
) -> None:
    """What a run is doing, and what it waits for. With no run, what has happened since you last looked."""
    if seen if run else watch:
        raise BadInput("--watch follows one run, and --seen is for the whole lab. Name a run only with --watch.")
    if run is None:
        lab = open_lab()
        morning = lab.morning()
        show(morning.to_json(), lambda: _print_morning(morning))
        return lab.mark_seen(morning.until) if seen else None
    found = open_lab().get(run)
    for progress in found.watch() if watch else [found.progress()]:
        if not wants_json():
            say(_headline(progress))
            for call in progress["running"][:5]:
                fraction = "" if call.get("fraction") is None else f"{call['fraction']:.0%}"
                say(f"    {call['label'] or call['path']}  {fraction} {call.get('note', '')}".rstrip())
    if wants_json():
        return print_json(progress)
    for line in progress["notices"]:
        say(line)
    return print_situation(found, progress)


@app.command()
def log(
    run: RunArgument,
    failed: Annotated[bool, typer.Option("--failed", help="Only calls that failed or were not permitted.")] = False,
    effects: Annotated[bool, typer.Option("--effects", help="Also model calls, questions and messages.")] = False,
    transcript: Annotated[
        bool, typer.Option("--transcript", help="The conversation in order, of an imported trace too.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help=f"More than the last {_LONG_LOG} rows.")] = False,
) -> None:
    """A run's tool calls, or its conversation."""
    if transcript:
        if failed:
            raise BadInput("A transcript has every turn. Leave out --failed, or --transcript.")
        talk = open_lab().transcript(run, skip=0 if everything or wants_json() else -_LONG_LOG)
        return show(talk.to_json(), lambda: print_transcript(talk, everything))
    calls = open_lab().log(run, failed=failed, effects=effects)
    if wants_json():
        return print_json(calls)
    if len(calls) > _LONG_LOG and not everything:
        say(f"The last {_LONG_LOG} of {len(calls)} calls. --all shows the rest.")
        calls = calls[-_LONG_LOG:]
    rows = [
        (
            call["path"].partition("/")[2],
            call["label"] or "",
            " ".join(dict.fromkeys([call["outcome"], *call["marks"]])).replace("rehearsed", "REHEARSED"),
            " ".join(f"{name}={compact(value, 40)}" for name, value in call["args"].items()),
            call["error"] or (compact(call["result"]) if call["return_code"] == 0 else ""),
        )
        for call in calls
    ]
    return print_table(["call", "label", "status", "arguments", "outcome"], rows) if rows else say("No such calls.")


@app.command()
def budget(campaign: Annotated[str | None, typer.Argument(metavar="[CAMPAIGN or RUN]")] = None) -> None:
    """What each campaign has spent, has reserved and has left."""
    found = open_lab().budget(campaign)
    figures = ("spent", "reserved", "limit", "left")
    rows = []
    for row in found:
        own = f" (run {row['run']})" if row.get("run") not in (None, row["campaign"]) else ""
        rows.append(
            (row["campaign"] + own, row["unit"], *("-" if row[f] is None else f"{row[f]:.6g}" for f in figures))
        )
    show_table(found, ["campaign", "unit", *figures], rows)


@app.command()
def notices() -> None:
    """Alarms, and changes of tool, agent, model, prompt or contract."""
    found = open_lab().notices()
    rows = [(one["timestamp"][:16].replace("T", " "), one["topic"], one["run"] or "", one["text"]) for one in found]
    show_table(found, ["when (UTC)", "topic", "run", "notice"], rows)
