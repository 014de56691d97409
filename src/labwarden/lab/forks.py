"""`Lab` methods that go back: to fork, replay or compare runs, or to ask what would have happened."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from labwarden.debug.fork_options import Edits
from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.runs.options import Suppositions
from labwarden.values.canonical import Row

if TYPE_CHECKING:
    from labwarden.debug.diff import Diff
    from labwarden.debug.preview import Preview
    from labwarden.debug.repeat import Repeats
    from labwarden.debug.replay import Replay
    from labwarden.debug.what_if_report import Sweep, WhatIf
    from labwarden.ledger.recorder import Observer


_COUNTS = ("reused", "edited", "rehearsed", "executed")  # a call counts as the first that it is


class ForkedRun(Run):
    """Its counts are of tool calls, and each call is in one of them at most."""

    def _count(self, how: str, kind: str = "tool") -> int:
        calls = (entry for entry in self._journal.results.values() if entry["type"] == kind)
        return sum(next(filter(entry.get, _COUNTS), None) == how for entry in calls)

    @property
    def executed(self) -> int:
        return self._count("executed")

    @property
    def reused(self) -> int:
        return self._count("reused")

    @property
    def rehearsed(self) -> int:
        return self._count("rehearsed")

    @property
    def edited(self) -> int:
        return self._count("edited")

    @property
    def unreached(self) -> list[str]:
        """The paths of edits that the fork has not come to."""
        journal = self._journal
        edited = [path for path in journal.start.get("results", ()) if path not in journal.start.get("kept", ())]
        return [path for path in edited if path not in journal.results and (path, "return") not in journal.notes]

    def to_json(self) -> Row:
        parent, counts = self._journal.start["parent"]["run"], {how: self._count(how) for how in _COUNTS}
        counts |= {f"{how}_model_calls": self._count(how, "model") for how in ("executed", "reused")}
        return {**super().to_json(), **counts, "parent": parent, "unreached": self.unreached}


class Forks(LabBase):
    async def afork(
        self,
        run: str | Run,
        *,
        detach: bool = False,
        wait: bool = False,
        observer: Observer | None = None,
        **edits: Unpack[Edits],
    ) -> ForkedRun:
        """As `fork`, for async code."""
        from labwarden.runs.forks import fork

        journal = await fork(self._access, run, edits, {"detach": detach, "wait": wait, "observer": observer})
        return ForkedRun(self._store, journal.run, journal)

    def fork(
        self,
        run: str | Run,
        *,
        detach: bool = False,
        wait: bool = False,
        observer: Observer | None = None,
        **edits: Unpack[Edits],
    ) -> ForkedRun:
        """Run again with edits, reusing every result that they leave valid. The parent never changes.

        With `detach`, the fork is only checked and recorded, for `resume` or a worker.
        """
        from labwarden.runs.sync import block_on

        return block_on(self.afork(run, detach=detach, wait=wait, observer=observer, **edits))

    def preview(self, run: str | Run, **edits: Unpack[Edits]) -> Preview:
        """What a fork with these edits would run, and its cost. It executes and stores nothing."""
        from labwarden.runs.forks import preview

        return preview(self._access, run, edits)

    def repeat(self, run: str | Run, times: int, **edits: Unpack[Edits]) -> Repeats:
        """Fork `times` times with fresh model replies, and count how often each plan comes out."""
        from labwarden.runs.forks import repeat

        return repeat(self._access.journal(run), times, edits, lambda given: self.fork(run, **given)._journal)

    def replay(self, run: str | Run, *, execute: bool = False) -> Replay:
        """Run the agent on its record, with no live call, and check that it ends the same way.

        With `execute`, the sandboxed calls are then executed again, on the campaign's budget, and compared.
        """
        from labwarden.runs.experiments.replay import replay

        return replay(self._access, run, execute)

    def diff(self, a: str | Run, b: str | Run) -> Diff:
        from labwarden.debug.diff import compare

        return compare(self._access.journal(a), self._access.journal(b))

    def what_if(self, run: str | Run, *, ask: object = None, **given: Unpack[Suppositions]) -> WhatIf:
        """Run the agent on its record under a supposition. No tool is executed, and nothing is stored.

        `ask` is a model, or True for the workflow's own. It is given the recorded reasons, in a run of its own.
        """
        from labwarden.runs.experiments.what_if import suppose

        return suppose(self._access, run, ask, given)

    def sweep(self, run: str | Run, name: str, values: Sequence[object], **given: Unpack[Suppositions]) -> Sweep:
        """`what_if` for each value of `budget`, `budget.UNIT`, `input.ARGUMENT` or a knob, and where it flips."""
        from labwarden.runs.experiments.what_if import sweep

        return sweep(self._access, run, name, values, given)
