"""`lab.preferences`: what the team learns from people's corrections."""

from __future__ import annotations

from collections.abc import Mapping

from labwarden.errors import BadInput
from labwarden.lab.base import Group
from labwarden.ledger.kinds.lab import PreferenceRecord
from labwarden.values.canonical import Row


class Preferences(Group):
    def _teach(self, state: str, tool: str, when: Row, changes: Row, reason: str | None) -> Row:
        from labwarden.team.preferences import find, preference_id
        from labwarden.values.encoding import encode

        entry: PreferenceRecord = {"kind": "preference", "state": state, "tool": tool, "when": encode(when)}
        by = self._access.person("approve").signature()
        self._access.store.tell({**entry, "set": encode(changes), "reason": reason, **by})
        return find(self._access.chain(), preference_id(tool, when, list(changes)))

    def correct(
        self,
        tool: str,
        set: Mapping[str, object],
        *,
        when: Mapping[str, object] | None = None,
        reason: str | None = None,
    ) -> Row:
        """From now on, plans give `tool` these arguments wherever it has the arguments `when`."""
        from labwarden.team.preferences import read_correction

        changes, like = read_correction(self._access.chain(), tool, set, when or {})
        return self._teach("accepted", tool, like, changes, reason)

    def accept(self, preference: str, *, version: int | None = None) -> Row:
        """Let later runs use it. Give the `version` that you saw, to be refused if it has changed."""
        entry = self._as_seen(preference, version)
        return self._teach("accepted", entry["tool"], entry["when"], entry["set"], None)

    def _as_seen(self, preference: str, version: int | None) -> Row:
        from labwarden.team.preferences import find

        entry = find(self._access.chain(), preference)
        if version not in (None, entry["version"]):
            raise BadInput(f"It is now version {entry['version']}, {entry['state']} ({entry['text']}). Look again.")
        return entry

    def remove(self, preference: str, *, reason: str | None = None, version: int | None = None) -> Row:
        """One version goes: the proposal, or else the one in force, or else the one that frozen campaigns keep."""
        entry = self._as_seen(preference, version)
        state, changes = "declined" if entry["state"] == "proposed" else "withdrawn", entry["set"]
        if entry["state"] == "removed":
            changes = next(iter(entry["frozen"].values()), changes)
        return self._teach(state, entry["tool"], entry["when"], changes, reason)

    def freeze(self, campaign: str, *, lift: bool = False) -> Row:
        """A frozen campaign keeps the corrections and preferences that it has now, and its edits teach nothing."""
        if not campaign.strip():
            raise BadInput("Name the campaign.")
        person = self._access.person("approve", create=True)
        self._access.store.tell({"kind": "freeze", "campaign": campaign, "frozen": not lift, **person.signature()})
        return {"campaign": campaign, "frozen": not lift}

    def frozen(self) -> list[str]:
        from labwarden.team.preferences import frozen_campaigns

        return frozen_campaigns(self._access.chain()) if self._access.exists else []

    def list(self, *, everything: bool = False) -> list[Row]:
        """Corrections and preferences, proposed and accepted. With `everything`, also removed ones.

        `in_force` is what later runs use, and `frozen` what each frozen campaign keeps in its place.
        """
        from labwarden.team.preferences import described

        listed = described(self._access.chain()) if self._access.exists else []
        return [entry for entry in listed if everything or entry["state"] != "removed" or entry["frozen"]]
