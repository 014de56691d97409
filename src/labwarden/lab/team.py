"""`Lab` methods for working with the science team: nudges, and the Archivist's memory."""

from __future__ import annotations

from collections.abc import Mapping

from labwarden.lab.base import LabBase
from labwarden.lab.run import Run
from labwarden.values.canonical import Row


class Team(LabBase):
    """A bad nudge raises `BadInput`, whose `fields` has a message for each field."""

    def nudges(self, run: str | Run) -> Row:
        """The nudges `sent` to a run, their JSON `schema`, and the rules `in_force` by its last approved schedule.

        Its `vocabulary` is None unless a search is there to hear one.
        """
        from labwarden.runs.nudges import describe_nudges

        return describe_nudges(self._access, run)

    def nudge(self, run: str | Run, nudge: Mapping[str, object] | str) -> Row:
        """Steer a study with a `team.Nudge`'s fields, or in words if it has a model. Gives it `restated`."""
        from labwarden.runs.nudges import send_nudge

        return send_nudge(self._access, run, nudge)

    def recall(self, question: str, *, limit: int = 10) -> list[Row]:
        """What happened, when and why: the recorded calls and corrections that best match, across runs."""
        from labwarden.team.roles.archivist import search_record

        facts = search_record(self._access.chain(), question, limit) if self._access.exists else []
        return [fact.model_dump() for fact in facts]
