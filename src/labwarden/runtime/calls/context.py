"""The link between a running tool and its run."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labwarden.define.tools import check_amounts
from labwarden.errors import NotDone, NotInAgent
from labwarden.trust import credentials, secrets
from labwarden.values.decoding import decode, plain
from labwarden.values.encoding import encode

if TYPE_CHECKING:
    from labwarden.runtime.replay.call import ToolCall

active_call: ContextVar[CallContext | None] = ContextVar("call", default=None)
_PROGRESS_GAP = 0.5  # seconds between progress records of one call


class CallContext:
    """A tool sees this as `ThisCall`. The other members are for the runtime and labwarden's own tools."""

    def __init__(self, call: ToolCall, permitted: bool = True) -> None:
        self.call = call
        self._session = call.session
        #: False in a stand-in, and once the attempt is over.
        self.permitted = permitted
        #: The true cost, if the tool has said.
        self.charged: dict[str, float] = {}
        self._reported = 0.0
        self._cancelled = False
        self._on_cancel: list[Callable[[], Any]] = []

    @property
    def run(self) -> str:
        return self._session.journal.run

    @property
    def path(self) -> str:
        return self.call.path

    @property
    def key(self) -> str:
        return self.call.key

    @property
    def attempt(self) -> int:
        begun = self._session.journal.begun.get(self.path)
        return 1 + (len(begun.attempts) if begun else 0)

    @property
    def rehearsed(self) -> bool:
        return not self.permitted

    @property
    def folder_path(self) -> Path:
        return self._session.store.folder / "work" / self.run / f"{self.call.name}-{self.key[:12]}"

    @property
    def folder(self) -> Path:
        self.folder_path.mkdir(parents=True, exist_ok=True)
        return self.folder_path

    @property
    def handle(self) -> Any:
        journal = self._session.journal
        begun = journal.begun.get(self.path)
        return decode(journal.unpack(begun.handle[0]), may_import=True) if begun and begun.handle else None

    def save_handle(self, handle: Any) -> None:
        if self.permitted:
            self._session.dispatcher.save_handle(self.call, self._session.redact(encode(handle)))

    def charge(self, amounts: Mapping[str, float] | None = None, /, **by_name: float) -> None:
        for unit, amount in check_amounts({**(amounts or {}), **by_name}).items():
            self.charged[unit] = self.charged.get(unit, 0) + amount
            if self.permitted and unit in self._session.warden.gate.budget and unit not in self.call.estimate:
                self._warn(
                    f"{self.call.name} charges {unit} with no estimate, so it can pass the budget. Give it `cost=`."
                )

    def _warn(self, text: str) -> None:
        with self._session.recorder.transaction():  # tools in other threads may be saying the same
            if not any(notice["text"] == text for notice in self._session.journal.notices):
                self._session.recorder.add({"kind": "notice", "topic": "alarm", "path": self.path, "text": text})

    def progress(self, fraction: float | None = None, note: str = "", partial: Any = None) -> None:
        session, now = self._session, time.monotonic()
        done = float(fraction) if fraction is not None and 0 <= fraction <= 1 else None
        fields = {"path": self.path, "fraction": done, "note": session.redact(str(note)[:500])}
        if partial is not None:
            fields["partial"] = session.recorder.pack(session.redact(encode(partial)))
        if session.loop.unloading or self.path in session.journal.results:
            return
        if partial is not None or now - self._reported >= _PROGRESS_GAP:
            self._reported = now
            session.recorder.add({"kind": "progress", **fields})
        else:
            session.recorder.mention({"chain": self.run, "kind": "progress", **fields})

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    def on_cancel(self, stop: Callable[[], Any]) -> None:
        self._on_cancel.append(stop)
        if self._cancelled:
            self.cancel()

    def cancel(self) -> None:
        self._cancelled = True
        while self._on_cancel:
            with contextlib.suppress(IndexError):
                threading.Thread(target=self._on_cancel.pop(), name=f"cancel {self.path}").start()

    def _require_permit(self, what: str) -> None:
        if not self.permitted:
            raise NotDone(f"{what} is given only during a permitted, live call of {self.call.name}.")

    def secret(self, name: str) -> str:
        self._require_permit(f"The secret {name}")
        if name not in self.call.policy.rules.secrets:
            raise NotDone(f"{self.call.name} may not read the secret {name}. List it under the tool's `secrets:`.")
        if (value := secrets.find_secret(self._session.store.folder, name)) is None:
            raise NotDone(f"The secret {name} is not set. Run `labwarden secret set {name}`.")
        self._session.redact.learn([(name, value)])
        return value

    @property
    def credential(self) -> str:
        self._require_permit("A credential")
        call = self.call
        claims = {
            "run": self.run,
            "path": self.path,
            "args": plain(call.args),
            "inputs_hash": call.inputs_hash,
        }
        claims["approved_by"] = call.extra.get("approved_by", [])
        token = credentials.issue(self._session.store.signer, call.name, call.scope.actor.name, self.key, claims)
        self._session.redact.learn([("credential", token)])
        return token


def current_context() -> CallContext:
    if (context := active_call.get()) is None:
        raise NotInAgent("lw.call() works only in a tool that a run is executing in this process.")
    return context


def carried() -> Any:
    """In a tool: what its `ForeignCall` carries, or None."""
    return getattr(current_context().call, "carried", None)
