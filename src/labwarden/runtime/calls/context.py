"""The link between a running tool and its run."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from labwarden.define import this_call
from labwarden.define.tools import bare
from labwarden.errors import NotDone, NotInAgent
from labwarden.execute.attempt import Attempt
from labwarden.execute.outcome import Outcome
from labwarden.execute.work import Work
from labwarden.ledger.kinds.run import ProgressRecord
from labwarden.runtime.replay.call import ToolCall
from labwarden.trust import credentials, secrets
from labwarden.values.canonical import Json
from labwarden.values.decoding import decode, plain
from labwarden.values.encoding import encode

_PROGRESS_GAP = 0.5  # seconds between progress records of one call


class CallContext(Attempt):
    def __init__(self, call: ToolCall, permitted: bool = True) -> None:
        self.call, self._recorder = call, call.session.recorder
        journal = self._journal = self._recorder.journal
        begun = journal.begun.get(call.path)
        super().__init__(journal.run, call.path, 1 + (len(begun.attempts) if begun else 0), permitted)
        self.changes_world, self.estimate = call.changes_world, call.estimate
        self._reported = 0.0

    @property
    def folder_path(self) -> Path:
        return self._journal.store.folder / "work" / self.run / f"{self.call.name}-{self.key[:12]}"

    @property
    def handle(self) -> Any:
        begun = self._journal.begun.get(self.path)
        return decode(self._journal.unpack(begun.handle[0]), may_import=True) if begun and begun.handle else None

    def save_handle(self, handle: object) -> None:
        if self.permitted:
            save_handle(self.call, self._recorder.redact(encode(handle)))

    def charge(self, amounts: Mapping[str, float] | None = None, /, **by_name: float) -> None:
        super().charge(amounts, **by_name)
        for unit in {**(amounts or {}), **by_name} if self.permitted else ():
            if unit in self.call.session.permissions.gate.budget and unit not in self.estimate:
                problem = "with no estimate, so it can pass the budget. Give it `cost=`."
                self._warn(f"{self.call.name} charges {unit} {problem}")

    def _warn(self, text: str) -> None:
        with self._recorder.transaction():  # tools in other threads may be saying the same
            if not any(notice["text"] == text for notice in self._journal.notices):
                self._recorder.add({"kind": "notice", "topic": "alarm", "path": self.path, "text": text})

    def tell_of_new_units(self) -> None:
        """Let every run of the lab know of a unit that this tool charges and does not estimate."""
        call, chain = self.call, self.call.session.chain
        if call.kind == "tool" and (units := set(self.charged) - self.estimate.keys() - chain.charges[call.name]):
            chain.tell({"kind": "charges", "tool": call.name, "units": sorted(units)})
            chain.refresh()

    def progress(self, fraction: float | None = None, note: str = "", partial: object = None) -> None:
        recorder, now = self._recorder, time.monotonic()
        done = float(fraction) if fraction is not None and 0 <= fraction <= 1 else None
        fields: ProgressRecord = {
            "kind": "progress",
            "path": self.path,
            "fraction": done,
            "note": recorder.redact(str(note)[:500]),
        }
        if partial is not None:
            fields["partial"] = recorder.pack(recorder.redact(encode(partial)))
        if self.call.session.lifecycle.released or self.path in self._journal.results:
            return
        if partial is not None or now - self._reported >= _PROGRESS_GAP:
            self._reported = now
            recorder.add(fields)
        else:
            recorder.mention({"chain": self.run, **fields})

    def _require_permit(self, what: str) -> None:
        if not self.permitted:
            raise NotDone(f"{what} is given only during a permitted, live call of {self.call.name}.")

    def secret(self, name: str) -> str:
        self._require_permit(f"The secret {name}")
        if name not in self.call.policy.rules.secrets:
            raise NotDone(f"{self.call.name} may not read the secret {name}. List it under the tool's `secrets:`.")
        if (value := secrets.find_secret(self._journal.store.folder, name)) is None:
            raise NotDone(f"The secret {name} is not set. Run `labwarden secret set {name}`.")
        self.call.session.redact.learn([(name, value)])
        return value

    @property
    def credential(self) -> str:
        self._require_permit("A credential")
        call = self.call
        claims = {"run": self.run, "path": self.path, "args": plain(call.args), "inputs_hash": call.inputs_hash}
        claims["approved_by"] = call.extra.get("approved_by", [])
        token = credentials.issue(self._journal.store.signer, call.name, call.actor.name, self.key, claims)
        call.session.redact.learn([("credential", token)])
        return token


def save_handle(call: ToolCall, handle: Json) -> None:
    recorder, journal = call.session.recorder, call.session.journal
    with recorder.transaction():
        if call.path in journal.results or call.session.lifecycle.released:
            return
        if call.intent is None:
            recorder.add({"kind": "intent", **call.header(), "campaign": journal.campaign, "estimate": {}})
        recorder.add({"kind": "handle", "path": call.path, "handle": [recorder.pack(handle)]})


async def run_hook(
    call: ToolCall, hook: Callable[..., object], values: Mapping[str, object], permitted: bool
) -> Outcome:
    context = CallContext(call, permitted)
    try:
        return await Work(context, bare(hook), values).start()
    finally:
        context.permitted = False


def current_context() -> CallContext:
    """For labwarden's own tools, which reach further into the run than `lw.call()` lets a tool."""
    if not isinstance(context := this_call.call(), CallContext):
        raise NotInAgent("This tool needs its run, so it works only in the run's own process. Remove `executor=`.")
    return context


def carried() -> Any:
    """In a tool: what its call carries, or None."""
    return current_context().call.carried
