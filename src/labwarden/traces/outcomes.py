"""The spellings of pass and fail."""

from __future__ import annotations

from labwarden.traces.files import TraceFile
from labwarden.traces.model import Outcome
from labwarden.values.canonical import Json

_PASS = ("pass", "passed", "true", "1", "1.0", "yes", "y", "ok", "success", "succeeded", "resolved")
_FAIL = ("fail", "failed", "false", "0", "0.0", "no", "n", "error", "failure", "unresolved")
_SPELLINGS: dict[str, Outcome | None] = {
    "": None,
    **dict.fromkeys(_PASS, "pass"),
    **dict.fromkeys(_FAIL, "fail"),
}


def parse_outcome(value: Json, file: TraceFile, line: int | None) -> Outcome | None:
    spelling = "" if value is None else str(value).strip().lower().replace(",", ".")
    if spelling not in _SPELLINGS:
        raise file.bad(f"the outcome {str(value)[:40]!r} is neither pass nor fail. Use one, or none.", line)
    return _SPELLINGS[spelling]
