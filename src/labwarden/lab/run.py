"""A run, as its store has it now."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from labwarden.errors import StoreError, needs_extra
from labwarden.ledger.index import ENDED
from labwarden.ledger.records import Fields, timestamp
from labwarden.ledger.store import Store
from labwarden.trust.requests import Request, list_requests
from labwarden.values.decoding import decode, plain
from labwarden.values.packing import unpack

if TYPE_CHECKING:
    import pandas

    from labwarden.runtime.journal import Journal


def error_text(error: Fields | None) -> str | None:
    if error is None:
        return None
    speaks_for_itself = error["kind"] in ("Refused", "ToolFailed", "Diverged", "Cancelled", "Aborted")
    where = f" ({error['where']})" if "where" in error else ""
    parts = [error["message"]] if speaks_for_itself else [error["kind"], error["message"]]
    return ": ".join(filter(None, parts)) + where


class Run:
    """Each attribute reads the store, so it follows a run that another process is driving."""

    id: str

    def __init__(self, store: Store, run_id: str) -> None:
        self.id = run_id
        self._store = store
        self._loaded: Journal | None = None

    def _column(self, name: str) -> Any:
        return self._store.query(f"SELECT {name} FROM runs WHERE id = ?", (self.id,))[0][0]

    def _state(self) -> Fields:
        record = self._store.record(self.id, self._column("status_seq"))
        if record is None:
            raise StoreError(f"The last records of run {self.id} are missing. Run `labwarden verify`.")
        return record.data

    @property
    def _journal(self) -> Journal:
        from labwarden.runtime.journal import Journal

        self._loaded = self._loaded.refresh() if self._loaded else Journal.load(self._store, self.id)
        return self._loaded

    @property
    def status(self) -> str:
        """running, waiting, paused, diverged, completed, failed or cancelled."""
        return str(self._column("status"))

    @property
    def campaign(self) -> str:
        return str(self._column("campaign"))

    @property
    def live(self) -> bool:
        """Whether a process has the run in memory. A `running` run that is not live was cut off."""
        return self._store.is_locked(self.id)

    @property
    def _interrupted(self) -> bool:
        """A person pressed Ctrl-C, so only a person resumes it."""
        return bool(self._state().get("interrupted"))

    @property
    def _outside(self) -> str | None:
        """What the run takes its calls from, such as an MCP client, if it has no agent of its own to resume."""
        start = self._store.record(self.id, 0)
        return start.data.get("outside") if start else None

    @property
    def _contract_file(self) -> str | None:
        sql = "SELECT body FROM records WHERE chain = ? AND kind = 'contract' ORDER BY seq DESC LIMIT 1"
        return next((json.loads(body)["file"] for (body,) in self._store.query(sql, (self.id,))), None)

    @property
    def result(self) -> Any:
        return decode(unpack(self._state().get("result"), self._store.blob))

    @property
    def error(self) -> str | None:
        """Why the run failed, diverged or stopped."""
        state = self._state()
        stopped = " ".join(state.get("why", ())) if state.get("status") == "paused" else None
        return error_text(state.get("error")) or stopped or None

    @property
    def requests(self) -> list[Request]:
        return list_requests(self._store, self.id)

    @property
    def waiting(self) -> list[str]:
        return [request.id for request in self.requests]

    def calls(self, *, failed: bool = False, effects: bool = False) -> list[dict[str, Any]]:
        """One row a tool call, as plain JSON. `effects` adds model calls, questions, plans, messages and knobs."""
        from labwarden.lab.calls import EFFECTS, call_rows

        return call_rows(self._journal, EFFECTS if effects else ("tool",), failed, self.live)

    def to_dataframe(self) -> pandas.DataFrame:
        """One row a tool call, with columns such as `args.temperature` and `cost.gpu_hours`."""
        try:
            import pandas
        except ImportError:
            raise needs_extra("A DataFrame", "pandas", "pandas") from None
        return pandas.json_normalize(self.calls())

    def _counts(self) -> dict[str, int]:
        state = self._state()
        if "calls" not in state:
            state = self._journal.counts()
        return {"calls": state["calls"], "failed_calls": state["failed_calls"]}

    def progress(self) -> dict[str, Any]:
        """What the run is doing, and what it waits for."""
        from labwarden.lab.calls import progress_of

        return {**self.to_json(), "live": self.live, **progress_of(self._journal, self.live)}

    def watch(self, every: float = 0.5) -> Iterator[dict[str, Any]]:
        """Yields `progress` each time it changes, until no process has the run in memory."""
        last = None
        while True:
            if (now := self.progress()) != last:
                yield (last := now)
            if not now["live"] or now["status"] in ENDED:
                return
            time.sleep(every)

    def wait(self, timeout: float | None = None) -> Run:
        """Block until the run has ended or left memory, or `timeout` seconds have passed."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        while self.live and time.monotonic() < deadline:
            time.sleep(0.02)
        return self

    def summary(self) -> dict[str, Any]:
        sql = "SELECT status, agent, campaign, parent, started FROM runs WHERE id = ?"
        status, agent, campaign, parent, started = self._store.query(sql, (self.id,))[0]
        about = {"agent": agent, "campaign": campaign, "parent": parent, "started": timestamp(started)}
        return {
            "run": self.id,
            "status": status,
            **self._counts(),
            **about,
            "live": status not in ENDED and self.live,
        }

    def to_json(self) -> dict[str, Any]:
        state = self._state()
        return {
            "run": self.id,
            "status": state.get("status", "running"),
            "result": plain(unpack(state.get("result"), self._store.blob)),
            "error": self.error,
            "waiting": self.waiting,
            "why": state.get("why", []),
        }

    def __repr__(self) -> str:
        return f"<run {self.id} {self.status}>"
