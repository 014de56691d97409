"""A run, as its store has it now."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from labwarden.account.forks import lines_of_work, serves_another_run, with_outdated
from labwarden.account.state import RunState, state_of
from labwarden.errors import StoreError, needs_extra
from labwarden.ledger.index import ENDED
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.run import StartRecord, StatusRecord
from labwarden.ledger.outcomes import error_text
from labwarden.ledger.reading import listed_runs, start_of
from labwarden.ledger.records import timestamp
from labwarden.ledger.runs import RunRow, run_row
from labwarden.ledger.store import Store
from labwarden.trust.requests import Request, list_requests
from labwarden.values.canonical import Row
from labwarden.values.decoding import decode, plain
from labwarden.values.packing import unpack

if TYPE_CHECKING:
    import pandas

    from labwarden.account.calls import Calls
    from labwarden.account.outline import Outline


class Run:
    """Each attribute reads the store, so it follows a run that another process is driving."""

    id: str

    def __init__(self, store: Store, run_id: str, loaded: Journal | None = None) -> None:
        self.id = run_id
        self._store = store
        self._loaded = loaded

    @property
    def _row(self) -> RunRow:
        return run_row(self._store, self.id)

    def _status(self) -> StatusRecord | StartRecord:
        """Its latest status record, or its start if it has none yet."""
        record = self._store.record(self.id, self._row.status_seq)
        if record is None or not (record.data["kind"] == "status" or record.data["kind"] == "start"):
            raise StoreError(f"The last records of run {self.id} are missing. Run `labwarden verify`.")
        return record.data

    def _state(self) -> StatusRecord:
        status = self._status()
        return status if status["kind"] == "status" else {"kind": "status"}

    @property
    def _journal(self) -> Journal:
        self._loaded = self._loaded.refresh() if self._loaded else Journal.load(self._store, self.id)
        return self._loaded

    @property
    def _calls(self) -> Calls:
        from labwarden.account.calls import Calls

        live = self.live  # first, so that a call that ends meanwhile is not taken for cut off
        return Calls(self._journal, live)

    def _outline(self) -> Outline:
        from labwarden.account.outline import Outline

        return Outline(self._calls, self.state)

    def _situation(self) -> RunState:
        waiting, last = len(list_requests(self._store, self.id)), None
        while (status := self._status()) != last:  # it may have left memory while we looked
            situation, last = state_of(self._store, start_of(self._store, self.id), status, waiting), status
        return situation

    @property
    def state(self) -> str:
        """Where it really stands. Unlike `status`, this knows of a crash, a new decision or a denial."""
        return self._situation().state

    @property
    def status(self) -> str:
        """running, waiting, paused, diverged, completed, failed or cancelled."""
        return self._row.status

    @property
    def campaign(self) -> str:
        return self._row.campaign

    @property
    def live(self) -> bool:
        """Whether a process has the run in memory. A `running` run that is not live was cut off."""
        return self._store.is_locked(self.id)

    @property
    def _outside(self) -> str | None:
        """What the run takes its calls from, such as an MCP client, if it has no agent of its own to resume."""
        return start_of(self._store, self.id).get("outside")

    def _family(self) -> list[str]:
        """The first run and its forks, oldest first. The forks that test a suspect are left out."""
        roots: dict[str, str] = {}
        for one in listed_runs(self._store):
            roots[one.id] = roots.get(one.parent or "", one.id)
        kin = (one for one, root in roots.items() if root == roots[self.id])
        return [one for one in kin if one == self.id or not serves_another_run(start_of(self._store, one))]

    def _latest(self) -> Run:
        """The newest fork that has taken over from it, or else the run itself."""
        lines = lines_of_work(start_of(self._store, one) for one in self._family())
        runs = [Run(self._store, one) for line in lines if self.id in line for one in line]
        return next((one for one in reversed(runs) if one.status != "cancelled"), self)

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
        return with_outdated(self._store, list_requests(self._store, self.id))

    @property
    def waiting(self) -> list[str]:
        return [request.id for request in list_requests(self._store, self.id)]

    def calls(self, *, failed: bool = False, effects: bool = False) -> list[Row]:
        """One row a tool call, as plain JSON. `effects` adds model calls, questions, plans, messages and knobs."""
        from labwarden.account.calls import EFFECTS

        return self._calls.rows(EFFECTS if effects else ("tool",), failed)

    def to_dataframe(self) -> pandas.DataFrame:
        """One row a tool call, with columns such as `args.temperature` and `cost.gpu_hours`."""
        try:
            import pandas
        except ImportError:
            raise needs_extra("A DataFrame", "pandas", "pandas") from None
        return pandas.json_normalize(self.calls())

    def _counts(self) -> Row:
        """Of tool calls. A run that has left memory with none unfinished has them in its status record."""
        state = self._state()
        is_whole = "outcomes" in state and sum(state["outcomes"].values()) == state["calls"]
        outcomes = state["outcomes"] if is_whole else dict(self._calls.outcomes())
        return {"calls": sum(outcomes.values()), "failed_calls": outcomes.get("failed", 0), "outcomes": outcomes}

    def progress(self) -> Row:
        """What the run is doing, and what it waits for."""
        live = self.live  # first, so that of a run which is not live the rest is its last word
        return {**self.to_json(), "live": live, **self._counts(), **self._calls.progress()}

    def watch(self, every: float = 0.5) -> Iterator[Row]:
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

    def summary(self) -> Row:
        row = self._row
        about = {"agent": row.agent, "campaign": row.campaign, "parent": row.parent, "started": timestamp(row.started)}
        about["undo_of"] = start_of(self._store, self.id).get("undo_of")
        return {
            "run": self.id,
            "status": row.status,
            **self._situation()._asdict(),
            **self._counts(),
            **about,
            "live": row.status not in ENDED and self.live,
        }

    def to_json(self) -> Row:
        state = self._state()
        return {
            "run": self.id,
            "status": state.get("status", "running"),
            **self._situation()._asdict(),
            "result": plain(unpack(state.get("result"), self._store.blob)),
            "error": self.error,
            "waiting": self.waiting,
            "why": state.get("why", []),
        }

    def __repr__(self) -> str:
        return f"<run {self.id} {self.status}>"
