"""One attempt at a call, as its tool and its executor see it."""

from __future__ import annotations

import abc
import contextlib
import hashlib
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from labwarden.define.this_call import active_call
from labwarden.define.tools import check_amounts
from labwarden.trust.people import acting_agent

_OUT_OF_REACH = "Handles, secrets and credentials stay in the run's own process. Remove `executor=`."


def key_of(run: str, path: str) -> str:
    """The same for every attempt at a call, in every process."""
    return hashlib.sha256(f"{run}/{path}".encode()).hexdigest()[:32]


class Attempt(abc.ABC):
    """A tool sees it as `ThisCall`. What is here needs no run, so it works in another process too."""

    changes_world = False
    estimate: Mapping[str, float] = {}

    def __init__(self, run: str, path: str, attempt: int, permitted: bool = True) -> None:
        self.run, self.path, self.attempt = run, path, attempt
        #: False in a stand-in, and once the attempt is over.
        self.permitted = permitted
        #: The true cost, if the tool has said.
        self.charged: dict[str, float] = {}
        self.cancelled = False
        self._on_cancel: list[Callable[[], object]] = []

    def enter(self) -> None:
        """Make this what `lw.call()` gives in the current context."""
        active_call.set(self)
        acting_agent.set(self.path)

    @property
    @abc.abstractmethod
    def folder_path(self) -> Path: ...

    @property
    def key(self) -> str:
        return key_of(self.run, self.path)

    @property
    def rehearsed(self) -> bool:
        return not self.permitted

    @property
    def folder(self) -> Path:
        self.folder_path.mkdir(parents=True, exist_ok=True)
        return self.folder_path

    def charge(self, amounts: Mapping[str, float] | None = None, /, **by_name: float) -> None:
        for unit, amount in check_amounts({**(amounts or {}), **by_name}).items():
            self.charged[unit] = self.charged.get(unit, 0) + amount

    def progress(self, fraction: float | None = None, note: str = "", partial: object = None) -> None:  # noqa: B027
        """Nobody hears it in another process, but the same tool must work with and without an executor."""

    def on_cancel(self, stop: Callable[[], object]) -> None:
        self._on_cancel.append(stop)
        if self.cancelled:
            self.cancel()

    def cancel(self) -> None:
        self.cancelled = True
        while self._on_cancel:
            with contextlib.suppress(IndexError):
                threading.Thread(target=self._on_cancel.pop(), name=f"cancel {self.path}").start()

    @property
    def handle(self) -> Any:
        return None

    def save_handle(self, handle: object) -> None:
        raise RuntimeError(_OUT_OF_REACH)

    def secret(self, name: str) -> str:
        raise RuntimeError(_OUT_OF_REACH)

    @property
    def credential(self) -> str:
        raise RuntimeError(_OUT_OF_REACH)
