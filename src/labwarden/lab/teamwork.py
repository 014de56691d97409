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

        studies = notes_of(self._journal(run), "study")
        return Vocabulary(**studies[-1]) if studies else None

    def nudges(self, run: str | Run) -> Row:
        """The nudges `sent` to a run, their JSON `schema`, and its `vocabulary`: None if the run takes none."""
        from labwarden.ledger.records import timestamp
        from labwarden.team.nudges import Nudge

        records = [record.data for record in self._chain().about(self._run_id(run)) if record.kind == "nudge"]
        sent = [{"by": data["by"], "timestamp": timestamp(data["at"]), "nudge": data["nudge"]} for data in records]
        vocabulary = self._vocabulary(run)
        return {"sent": sent, "schema": Nudge.model_json_schema(), "vocabulary": vocabulary and dict(vocabulary)}

    def nudge(self, run: str | Run, nudge: Mapping[str, Any] | str) -> Row:
        """Steer a study with a `team.Nudge`'s fields, or in words if it has a model. Gives it `restated`."""
        from labwarden.team.nudges import Nudge
        from labwarden.team.validation import read

        found, person = Run(self._store, self._run_id(run)), self._person("steer")
        typed = None if isinstance(nudge, str) else read(Nudge, nudge, "The nudge")
        if found.status in ENDED:
            raise BadInput(f"Run {found.id} has {found.status}, so it cannot be steered.")
        if (vocabulary := self._vocabulary(found)) is None:
            raise BadInput(f"Run {found.id} has begun no `Study.search`, so nothing in it would hear a nudge.")
        restated = typed._restated() if typed else str(nudge).strip().splitlines()
        if not restated:
            raise BadInput(f"The nudge says nothing. Give any of: {', '.join(Nudge.model_fields)}.")
        if typed:
            vocabulary.check(typed)
        elif not vocabulary.takes_words:
            raise BadInput(f"This study has no model to read words. Give any of: {', '.join(Nudge.model_fields)}.")
        body = typed.model_dump(exclude_none=True) if typed else nudge
        self._store.tell("nudge", {"run": found.id, "nudge": body, **person.signature()})
        return {"run": found.id, "restated": restated}

    def recall(self, question: str, *, limit: int = 10) -> list[Row]:
        """What happened, when and why: the recorded calls and corrections that best match, across runs."""
        from labwarden.team.roles.archivist import search_record

        return [fact.model_dump() for fact in search_record(self._chain(), question, limit)] if self._exists else []
