"""Makes the forks with which `locate` tests its suspects."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from labwarden.debug.confirm.bench import Bench
from labwarden.debug.confirm.search import confirm
from labwarden.debug.confirm.trial_fork import trial_session
from labwarden.debug.fork_options import Edits
from labwarden.errors import BadInput, Refused, suggest
from labwarden.ledger.accounts import units_spent
from labwarden.ledger.journal import Journal
from labwarden.locate import Localization
from labwarden.runs.access import Access
from labwarden.runs.forks import draft_fork, record_fork
from labwarden.runs.sync import block_on
from labwarden.runtime.session import Session, Setup
from labwarden.traces.ledger import LedgerReader
from labwarden.trust.contract_file import read_narrowing
from labwarden.values.canonical import Row


@dataclass
class Trials:
    access: Access
    #: A corpus has its own of these two, which inject faults and hide them.
    make: Callable[[Setup], Session] = trial_session
    reader: type[LedgerReader] = LedgerReader

    def confirm(
        self, found: Localization, fail_when: str | None, trials: int, budget: Mapping[str, float] | None
    ) -> None:
        if type(trials) is not int or trials < 1:
            raise BadInput(f"The number of failures to try (--trials) is a whole number from 1, not {trials!r}.")
        limits = read_narrowing({"budget": dict(budget or {})}).budget
        own = [run.trace for run in found.runs if run.trace.id and run.trace.source == self.access.store.location]
        if not own:
            raise BadInput(
                "Confirming (--confirm) runs a lab's own runs again, and these are traces. Name a run or a campaign."
            )
        self.access.person("run")
        self._refuse_if_stopped("No suspect was tested")
        spent = units_spent(self.access.store)
        for unit in limits.keys() - spent:
            raise BadInput(
                f"Nothing here has cost any {unit!r}, so that budget would limit nothing. {suggest(unit, spent)}"
            )
        bench = Bench(self.reader(self.access.store), self._fork, limits, fail_when)
        block_on(confirm(found, [case for case in own if case.outcome == "fail"], bench, trials))

    def _refuse_if_stopped(self, outcome: str) -> None:
        """A trial ends where a run would wait, so each would be one more cancelled fork."""
        if stop := self.access.chain().stop:
            reason = f" ({stop['reason']})" if stop.get("reason") else ""
            raise Refused("stopped", f"{outcome}: {stop['by']} stopped the lab{reason}. Lift the stop, then try again.")

    async def _fork(self, run: str, edits: Edits, confirms: Row, budget: Mapping[str, float]) -> Journal:
        person, draft = self.access.person("run"), draft_fork(self.access, run, edits)
        draft.more["confirms"] = confirms
        if budget:
            narrow: Row = draft.more.get("narrow", {})
            earlier = narrow.get("budget", {})
            limits = {unit: min(amount, earlier.get(unit, amount)) for unit, amount in budget.items()}
            draft.more["narrow"] = narrow | {"budget": earlier | limits}
        launch = record_fork(self.access, draft, person)
        await launch.drive(make=self.make)
        self._refuse_if_stopped("The test was cut short")
        return launch.setup.journal
