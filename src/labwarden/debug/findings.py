"""What a rehearsal shows about the real run to come."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from labwarden.debug.preview import added
from labwarden.debug.rehearsal import Rehearsal
from labwarden.debug.stand_ins import Past
from labwarden.define.tools import Tool
from labwarden.ledger.kinds.parts import error_of
from labwarden.runtime.replay.divergence import show_call
from labwarden.trust.budget import exceeds
from labwarden.values.canonical import Row
from labwarden.values.decoding import decode, plain
from labwarden.values.units import show

_TOLERATED_OVERRUN = 1.2
_REFUSALS = {"arguments": "malformed", "cost": "malformed", "resource": "malformed", "budget": "budget"}


def finding(kind: str, path: str | None, text: str) -> Row:
    return {"kind": kind, "path": path, "text": text}


def _from_calls(rehearsal: Rehearsal) -> Iterator[Row]:
    for path, entry in rehearsal.journal.results.items():
        error = error_of(entry)
        if entry["status"] == "refused":
            yield finding(_REFUSALS.get(error["code"], "unsafe"), path, error["message"])
        elif error.get("kind") == "Timeout":
            yield finding("optimistic", path, f"{entry['name']} timed out: {error['message']}")
        elif entry["status"] == "failed":
            yield finding("failed", path, f"{entry['name']} failed ({error['kind']}): {error['message']}")
        elif entry["type"] == "timer" and entry["name"] == "timeout":
            allowed = show(entry["args"]["seconds"], "s")
            yield finding("optimistic", path, f"{entry['agent']} allows {allowed} for work that takes longer.")
        if entry.get("would_need"):
            asked = show_call(entry["name"], rehearsal.calls[path].args, 160)
            yield finding("approval", path, f"{asked}: {'; '.join(entry['would_need'])}")
    for request in rehearsal.journal.requests.values():
        about = rehearsal.journal.unpack(request.get("question")) or "; ".join(request["why"])
        answer = rehearsal.journal.closed[request["id"]].get("value")
        given = f" (the rehearsal answered {plain(answer[0])!r})" if answer else ""
        yield finding("approval", request["path"], f"{request['type']}: {about}{given}")


def overruns(tool: Tool[object], recorded: list[Past]) -> dict[str, float]:
    """By unit, what the recorded calls cost over what the tool's present estimate gives for them."""
    estimates, costs = [], []
    for call in recorded if tool.cost is not None else ():
        with contextlib.suppress(Exception):  # its arguments may have changed since
            estimates.append(tool.estimate(decode(call["args"], may_import=True)))
            costs.append(call.get("cost", {}))
    spent = added(costs)
    return {unit: spent.get(unit, 0) / amount for unit, amount in added(estimates).items() if amount}


def _from_history(rehearsal: Rehearsal) -> Iterator[Row]:
    results = rehearsal.journal.results
    made = [
        call for path, call in rehearsal.calls.items() if call.kind == "tool" and "executed" in results.get(path, ())
    ]
    extra = []
    for tool in dict.fromkeys(call.tool for call in made):
        recorded = rehearsal.stage.history.get(tool.name, [])
        estimated = added(call.estimate for call in made if call.tool is tool)
        for unit, ratio in overruns(tool, recorded).items():
            if ratio > _TOLERATED_OVERRUN:
                amount = estimated.get(unit, 0)
                extra.append({unit: amount * (ratio - 1)})
                said = f"{len(recorded)} recorded calls of {tool.name} cost {ratio:.2g} times its estimate"
                yield finding("optimistic", None, f"{said}: expect {amount * ratio:.4g} {unit}, not {amount:.4g}.")
        late = sum(call.get("walltime_s", 0) >= tool.timeout for call in recorded) if tool.timeout else 0
        if late:
            said = f"{late} of {len(recorded)} recorded calls of {tool.name} took longer"
            yield finding("optimistic", None, f"{said} than its timeout of {tool.timeout:g} s.")
    for unit, amount in added([rehearsal.estimated, *extra]).items():
        if exceeds(amount, rehearsal.session.permissions.gate.budget.get(unit, amount)):
            limit = show(rehearsal.session.permissions.gate.budget[unit])
            yield finding(
                "budget", None, f"By its history the run needs {amount:.4g} {unit}, and the budget is {limit}."
            )


def describe(rehearsal: Rehearsal) -> Row:
    journal = rehearsal.journal
    error = journal.status.get("error")
    stuck = " ".join(journal.status.get("why", ())) or None
    return {
        "status": journal.status["status"],
        "result": journal.plain(journal.status.get("result")),
        "error": f"{error['kind']}: {error['message']}" + (f" ({error['where']})" if "where" in error else "")
        if error
        else stuck,
        "calls": journal.counts()["calls"],
        "estimated_cost": added([rehearsal.estimated]),
        "model_cost": added(entry.get("cost", {}) for entry in journal.results.values()),
        "simulated_seconds": round(rehearsal.clock.elapsed, 3),
        "stand_ins": {name: dict(sources) for name, sources in rehearsal.sources.items()},
        "findings": [*_from_calls(rehearsal), *_from_history(rehearsal)],
    }
