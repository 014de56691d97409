"""What the inbox says about a request."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from labwarden.console.wording import exact, glance, is_number
from labwarden.ledger.kinds.parts import Mixed
from labwarden.trust.actions import field_values
from labwarden.trust.requests import Request
from labwarden.values.canonical import Row

_RULES = {"values": "one of", "paths": "inside", "uris": "under"}
_REVERSIBILITY = {
    "read": "It only observes.",
    "sandboxed": "It only computes.",
    "reversible": "It can be undone.",
    "irreversible": "It cannot be undone.",
}
#: By kind, the words on the buttons that say yes and no.
_VERBS = {
    "pause": ("Let it go on", "Cancel the run"),
    "check-in": ("Let it go on", "Refuse"),
    "breakpoint": ("Let it through", "Drop"),
    "review": ("Release the result", "Withhold"),
    "drift": ("Accept the change", "Refuse"),
    "question": ("Answer", "Decline"),
}


@dataclass
class Argument:
    name: str
    value: object
    unit: str = ""
    rules: list[str] = field(default_factory=list)
    #: Where a number lies between its two limits, from 0 to 100.
    position: float | None = None
    #: What the agent asked for, if an earlier approver changed it.
    was: str | None = None


def verbs(request: Request) -> tuple[str, str]:
    return _VERBS.get(request.kind, ("Approve", "Deny"))


def title(request: Request) -> str:
    fields = request.fields
    if "question" in fields:
        return str(fields["question"])
    if fields.get("options") and request.tool is None:
        return f"Choose one of {len(fields['options'])} next steps"
    if request.kind in ("pause", "check-in", "drift"):
        return request.why[0][:1].upper() + request.why[0][1:]
    return str(request.tool or fields["name"])


def summary(request: Request) -> str:
    if request.kind in ("question", "pause", "check-in", "plan") or request.fields.get("options"):
        return f"from {request.agent}"
    shapes = (request.fields.get("schema") or request.fields.get("args_schema") or {}).get("properties", {})
    return "  ".join(
        f"{name}={glance(value, 40, False)} {shapes.get(name, {}).get('unit', '')}".rstrip()
        for name, value in request.args.items()
    )


def grounding(request: Request) -> Mixed | None:
    """Of a plan that the science team recommends."""
    details = request.fields.get("details")
    found = details.get("grounding") if request.kind == "plan" and isinstance(details, dict) else None
    return found if isinstance(found, dict) and "claim" in found else None


def is_schedule(request: Request) -> bool:
    """Of a study's search. Anybody's `lw.propose` may have details, so the shape is checked."""
    details = request.fields.get("details")
    has_parts = isinstance(details, dict) and details.keys() >= {"allocation", "rules", "outlook"}
    return request.kind == "plan" and has_parts and request.args.keys() >= {"budget", "reserve", "focus"}


def step_columns(steps: Sequence[Mixed]) -> tuple[list[str], Row]:
    """The arguments in which a plan's steps differ, and those that they all share."""
    given = [step.get("args") or {} for step in steps]
    shared = {
        name: value
        for name, value in given[0].items()
        if given[1:] and all(name in args and exact(args[name]) == exact(value) for args in given)
    }
    return [name for name in dict.fromkeys(name for args in given for name in args) if name not in shared], shared


def reversibility(offer: Mixed) -> str | None:
    if offer.get("effect") == "reversible" and offer.get("has_undo") is False:
        return "It is reversible, but only by hand: its tool has no undo."
    return _REVERSIBILITY.get(offer.get("effect", ""))


def can_batch(request: Request, person: str) -> bool:
    is_plain = request.kind not in ("question", "in-doubt") and not request.fields.get("options")
    return request.state == "open" and is_plain and person not in request.votes


def _rule(bound: Mixed) -> str:
    if bound["kind"] != "limits":
        return f"{_RULES.get(bound['kind'], bound['kind'])} {', '.join(map(str, bound['allowed']))}"
    low, high = (end if end is None else f"{end:.12g}" for end in bound["allowed"])
    span = f"at most {high}" if low is None else f"at least {low}" if high is None else f"{low} to {high}"
    return f"{span} {bound['unit'] or ''}".rstrip()


def arguments(offer: Mixed, args: Mixed) -> Sequence[Argument]:
    """`offer` is a request's fields, or one of its options. A limit on part of an argument gets its own row."""
    shapes, asked = (offer.get("schema") or {}).get("properties", {}), offer.get("args", {})
    rows = {name: Argument(name, value, shapes.get(name, {}).get("unit", "")) for name, value in args.items()}
    for name, row in rows.items():
        row.was = exact(asked[name]) if asked.get(name, row.value) != row.value else None
    for bound in offer.get("bounds") or ():
        if bound["field"] not in rows:
            values = list(field_values(args, bound["field"].split(".")))
            rows[bound["field"]] = Argument(
                bound["field"], values[0] if len(values) == 1 else values, bound["unit"] or ""
            )
        row = rows[bound["field"]]
        row.rules.append(f"{_rule(bound)} ({bound['where']})")
        if bound["kind"] == "limits" and all(map(is_number, [row.value, *bound["allowed"]])):
            low, high = bound["allowed"]
            row.position = round(min(max(100 * (row.value - low) / (high - low), 0), 100), 1) if high > low else 50
    return list(rows.values())
