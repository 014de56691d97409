"""pause, step, continue, break, queue, edit, drop, send, knob."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import Reason, RunArgument, open_lab, read_value, typed
from labwarden.cli.output import print_json, print_table, say, show, show_table, wants_json
from labwarden.cli.views import call_text, command, compact, finish, print_run
from labwarden.errors import BadInput

if TYPE_CHECKING:
    from labwarden.public import Lab
    from labwarden.values.canonical import Row

app = typer.Typer()
TAKES_NEGATIVE_NUMBERS = {"ignore_unknown_options": True}

Held = Annotated[str, typer.Argument(metavar="ID", help="From `labwarden queue`.")]


def _held_text(held: Row) -> str:
    args = held["args"]
    if held["call"] == "message":
        return f"to {args.get('to') or 'the group ' + args['group']}: {compact(args['body'], 400)}"
    return f"{held['name']} (a model call)" if held["call"] == "model" else call_text(held["name"], args)


def _show_queue(lab: Lab, run: str, **more: object) -> None:
    state = lab.steering(run)
    if wants_json():
        return print_json({**lab.get(run).to_json(), **state, **more})
    breakpoints = f" Breakpoints: {', '.join(state['breakpoints'])}." if state["breakpoints"] else ""
    status = lab.get(run).status
    if status in ("completed", "failed", "cancelled", "diverged"):
        return print_run(lab.get(run))
    how = "paused" if state["paused"] else status
    say(f"Run {state['run']} is {how}, with {len(state['queue'])} queued.{breakpoints}")
    if state["queue"]:
        print_table(["id", "path", "what"], [(held["id"], held["path"], _held_text(held)) for held in state["queue"]])
    if status == "waiting":
        say(f"It also waits for a person: {command('inbox')}")
    return None


@app.command()
def pause(run: RunArgument, reason: Reason = None) -> None:
    """Hold a run's further calls and messages in its queue."""
    lab = open_lab()
    _show_queue(lab, lab.pause(run, reason).id)


@app.command()
def step(
    run: RunArgument, count: Annotated[int, typer.Option("--count", "-n", help="How many calls to let go.")] = 1
) -> None:
    """Let the oldest queued call or message go, and stay paused."""
    lab = open_lab()
    released = [held.path for held in lab.step(run, count)]
    if not wants_json():
        say(f"Let go: {', '.join(released)}" if released else "Nothing was queued.")
    _show_queue(lab, run, released=released)


@app.command("continue")
def proceed(run: RunArgument) -> None:
    """End a pause, and go on to the next breakpoint."""
    found = open_lab().proceed(run)
    if not wants_json() and any(request.kind == "pause" for request in found.requests):
        say("A rule of the contract paused this run, so it takes an approval, not `continue`.")
    if not found.live:
        finish(found)
    show(found.to_json(), f"Run {found.id} goes on in its own process.")


@app.command("break")
def set_breakpoint(
    run: RunArgument,
    name: Annotated[str, typer.Argument(metavar="AGENT|ROLE|TOOL")],
    clear: Annotated[bool, typer.Option("--clear", help="Remove the breakpoint.")] = False,
) -> None:
    """Hold the calls of a tool, or the calls and mail of an agent."""
    lab = open_lab()
    lab.set_breakpoint(run, name, on=not clear)
    _show_queue(lab, run)


@app.command()
def queue(run: RunArgument) -> None:
    """Show the calls and messages that a pause or a breakpoint holds."""
    _show_queue(open_lab(), run)


@app.command(context_settings=TAKES_NEGATIVE_NUMBERS)
def edit(
    held: Held,
    value: Annotated[str, typer.Argument(help="A message's new body, or a call's changed arguments as JSON.")],
    reason: Reason = None,
) -> None:
    """Change a queued message or call, and let it go."""
    edited = open_lab().edit_queued(held, typed(value), reason)
    show(edited.to_json(), f"{edited.path} goes with {compact(edited.args, 400)}.")


@app.command()
def drop(held: Held, reason: Reason = None) -> None:
    """Drop a queued message, or refuse a queued call."""
    dropped = open_lab().drop_queued(held, reason)
    show(dropped.to_json(), f"{dropped.path} is dropped.")


@app.command(context_settings=TAKES_NEGATIVE_NUMBERS)
def send(
    run: RunArgument,
    body: Annotated[str, typer.Argument(help="Text or JSON.")],
    to: Annotated[str | None, typer.Option(metavar="AGENT", help="Default: every agent.")] = None,
) -> None:
    """Send a message to one agent of a run, or to all."""
    lab = open_lab()
    sent, found = lab.send(run, read_value(body), to), lab.get(run)
    if wants_json():
        return print_json({"run": found.id, **sent})
    if sent["outcome"] == "undelivered":
        return say(f"Undelivered: {sent['why']}.")
    later = "" if found.live else f" It arrives when the run goes on: {command('resume', found.id)}"
    return say(f"Sent to {to or 'every agent'}.{later}")


@app.command(context_settings=TAKES_NEGATIVE_NUMBERS)
def knob(
    run: RunArgument,
    name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None,
    value: Annotated[str | None, typer.Argument(metavar="[VALUE]")] = None,
    reason: Reason = None,
) -> None:
    """List a run's knobs, or turn one."""
    lab = open_lab()
    if name is not None and (value is None or not reason):
        raise BadInput(f'To turn a knob, give its value and why: labwarden knob {run} {name} VALUE --reason "..."')
    knobs = lab.knobs(run) if name is None else [lab.turn_knob(run, name, typed(value or ""), reason or "")]
    rows = []
    for one in knobs:
        ends = ["" if one[end] is None else str(one[end]) for end in ("min", "max")]
        allowed = compact(one["choices"]) if one["choices"] else " .. ".join(ends) if any(ends) else "any"
        turned = "{by}: {reason}".format(**one["turns"][-1]) if one["turns"] else ""
        rows.append((one["name"], compact(one["value"]), one["type"], allowed, turned))
    header = ["knob", "value", "type", "range", "last turned"]
    show_table(knobs if name is None else knobs[0], header, rows, "The run has no knobs.")
