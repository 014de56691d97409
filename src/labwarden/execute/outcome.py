"""How one attempt at a call ended, wherever it ran."""

from __future__ import annotations

import contextlib
import inspect
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from labwarden.errors import Error, Refused, ToolFailed
from labwarden.ledger.kinds.parts import ErrorFields
from labwarden.ledger.kinds.run import OutcomeFields


@dataclass
class Outcome:
    value: object = None
    error: ErrorFields | None = None
    exception: BaseException | None = None
    #: The call did not happen, so it starts again whatever its retry policy.
    again: bool = False
    #: It is known to have changed nothing.
    not_done: bool = False
    #: The function returned, so the value is on record even if it then fails its check.
    returned: bool = False
    cost: dict[str, float] | None = None
    walltime: float = 0.0
    fields: OutcomeFields = field(default_factory=OutcomeFields)

    @classmethod
    def failure(cls, kind: str, message: str, **more: Any) -> Outcome:
        return cls(error={"kind": kind, "message": message}, **more)

    @classmethod
    def raised(cls, error: BaseException, not_done: bool = False) -> Outcome:
        return cls(error=describe_error(error), exception=error, not_done=not_done)

    @classmethod
    def interrupted(cls) -> Outcome:
        return cls.failure("Interrupted", "the process ended during the call", again=True)

    @classmethod
    def unencodable(cls, why: object) -> Outcome:
        return cls.failure("Unencodable", f"the call happened, but: {why}", returned=True)

    @property
    def kind(self) -> str | None:
        return self.error["kind"] if self.error else None


_OURS = (
    *(str(Path(__file__).parents[1] / package) for package in ("define", "execute", "runtime", "values", "trust")),
    "<frozen",
)


_STANDARD_LIBRARY = str(Path(inspect.__file__).parent)


def _is_users(file: str) -> bool:
    return not file.startswith(_OURS) and ("-packages" in file or not file.startswith(_STANDARD_LIBRARY))


def describe_error(error: BaseException) -> ErrorFields:
    """An error as the ledger holds it, with the line of the user's code that it came from."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    fields: ErrorFields = {"kind": type(error).__name__, "message": ""}
    with contextlib.suppress(Exception):  # a broken __str__ must not cost us the outcome
        fields["message"] = str(error)[:8000]
    if isinstance(error, Refused):
        fields["code"] = error.code
    elif isinstance(error, ToolFailed):
        fields["cause"] = error.kind
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
    for frame in frames:
        if "site-packages" not in frame.filename or "where" not in fields:
            fields["where"] = f"{Path(frame.filename).name}:{frame.lineno}"
    if frames and not isinstance(error, Error):
        fields["traceback"] = [f"{frame.filename}:{frame.lineno} in {frame.name}" for frame in frames[-12:]]
    return fields
