"""Notices of what has changed in a lab, and the schemas that its tools are pinned to."""

from __future__ import annotations

from labwarden.ledger.kinds.lab import PinRecord, PinShape
from labwarden.trust.actions import Schema
from labwarden.trust.lab_chain import LabChain
from labwarden.values.canonical import Json, digest

_PROSE = ("title", "description", "default", "examples")


def note_version(chain: LabChain, what: str, name: str, version: str) -> None:
    """Leave a notice if this tool, agent, model, prompt or contract is not what it was when last used."""
    if chain.versions.get((what, name)) == version:
        return
    with chain.store.transaction():
        before = chain.refresh().versions.get((what, name))
        if before != version:
            chain.tell({"kind": "version", "what": what, "name": name, "version": version})
        if before not in (None, version):
            text = f"The {what} {name} changed from {_short(before)} to {_short(version)}."
            chain.tell({"kind": "notice", "topic": "change", "what": what, "name": name, "text": text})
    chain.refresh()


def _short(version: str | None) -> str:
    return version[7:19] if version and version.startswith("sha256:") else str(version)


def _shape(schema: Json, is_names: bool = False) -> Json:
    if isinstance(schema, list):
        return [_shape(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    return {
        key: _shape(value, not is_names and key in ("properties", "$defs"))
        for key, value in schema.items()
        if is_names or key not in _PROSE
    }


def make_pin(tool: str, version: str, arguments: Schema, result: Schema) -> PinRecord:
    shape: PinShape = {"arguments": _shape(arguments), "result": _shape(result)}
    return {"kind": "pin", "tool": tool, "version": version, "digest": digest(shape), "shape": shape}


def pins_of(chain: LabChain, tool: str) -> list[PinRecord]:
    """Oldest first."""
    return [record for record in chain.of_kind(PinRecord) if record["tool"] == tool]


def describe_drift(before: PinRecord, after: PinRecord) -> str:
    old, new = (pin["shape"]["arguments"].get("properties", {}) for pin in (before, after))
    parts = [f"{name} is gone" for name in old if name not in new]
    parts += [f"{name} is new" for name in new if name not in old]
    parts += [f"{name} was {old[name]} and is {new[name]}" for name in new if old.get(name, new[name]) != new[name]]
    if before["shape"]["result"] != after["shape"]["result"]:
        parts.append("its result has another shape")
    changed = "; ".join(parts) or "a nested or required field differs"
    return f"the schema of {after['tool']} changed since version {_short(before['version'])}: {changed}"
