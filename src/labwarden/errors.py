"""Every error that labwarden raises. A message says what happened, to what, and what to do next."""

from __future__ import annotations

from collections.abc import Iterable


class Error(Exception):
    """The base of all labwarden errors."""


class BadInput(Error):
    """Something a person typed or saved is wrong. Nothing was stored; commands exit with 2."""


class StoreError(Error):
    """The store cannot be read or written. What it had committed is intact."""


class NotOwner(Error):
    """Another process owns the run, so this one may not write to it."""


class Unencodable(Error):
    """A value has no canonical encoding, so it cannot go in the ledger."""


class NotInAgent(Error):
    """Code did something in the wrong place, such as calling a tool outside a run."""


class Refused(Error):
    """The contract or a person said no. `code` names the rule, and `str()` says why."""

    code: str

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.code, str(self))


class ToolFailed(Error):
    """A tool raised or failed its check. `kind` and `message` are the same on replay."""

    kind: str
    message: str
    tool: str

    def __init__(self, kind: str, message: str, tool: str = "") -> None:
        super().__init__(f"{tool or 'the tool'} failed ({kind}): {message}")
        self.kind = kind
        self.message = message
        self.tool = tool

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.kind, self.message, self.tool)


class NotDone(Error):
    """Raised by a tool that is sure it changed nothing, so the call is not in doubt."""


def needs_extra(what: str, package: str | None, extra: str) -> BadInput:
    return BadInput(f"{what} needs {package}. Install labwarden's `{extra}` extra: pip install 'labwarden[{extra}]'")


def suggest(word: str, choices: Iterable[str], most: int = 12) -> str:
    """A sentence that offers the nearest valid choice, or lists the choices."""
    import difflib

    known = sorted(choices)
    if nearest := difflib.get_close_matches(word, known, n=1):
        return f"Did you mean {nearest[0]!r}?"
    if not known:
        return "There are none."
    more = f" and {len(known) - most} more" if len(known) > most else ""
    return f"Choose from: {', '.join(known[:most])}{more}."
