"""`lw.call()`: what a running tool can know and say about its own call."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Protocol

from labwarden.errors import NotInAgent


class ThisCall(Protocol):
    """All that a tool may rely on, in the run's own process or under an executor."""

    @property
    def run(self) -> str: ...

    @property
    def path(self) -> str: ...

    @property
    def key(self) -> str:
        """An idempotency key: the same for every attempt at this call, and for no other call."""

    @property
    def attempt(self) -> int:
        """Counts from 1."""

    @property
    def rehearsed(self) -> bool:
        """True in a stand-in."""

    @property
    def folder(self) -> Path:
        """A work folder for this call alone, which stays after it ends."""

    @property
    def handle(self) -> Any:
        """What `save_handle` was given before a restart, or None. If it is set, re-attach; do not submit."""

    def save_handle(self, handle: object) -> None:
        """Record, durably and at once, how to find the job again."""

    def charge(self, amounts: Mapping[str, float] | None = None, /, **by_name: float) -> None:
        """Say what this attempt really cost, in place of the estimate. Charges add up, and count on failure."""

    def progress(self, fraction: float | None = None, note: str = "", partial: object = None) -> None:
        """Say how far the call is, from 0 to 1. `partial` is a result so far."""

    @property
    def cancelled(self) -> bool:
        """Nobody waits for the result any more. A tool that can stop safely should."""

    def on_cancel(self, stop: Callable[[], object]) -> None:
        """Have `stop` called if the call is cancelled or times out, but not when the process merely exits."""

    def secret(self, name: str) -> str:
        """A secret that the contract lists for this tool."""

    @property
    def credential(self) -> str:
        """A fresh five-minute token for exactly this call. A service checks it with `lw.check_credential`."""


active_call: ContextVar[ThisCall | None] = ContextVar("call", default=None)


def call() -> ThisCall:
    """In a tool: its idempotency key, work folder, progress, saved handle, true cost and credential."""
    if (running := active_call.get()) is None:
        raise NotInAgent("lw.call() works only in a tool that a run is executing in this process.")
    return running
