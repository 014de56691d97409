"""One word for how a call, an agent or a run ended. The stored `status` is coarser: a denial is `refused` there."""

from __future__ import annotations

from collections.abc import Iterable

from labwarden.ledger.kinds.parts import ErrorFields
from labwarden.ledger.kinds.run import Ending, OutcomeFields

#: A person said no, or nobody said yes. Nothing went wrong, so there is no cause to look for.
NOT_PERMITTED = ("denied", "expired", "withdrawn")
#: What `log --failed` lists.
UNSUCCESSFUL = ("failed", "refused", *NOT_PERMITTED)
UNDER_WAY = ("waiting", "running", "queued")
#: The most pressing first.
OUTCOMES = (
    "in-doubt",
    *UNSUCCESSFUL,
    "interrupted",
    *UNDER_WAY,
    "cancelled",
    "dropped",
    "rehearsed",
    "ok",
    "undelivered",
)


def outcome_of(ending: OutcomeFields | Ending) -> str:
    """Of a `result` record, an agent's `return` note or a run's last `status`."""
    status = ending.get("status", "failed" if "error" in ending else "ok")
    error = ending.get("error") or {"kind": "", "message": ""}
    # An agent that lets a refusal through has been refused too. A tool that raises one has failed.
    if status == "refused" or (status == "failed" and error["kind"] == "Refused" and not ending.get("executed")):
        return error["code"] if error.get("code") in NOT_PERMITTED else "refused"
    return "rehearsed" if status == "ok" and ending.get("rehearsed") else status


def most_pressing(outcomes: Iterable[str], default: str = "ok") -> str:
    return min(outcomes, key=OUTCOMES.index, default=default)


def error_text(error: ErrorFields | None) -> str | None:
    if error is None:
        return None
    speaks_for_itself = error["kind"] in ("Refused", "ToolFailed", "Diverged", "Cancelled", "Aborted")
    where = f" ({error['where']})" if "where" in error else ""
    parts = [error["message"]] if speaks_for_itself else [error["kind"], error["message"]]
    return ": ".join(filter(None, parts)) + where
