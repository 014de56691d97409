"""inbox, approve, deny, answer, settle, grant."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from labwarden.cli.common import Reason, open_lab, read_amounts, read_json, subcommands, typed
from labwarden.cli.output import print_json, print_table, say, show, show_table, wants_json
from labwarden.cli.views import command, print_inbox, subject
from labwarden.errors import BadInput, Refused
from labwarden.ledger.records import timestamp
from labwarden.values.wording import amounts

if TYPE_CHECKING:
    from labwarden.public import Lab
    from labwarden.trust.requests import Request

app = typer.Typer()
grant_app = subcommands(app, "grant", "Standing grants: approvals given ahead, within bounds.")

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID...")]
OneId = Annotated[str, typer.Argument(metavar="ID")]
Group = Annotated[str | None, typer.Option(metavar="NAME", help="Every open request of this group.")]
MaxCost = Annotated[list[str] | None, typer.Option(metavar="UNIT=AMOUNT", help="The most that the calls may cost.")]


def _chosen(lab: Lab, ids: list[str] | None, group: str | None) -> list[str | Request]:
    return [*(ids or ()), *(lab.inbox(group=group) if group else ())]


def _reader(lab: Lab) -> str | None:
    """Whoever can read the store may see its inbox, with or without a token."""
    try:
        return lab._access.person("approve").name
    except Refused:
        return None


def _report(lab: Lab, decided: Sequence[Request]) -> None:
    if wants_json():
        return print_json([request.to_json() for request in decided])
    for request in decided[:10]:
        is_open = request.state == "open"
        state = f"has {len(request.votes)} of {request.needs} approvals, and yours is in" if is_open else request.state
        say(f"{request.id} {state}: {subject(request)}")
    if len(decided) > 10:
        say(f"and {len(decided) - 10} more.")
    for run in dict.fromkeys(request.run for request in decided if request.state != "open"):
        if lab.get(run).live:
            say(f"Run {run} is live and goes on.")
        elif not lab.get(run)._outside:
            say(f"To go on: {command('resume', run)}")
    return None


@app.command()
def inbox(
    run: Annotated[str | None, typer.Argument(metavar="[RUN]")] = None,
    each: Annotated[bool, typer.Option("--each", help="Show large groups in full.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Also decided, expired and withdrawn ones.")] = False,
) -> None:
    """What waits for a person."""
    lab = open_lab()
    requests = lab.inbox(run, everything=everything)
    if wants_json():
        print_json([request.to_json() for request in requests])
    elif requests:
        print_inbox(requests, each or everything, _reader(lab))
    else:
        say("Nothing waits for you.")


@app.command()
def approve(
    ids: Ids = None,
    edit: Annotated[str | None, typer.Option(metavar="JSON", help="Change these arguments.")] = None,
    pick: Annotated[int | None, typer.Option(metavar="N", help="The option to take, from 1.")] = None,
    group: Group = None,
    max_cost: MaxCost = None,
    reason: Reason = None,
) -> None:
    """Approve requests: all of them, or none if one cannot be."""
    lab, changes = open_lab(), read_json(edit, "--edit")
    most = read_amounts(max_cost, "--max-cost")
    _report(lab, lab.approve(_chosen(lab, ids, group), edit=changes, pick=pick, reason=reason, max_cost=most))


@app.command()
def deny(ids: Ids = None, group: Group = None, reason: Reason = None) -> None:
    """Deny requests. The agent is told the reason."""
    lab = open_lab()
    _report(lab, lab.deny(_chosen(lab, ids, group), reason=reason))


@app.command(context_settings={"ignore_unknown_options": True})
def answer(
    request: OneId, value: Annotated[str, typer.Argument(help="Read by the type that the question asks for.")]
) -> None:
    """Answer an agent's question."""
    lab = open_lab()
    _report(lab, [lab.answer(request, typed(value))])


@app.command()
def settle(
    request: OneId,
    done: Annotated[str | None, typer.Option(metavar="VALUE", help="It happened, with this result.")] = None,
    retry: Annotated[bool, typer.Option("--retry", help="It did not happen: do it now.")] = False,
    failed: Annotated[bool, typer.Option("--failed", help="Give it up, and tell the agent that it failed.")] = False,
    reason: Reason = None,
) -> None:
    """Say what became of a call in doubt."""
    chosen = [name for name, given in (("done", done is not None), ("retry", retry), ("failed", failed)) if given]
    if len(chosen) != 1:
        raise BadInput("Give exactly one of --done VALUE, --retry and --failed.")
    lab = open_lab()
    _report(lab, [lab.settle(request, chosen[0], None if done is None else typed(done), reason)])


def _confirm_waiting(waiting: Sequence[Request]) -> Sequence[Request]:
    if not waiting:
        return []
    print_table(["id", "call"], [(request.id, subject(request)) for request in waiting])
    return waiting if typer.confirm(f"These {len(waiting)} wait now. Approve them too?", default=None) else []


@grant_app.command("add")
def add_grant(
    tool: str,
    campaign: Annotated[str, typer.Option(metavar="NAME")],
    calls: Annotated[int, typer.Option(help="The most calls that it covers.")],
    lasts: Annotated[str, typer.Option("--for", metavar="TIME", help="How long it lasts, such as 8h.")],
    max_cost: MaxCost = None,
    *,
    requests: Annotated[
        list[str] | None, typer.Option("--request", metavar="ID|none", help="Of those that wait, cover only these.")
    ] = None,
) -> None:
    """Approve a tool's calls ahead. Calls that cost anything need --max-cost in each unit, or --request."""
    lab, most = open_lab(), read_amounts(max_cost, "--max-cost")
    chosen: Sequence[str | Request] | None = requests and [one for one in requests if one != "none"]
    if requests is None and sys.stdin.isatty() and not wants_json():
        chosen = _confirm_waiting(lab.grants.waiting(tool, campaign=campaign)[: max(calls, 0)])
    grant = lab.grants.add(tool, campaign=campaign, calls=calls, lasts=lasts, max_cost=most, requests=chosen)
    if wants_json():
        return print_json(asdict(grant))
    say(
        f"Grant {grant.id} lasts until {timestamp(grant.expires)}, for calls that cost "
        f"{f'up to {amounts(grant.max_cost)} in all' if grant.max_cost else 'nothing'}. "
        f"It has covered {len(grant.uses)} of {calls} calls."
    )
    return _report(lab, [lab.request(use) for use in grant.uses])


@grant_app.command("list")
def list_grants() -> None:
    """Grants, and how much of each is used."""
    grants = open_lab().grants.list()
    rows = []
    for one in grants:
        used, until = f"{len(one.uses)}/{one.max_calls}", timestamp(one.expires) if one.active else "ended"
        rows.append((one.id, one.by, one.campaign, one.tool, used, amounts(one.cost), until))
    found = [{**asdict(grant), "active": grant.active} for grant in grants]
    show_table(found, ["grant", "by", "campaign", "tool", "calls", "cost", "until"], rows)


@grant_app.command("revoke")
def revoke_grant(grant: str) -> None:
    """End a grant. What it has already approved stays approved."""
    open_lab().grants.revoke(grant)
    show({"revoked": grant}, f"Grant {grant} is revoked.")
