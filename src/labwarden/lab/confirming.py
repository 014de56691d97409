"""Makes the forks with which `locate` tests its suspects."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from labwarden.errors import BadInput, Refused, suggest
from labwarden.lab.forks import Forking
from labwarden.ledger.accounts import units_spent
from labwarden.ledger.records import Fields

if TYPE_CHECKING:
    from labwarden.ledger.journal import Journal
    from labwarden.locate import Localization
    from labwarden.runtime.session import Session, Setup
    from labwarden.traces.ledger import LedgerReader


class Confirming(Forking):
    def _confirm(
        self, found: Localization, fail_when: str | None, trials: int, budget: Mapping[str, float] | None
    ) -> None:
        from labwarden.debug.confirm.bench import Bench
        from labwarden.debug.confirm.search import confirm
        from labwarden.runs.sync import block_on
        from labwarden.trust.contract_file import read_narrowing

        if type(trials) is not int or trials < 1:
            raise BadInput(f"The number of failures to try (--trials) is a whole number from 1, not {trials!r}.")
        limits = read_narrowing({"budget": dict(budget or {})}).budget
        own = [run.trace for run in found.runs if run.trace.id and run.trace.source == self._store.location]
        if not own:
            raise BadInput(
                "Confirming (--confirm) runs a lab's own runs again, and these are traces. Name a run or a campaign."
            )
        self._person("run")
        self._refuse_if_stopped("No suspect was tested")
        spent = units_spent(self._store)
        for unit in limits.keys() - spent:
            raise BadInput(
                f"Nothing here has cost any {unit!r}, so that budget would limit nothing. {suggest(unit, spent)}"
            )
        bench = Bench(self._reader(), self._trial_fork, limits, fail_when)
        block_on(confirm(found, [case for case in own if case.outcome == "fail"], bench, trials))

    def _refuse_if_stopped(self, outcome: str) -> None:
        """A trial ends where a run would wait, so each would be one more cancelled fork."""
        if stop := self._chain().stop:
            reason = f" ({stop['reason']})" if stop.get("reason") else ""
            raise Refused("stopped", f"{outcome}: {stop['by']} stopped the lab{reason}. Lift the stop, then try again.")

    async def _trial_fork(self, run: str, edits: Any, confirms: Fields, budget: Mapping[str, float]) -> Journal:
        from labwarden.runs.launch import Launch

        person, draft = self._person("run"), self._draft_fork(run, edits)
        assert draft.parent is not None
        if draft.contract is not None and draft.contract.origin.path != draft.parent.contract.get("file"):
            person.require("admin")
        draft.more["confirms"] = confirms
        if budget:
            narrow = draft.more.get("narrow", {})
            earlier = narrow.get("budget", {})
            limits = {unit: min(amount, earlier.get(unit, amount)) for unit, amount in budget.items()}
            draft.more["narrow"] = narrow | {"budget": earlier | limits}
        launch = Launch.create(self._chain(), draft, person.signature())
        await launch.drive(make=self._trial_session)
        self._refuse_if_stopped("The test was cut short")
        return launch.setup.journal

    def _reader(self) -> LedgerReader:
        from labwarden.traces.ledger import LedgerReader

        return LedgerReader(self._store)

    def _trial_session(self, setup: Setup) -> Session:
        from labwarden.debug.confirm.session import TrialSession

        return TrialSession(setup)
