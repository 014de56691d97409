"""The cards that a lab has met, with the key that each is pinned to. They are records of the lab chain."""

from __future__ import annotations

import json
from collections.abc import Iterable

from labwarden.connect.a2a import EXTENSION
from labwarden.ledger.kinds.lab import A2ACardRecord
from labwarden.ledger.kinds.parts import Author
from labwarden.ledger.records import timestamp
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import Row, digest


def extension_of(card: Row) -> Row:
    declared = card.get("capabilities", {}).get("extensions", ())
    return next((one.get("params", {}) for one in declared if one.get("uri") == EXTENSION), {})


def _object(value: object) -> Row:
    return value if isinstance(value, dict) else {}


def skills_of(card: Row) -> dict[str, Row]:
    """Each skill with what our extension adds. A card without it has empty schemas, which anything fits."""
    more, found = _object(extension_of(card).get("skills")), {}
    for skill in card.get("skills", ()):
        added = _object(more.get(skill.get("id")))
        schemas = {name: _object(added.get(name)) for name in ("input_schema", "output_schema")}
        found[skill.get("id", "")] = {"tags": [], "description": "", **added, **skill, **schemas}
    return found


def _outline(card: Row) -> Row:
    """What a change is looked for in. The count of past tasks moves all the time, and is left out."""
    outline = {name: value for name, value in card.items() if name not in ("signatures", "skills", "capabilities")}
    able = card.get("capabilities", {})
    outline["capabilities"] = {**able, "extensions": [one.get("uri") for one in able.get("extensions", ())]}
    outline["limits"] = {name: value for name, value in extension_of(card).items() if name != "skills"}
    for name, skill in skills_of(card).items():
        outline[f"skill {name}"] = {key: value for key, value in skill.items() if key != "record"}
    return outline


def _differences(old: Row, new: Row) -> list[str]:
    found = []
    for name in (name for name in old | new if old.get(name) != new.get(name)):
        if name not in old or name not in new:
            found.append(f"{name} is {'new' if name in new else 'gone'}")
        elif name.startswith("skill "):
            found.append(f"{name} ({', '.join(_differences(old[name], new[name]))})")
        else:
            found.append(name)
    return found


def _names(schema: Row) -> set[str]:
    if "$ref" in schema:
        schema = _object(_object(schema.get("$defs")).get(str(schema["$ref"]).rpartition("/")[2]))
    return set(_object(schema.get("properties")))


class Registry:
    def __init__(self, chain: LabChain) -> None:
        self._chain = chain

    def entries(self) -> dict[str, A2ACardRecord]:
        """By address, in the order that they were first met."""
        latest = {record["url"]: record for record in self._chain.refresh().of_kind(A2ACardRecord)}
        return {url: entry for url, entry in latest.items() if entry["card"] is not None}

    def keep(self, url: str, card: Row, key: Row | None, by: Author, listed: bool = False) -> None:
        """`listed` cards were added by a person, and only those are offered to agents that search by skill."""
        outline = _outline(card)
        with self._chain.store.transaction():
            before = self.entries().get(url)
            entry: A2ACardRecord = {"kind": "a2a-card", "url": url, "digest": digest(outline), "key_pinned": key}
            if before and not listed and (before["digest"], before["key_pinned"]) == (entry["digest"], key):
                return
            listed = listed or bool(before and before["listed"])
            self._chain.tell({**entry, "listed": listed, "card": json.dumps(card), **by})
            if before:
                old = _outline(json.loads(before["card"] or "{}")) | {"signing key": before["key_pinned"]}
                new = outline | {"signing key": key}
                if changed := _differences(old, new):
                    text = f"The card of {url} changed: {', '.join(changed)[:500]}."
                    self._chain.tell({"kind": "notice", "topic": "change", "what": "card", "name": url, "text": text})

    def forget(self, url: str, by: Author) -> None:
        self._chain.tell({"kind": "a2a-card", "url": url, "card": None, **by})

    def find(self, skill: str | None = None, takes: Iterable[str] = (), gives: Iterable[str] = ()) -> list[Row]:
        """One row a skill. `skill` is an id or a tag; `takes` and `gives` name fields of its schemas."""
        rows, inputs, outputs = [], set(takes), set(gives)
        for url, entry in self.entries().items():
            card = json.loads(entry["card"] or "{}")
            for name, found in skills_of(card).items():
                is_named = skill in (None, name, *found["tags"])
                if is_named and inputs <= _names(found["input_schema"]) and outputs <= _names(found["output_schema"]):
                    shown = ("description", "input_schema", "output_schema", "quality", "record", "limits")
                    about = {"url": url, "agent": card.get("name"), "version": card.get("version"), "skill": name}
                    trust = {"signed": entry["key_pinned"] is not None, "listed": entry["listed"]}
                    rows.append(
                        about | {key: found.get(key) for key in shown} | trust | {"seen": timestamp(entry["at"])}
                    )
        return rows
