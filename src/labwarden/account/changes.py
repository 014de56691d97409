"""Arguments that ran with another value than the agent first gave them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Literal, NamedTuple

from labwarden.account.wording import glance
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.lab import PinRecord
from labwarden.ledger.kinds.parts import Mixed
from labwarden.ledger.kinds.run import ChangedNote
from labwarden.runtime.replay.ancestry import lineage
from labwarden.values.canonical import Json, Row


class Change(NamedTuple):
    #: None if that is not on record.
    was: Json
    now: Json
    by: Literal["person", "preference", "planner", "fork"]
    unit: str | None

    def to_json(self) -> Row:
        return self._asdict()

    def __str__(self) -> str:
        now = " ".join(filter(None, [glance(self.now), self.unit]))
        return now if self.was is None else f"{glance(self.was)} → {now}"


def as_it_ran(label: str, changes: Mapping[str, Change]) -> str:
    """An agent names its work before anybody edits it, so "Ni 500 K" may stand for a call that ran at 450 K."""
    unsure = []
    for name, change in changes.items():
        if type(change.was) not in (int, float, str):
            continue
        old = re.escape(change.was) if isinstance(change.was, str) else rf"{re.escape(f'{change.was:.12g}')}(?:\.0+)?"
        with_unit = re.compile(rf"(?<![\d.]){old}(?= ?{re.escape(change.unit or '')}(?!\w))")
        if change.unit and len(with_unit.findall(label)) == 1 and type(change.now) in (int, float):
            label = with_unit.sub(f"{change.now:.12g}", label)
        elif re.search(rf"(?<![^\W_]|\.){old}(?!\.?\d)" + r"(?![^\W_])" * isinstance(change.was, str), label):
            unsure.append(f"{name}={glance(change.now, 30)}")
    return f"{', '.join(unsure)} (asked as {label})" if unsure else label


class Changes:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._runs = {run.run: run for run in lineage(journal)}

    def of(self, entry: Mixed) -> dict[str, Change]:
        if entry["type"] != "tool" or not ("asked" in entry or "edit" in entry or entry["path"] in self._noted):
            return {}
        run, args = self._runs[entry["chain"]], self._args(entry)
        found: dict[str, tuple[Json, Json]] = {}
        if note := self._noted.get(entry["path"]):
            found |= {name: (was, note["by"]) for name, was in run.plain(note["was"]).items()}
        if "asked" in entry:
            own = self._as_asked(entry)
            for name in (dotted.partition(".")[0] for dotted in run.start.get("set", {}).get(entry["name"], ())):
                found[name] = (found.get(name, (own.get(name),))[0], "fork")
        for name in entry["edit"]["changes"] if "edit" in entry else ():
            found[name] = (found.get(name, (self._as_shown(run, entry).get(name),))[0], "person")
        units = self._units.get(entry["name"], {})
        return {
            name: Change(was, args.get(name), by, units.get(name))
            for name, (was, by) in found.items()
            if was != args.get(name)
        }

    def _args(self, record: Mixed) -> Row:
        args: Row = self._journal.plain(record["args"])
        return args

    def _as_asked(self, entry: Mixed) -> Row:
        """A fork's `set` records only their digest, but an ancestor may have run the same call unchanged."""
        for run in self._runs.values():
            if (earlier := run.recorded(entry["path"])) and earlier["inputs_hash"] == entry["asked"]:
                return self._args(earlier)
            if earlier and earlier.get("asked") == entry["asked"] and "edit" in earlier:
                return self._as_shown(self._runs[earlier["chain"]], earlier)
        return {}

    def _as_shown(self, run: Journal, entry: Mixed) -> Row:
        """In the call's first request that showed this tool's arguments."""
        for request in (run.requests[one] for one in entry.get("requests", ())):
            offer = run.unpack(request["options"])[entry["pick"] - 1] if request.get("options") else request
            if offer.get("tool") == entry["name"]:
                return self._args(offer)
        return {}

    @cached_property
    def _noted(self) -> dict[str, ChangedNote]:
        """By a call's path, its `changed` note: each note is about its agent's first call that fits it."""
        journal, noted = self._journal, dict[str, ChangedNote]()
        notes: dict[tuple[str, str], list[ChangedNote]] = {}
        for note in journal.notes_of(ChangedNote):
            notes.setdefault((note["path"].rpartition("/")[0], note["tool"]), []).append(note)
        calls = journal.calls() if notes else []
        for call in calls:
            for note in (left := notes.get((call["path"].rpartition("/")[0], call["name"]), [])):
                args = self._as_shown(self._runs[call["chain"]], call) or self._args(call)
                if all(args.get(name) == now for name, now in journal.plain(note["now"]).items()):
                    noted[call["path"]] = left.pop(left.index(note))
                    break
        return noted

    @cached_property
    def _units(self) -> dict[str, dict[str, str | None]]:
        """By tool and argument."""
        schemas = {pin["tool"]: pin["shape"]["arguments"] for pin in self._journal.store.vouched(PinRecord)}
        return {
            tool: {name: shape.get("unit") for name, shape in schema.get("properties", {}).items() if shape is not True}
            for tool, schema in schemas.items()
        }
