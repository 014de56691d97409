"""How one attempt at a call ended, wherever it ran."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from labwarden.ledger.records import Fields
from labwarden.runtime.agents import describe_error


@dataclass
class Outcome:
    value: Any = None
    error: Fields | None = None
    exception: BaseException | None = None
    #: The call did not happen, so it starts again whatever its retry policy.
    again: bool = False
    #: It is known to have changed nothing.
    not_done: bool = False
    #: The function returned, so the value is on record even if it then fails its check.
    returned: bool = False
    cost: dict[str, float] | None = None
    walltime: float = 0.0
    fields: Fields = field(default_factory=dict)

    @classmethod
    def failure(cls, kind: str, message: str, **more: Any) -> Outcome:
        return cls(error={"kind": kind, "message": message}, **more)

    @classmethod
    def raised(cls, error: BaseException) -> Outcome:
        return cls(error=describe_error(error), exception=error)

    @classmethod
    def unencodable(cls, why: object) -> Outcome:
        return cls.failure("Unencodable", f"the call happened, but: {why}", returned=True)

    @property
    def kind(self) -> str | None:
        return self.error["kind"] if self.error else None
