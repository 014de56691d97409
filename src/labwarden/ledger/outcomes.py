"""One word for how a call, an agent or a run ended. The stored `status` is coarser: a denial is `refused` there."""

from __future__ import annotations

from collections.abc import Iterable

from labwarden.ledger.kinds.parts import ErrorFields, Mixed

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


def error_code(ending: Mixed) -> str | None:
    """Why it was refused, if it was."""
    return error.get("code") if (error := ending.get("error")) else None


def outcome_of(ending: Mixed) -> str:
    """Of a `result` record, an agent's `return` note or a run's last `status`."""
    status, error = ending.get("status", "failed" if "error" in ending else "ok"), ending.get("error")
    # An agent that lets a refusal through has been refused too. A tool that raises one has failed.
    let_through = status == "failed" and error and error["kind"] == "Refused" and not ending.get("executed")
    if status == "refused" or let_through:
        return code if (code := error_code(ending)) in NOT_PERMITTED else "refused"
    return "rehearsed" if status == "ok" and ending.get("rehearsed") else str(status)


def most_pressing(outcomes: Iterable[str], default: str = "ok") -> str:
    return min(outcomes, key=OUTCOMES.index, default=default)


def error_text(error: ErrorFields | None) -> str | None:
    if error is None:
        return None
    speaks_for_itself = error["kind"] in ("Refused", "ToolFailed", "Diverged", "Cancelled", "Aborted")
    where = f" ({error['where']})" if "where" in error else ""
    parts = [error["message"]] if speaks_for_itself else [error["kind"], error["message"]]
    return ": ".join(filter(None, parts)) + where
