"""`Lab` methods for working with the science team: nudges, and the Archivist's memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from labwarden.errors import BadInput
from labwarden.lab.base import LabBase, Row
from labwarden.lab.run import Run
from labwarden.ledger.index import ENDED

if TYPE_CHECKING:
    from labwarden.team.nudges import Vocabulary


class Teamwork(LabBase):
    """A bad nudge raises `BadInput`, whose `fields` has a message for each field."""

    def _vocabulary(self, run: str | Run) -> Vocabulary | None:
        from labwarden.team.nudges import Vocabulary
        from labwarden.team.plans import notes_of

        journal = self._journal(run)
        studies = notes_of(journal, "study")
        return Vocabulary(**studies[-1]) if len(studies) > len(notes_of(journal, "searched")) else None

    def nudges(self, run: str | Run) -> Row:
        """The nudges `sent` to a run, their JSON `schema`, and the rules `in_force` by its last approved schedule.

        Its `vocabulary` is None unless a search is there to hear one.
        """
        from labwarden.ledger.records import timestamp
        from labwarden.team.nudges import Nudge, form_schema
        from labwarden.team.steering import rules_in_force

        records = [record.data for record in self._chain().about(self._run_id(run)) if record.kind == "nudge"]
        sent = [{"by": data["by"], "timestamp": timestamp(data["at"]), "nudge": data["nudge"]} for data in records]
        for one in sent:
            one["restated"] = [one["nudge"]] if isinstance(one["nudge"], str) else Nudge(**one["nudge"])._restated()
        vocabulary = self._vocabulary(run)
        in_force = rules_in_force(self._journal(run)) if vocabulary else []
        return {
            "sent": sent,
            "schema": form_schema(),
            "vocabulary": vocabulary and dict(vocabulary),
            "in_force": in_force,
        }

    def nudge(self, run: str | Run, nudge: Mapping[str, Any] | str) -> Row:
        """Steer a study with a `team.Nudge`'s fields, or in words if it has a model. Gives it `restated`."""
        from labwarden.team.nudges import Nudge
        from labwarden.team.validation import read

        found, person = Run(self._store, self._run_id(run)), self._person("steer")
        typed = None if isinstance(nudge, str) else read(Nudge, nudge, "The nudge")
        if found.status in ENDED:
            raise BadInput(f"Run {found.id} has {found.status}, so it cannot be steered.")
        if (vocabulary := self._vocabulary(found)) is None:
            raise BadInput(f"Run {found.id} has no `Study.search` under way, so nothing in it would hear a nudge.")
        restated = typed._restated() if typed else str(nudge).strip().splitlines()
        if not restated:
            raise BadInput(f"The nudge says nothing. Give any of: {', '.join(Nudge.model_fields)}.")
        if typed:
            vocabulary.check(typed)
        elif not vocabulary.takes_words:
            raise BadInput(f"This study has no model to read words. Give any of: {', '.join(Nudge.model_fields)}.")
        body = typed.model_dump(exclude_none=True, warnings=False) if typed else nudge
        self._store.tell({"kind": "nudge", "run": found.id, "nudge": body, **person.signature()})
        return {"run": found.id, "restated": restated}

    def recall(self, question: str, *, limit: int = 10) -> list[Row]:
        """What happened, when and why: the recorded calls and corrections that best match, across runs."""
        from labwarden.team.roles.archivist import search_record

        return [fact.model_dump() for fact in search_record(self._chain(), question, limit)] if self._exists else []
