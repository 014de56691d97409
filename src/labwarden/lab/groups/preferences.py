"""`lab.preferences`: what the team learns from people's corrections."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from labwarden.errors import BadInput
from labwarden.lab.base import Group, Row


class Preferences(Group):
    def _teach(self, state: str, tool: str, when: Row, changes: Row, reason: str | None) -> Row:
        from labwarden.team.lessons import find, lesson_id
        from labwarden.values.encoding import encode

        lesson = {"state": state, "tool": tool, "when": encode(when), "set": encode(changes), "reason": reason}
        self._store.tell("lesson", {**lesson, **self._person("approve").signature()})
        return find(self._chain(), lesson_id(tool, when, list(changes))).to_json()

    def correct(
        self, tool: str, set: Mapping[str, Any], when: Mapping[str, Any] | None = None, reason: str | None = None
    ) -> Row:
        """From now on, plans give `tool` these arguments wherever it has the arguments `when`."""
        from labwarden.team.lessons import check_fits

        check_fits(self._chain(), tool, set, when or {})
        return self._teach("accepted", tool, dict(when or {}), dict(set), reason)

    def accept(self, preference: str, version: int | None = None) -> Row:
        """Let later runs use it. Give the `version` that you saw, to be refused if it has changed."""
        from labwarden.team.lessons import find

        lesson = find(self._chain(), preference)
        if version not in (None, lesson.version):
            raise BadInput(f"It is now version {lesson.version} ({lesson.text}). Look again before you accept it.")
        return self._teach("accepted", lesson.tool, lesson.when, lesson.set, None)

    def remove(self, preference: str, reason: str | None = None) -> Row:
        from labwarden.team.lessons import find

        lesson = find(self._chain(), preference)
        return self._teach("removed", lesson.tool, lesson.when, lesson.set, reason)

    def freeze(self, campaign: str, frozen: bool = True) -> None:
        """A frozen campaign keeps the corrections and preferences that it has now, and its edits teach nothing."""
        if not campaign.strip():
            raise BadInput("Name the campaign.")
        person = self._person("approve", create=True)
        self._store.tell("learning", {"campaign": campaign, "frozen": frozen, **person.signature()})

    def frozen(self) -> list[str]:
        from labwarden.team.lessons import frozen_campaigns

        return frozen_campaigns(self._chain()) if self._exists else []

    def list(self, *, everything: bool = False) -> list[Row]:
        """Corrections and preferences, proposed and accepted. With `everything`, also removed ones."""
        from labwarden.team.lessons import lessons

        listed = lessons(self._chain()) if self._exists else []
        return [lesson.to_json() for lesson in listed if everything or lesson.state != "removed"]
