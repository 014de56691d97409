"""How runs and requests read in a terminal."""

from __future__ import annotations

import json
import shlex
import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NoReturn

import typer

from labwarden.account.wording import tally
from labwarden.cli.output import DONE, FAILED, WAITING, print_table, say, show
from labwarden.ledger.outcomes import UNSUCCESSFUL
from labwarden.values.wording import amounts, brief

if TYPE_CHECKING:
    from labwarden.lab.run import Run
    from labwarden.trust.requests import Request
    from labwarden.values.canonical import Row

_LARGE_GROUP = 5


def compact(value: object, widest: int = 100) -> str:
    """For a glance: numbers are rounded, and long text is cut."""

    def rounded(part: object) -> object:
        if isinstance(part, dict):
            return {key: rounded(item) for key, item in part.items()}
        if isinstance(part, list):
            return [rounded(item) for item in part[:widest]]
        return float(f"{part:.6g}") if isinstance(part, float) else part

    return brief(rounded(value), widest)


def call_text(tool: str, args: Mapping[str, object], schema: Row | None = None) -> str:
    """Arguments in full, since a person may approve on this."""
    fields = (schema or {}).get("properties", {})
    parts = [
        f"{name}={json.dumps(value, ensure_ascii=False)} {fields.get(name, {}).get('unit', '')}".rstrip()
        for name, value in args.items()
    ]
    return f"{tool}({', '.join(parts)})"


def command(*words: str) -> str:
    """A command to copy, which keeps the `--store` that this one was given."""
    given = next((sys.argv[n + 1] for n, word in enumerate(sys.argv[:-1]) if word == "--store"), None)
    store = ["--store", shlex.quote(given)] if given and "://" not in given else []
    return " ".join(["labwarden", *words, *store])


def subject(request: Request) -> str:
    fields = request.fields
    if "question" in fields:
        return str(fields["question"])
    if fields.get("options") and request.tool is None:
        return f"pick one of {len(fields['options'])} options"
    if request.kind in ("pause", "check-in", "drift"):
        return request.why[0]
    return call_text(request.tool or fields["name"], request.args, fields.get("schema") or fields.get("args_schema"))


def next_step(request: Request) -> str:
    if request.kind == "question":
        return command("answer", request.id, "VALUE")
    if request.kind == "in-doubt":
        return command("settle", request.id, "--done VALUE") + "   (or --retry, or --failed)"
    return command("approve", request.id, *(["--pick N"] if request.fields.get("options") else []))


def _wanted(schema: Row) -> str:
    if "unit" in schema:
        return f"a number in {schema['unit']}, or one with its unit"
    return {"boolean": "yes or no", "integer": "a whole number", "number": "a number"}.get(str(schema.get("type")), "")


def print_request(request: Request, hint: bool = True, person: str | None = None) -> None:
    fields, details = request.fields, request.fields.get("details")
    prose = details.get("text") if isinstance(details, dict) and isinstance(details.get("text"), list) else None
    label = f" [{fields['label']}]" if fields.get("label") else ""
    state = "" if request.state == "open" else f" ({request.state})"
    say(f"{request.id}  {request.kind}{state}{label}  " + " ".join(subject(request).splitlines()))
    lines = [("run", f"{request.run}  {request.path}")]
    lines += [("why", why) for why in request.why if why != subject(request)]
    lines += [("", line) for change in fields.get("changed", ()) for line in (change["diff"] or "").splitlines()]
    lines += [("limit", f"{b['field']}: {compact(b['allowed'])} {b['unit'] or ''}") for b in fields.get("bounds", ())]
    for number, option in enumerate(fields.get("options") or (), 1):
        odds = f"confidence {option['confidence']:g}, utility {option['utility']:g}"
        call = call_text(str(option["tool"]), option["args"], option["schema"])
        lines.append((f"{number}.", f"{call}  {odds}  {option['why']}"))
    lines += [("", line) for line in prose or ()]
    optional = {
        "STALE": request.outdated and f"This is out of date. {request.outdated}",
        "plan": request.kind == "plan" and not prose and json.dumps(request.args, ensure_ascii=False),
        "cost": amounts(request.cost) if request.priced else f"not known: {amounts(request.cost)} before the edit",
        "agent": fields.get("reason") and fields["reason"]["summary"],
        "choices": fields.get("choices") and compact(fields["choices"], 400),
        "answer": request.kind == "question" and _wanted(fields.get("value_schema") or {}),
        "details": details and not prose and compact(details, 2000),
        "votes": request.needs > 1 and ": ".join(filter(None, [request.tally(person), ", ".join(request.votes)])),
        "lapsed": "; ".join(f"{party}'s approval no longer counts: {why}" for party, why in request.lapsed.items()),
        "only": ", ".join(fields.get("approvers") or ()),
        "expires": request.to_json()["expires"],
        "next": hint and request.state == "open" and person not in request.votes and next_step(request),
    }
    for name, text in [*lines, *optional.items()]:
        if text:
            say(f"    {name:<8}{' '.join(str(text).splitlines()).rstrip()}")


def print_inbox(requests: Sequence[Request], each: bool = False, person: str | None = None) -> None:
    from labwarden.trust.requests import total_cost

    groups: dict[str, list[Request]] = {}
    for request in requests:
        groups.setdefault(request.group, []).append(request)
    for name, group in groups.items():
        if each or len(group) <= _LARGE_GROUP:
            for request in group:
                print_request(request, person=person)
            continue
        cost, unpriced = total_cost(group)
        parts = [amounts(cost), unpriced and f"an unknown amount for {unpriced} that were edited"]
        costing = " and ".join(str(part) for part in parts if part)
        say(f"{len(group)} requests in {name}" + (costing and f", costing {costing}"))
        rows = [(f"    {one.id}", one.fields.get("label") or "", subject(one)) for one in group[:_LARGE_GROUP]]
        print_table(["    id", "label", "call"], rows)
        say(f"    and {len(group) - _LARGE_GROUP} more: {command('inbox', '--each')}")
        if group[0].kind in ("approval", "proposal"):
            say(f"    To approve them all: {command('approve', '--group', shlex.quote(name))}")


def exit_code(status: str) -> int:
    return {"completed": DONE, "waiting": WAITING, "paused": WAITING, "running": WAITING}.get(status, FAILED)


def print_run(run: Run) -> None:
    report, counts = run.to_json(), run._counts()
    others = tally(counts["outcomes"])
    say(f"Run {run.id} {report['state']} ({counts['calls']} calls{others and f', {others}'}).")
    if report["status"] == "completed" and report["result"] is not None:
        text = json.dumps(report["result"], indent=2, ensure_ascii=False).splitlines()
        say("\n".join(text[:40]))
        if len(text) > 40:
            say(f"… {len(text) - 40} more lines: {command('status', run.id, '--json')}")
    print_situation(run, report)
    if counts["outcomes"].keys() & set(UNSUCCESSFUL):
        say(f"To see what did not succeed: {command('log', run.id, '--failed')}")
    if {request.kind for request in run.requests} == {"breakpoint"}:
        say(f"Then: {command('step', run.id)}, or {command('continue', run.id)}")
    elif not (report["resumable"] or run._outside) and (report["status"] == "waiting" or report["waiting"]):
        say(f"Then: {command('resume', run.id)}")


def print_situation(run: Run, report: Row) -> None:
    """Why it stopped, what it waits for, and the way on."""
    waits = None if report["waiting"] and not report["resumable"] else report["waits_for"]
    for line in report["why"] or filter(None, [report["error"]]):
        if report["state"] != "ready" and line not in (waits or ""):
            say(line)
    if waits:
        say(waits + (f" To go on: {command('resume', run.id)}" if report["resumable"] else ""))
    print_inbox(run.requests)


def finish(run: Run) -> NoReturn:
    """Print where a run stands, and exit with its code."""
    show(run.to_json(), lambda: print_run(run))
    raise typer.Exit(exit_code(run.status))
