"""What a fork changes in the arguments of its calls: `--set`, `--model`, `--prompt`, and a trial's repairs."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from labwarden.errors import suggest
from labwarden.runtime.replay.call import Call, ToolCall, unfit
from labwarden.values.canonical import Json
from labwarden.values.decoding import decode


def model_names(call: Call) -> tuple[str, ...]:
    """The names under which a fork can change a model call, the most general first."""
    return "*", call.name, call.actor.name


def with_changes(values: Mapping[str, object], changes: Mapping[str, object]) -> dict[str, object]:
    """A dotted name, such as `settings.cutoff`, changes one field of an argument."""
    changed = dict(values)
    for dotted, value in changes.items():
        name, _, rest = dotted.partition(".")
        if rest:
            inner: Any = changed.get(name)
            fields = vars(inner) if dataclasses.is_dataclass(inner) or hasattr(inner, "model_fields_set") else inner
            if not isinstance(fields, Mapping):
                raise ValueError(f"{name} has no fields")
            if fields is not inner and (field := rest.partition(".")[0]) not in fields:
                raise ValueError(f"{name} has no field {field!r}. {suggest(field, fields)}")
            value = with_changes(fields, {rest: value})
        changed[name] = value
    return changed


def apply_changes(call: ToolCall) -> None:
    """Once, to a call that is about to meet the gate."""
    journal = call.session.journal
    if journal.parent is None or call.overridden or call.name == "choose":
        return
    call.overridden, start = True, journal.start
    if call.kind == "model":
        for who in model_names(call):
            if changes := start.get("models", {}).get(who):
                call.change(decode(changes))
    elif changes := start.get("set", {}).get(call.name):
        _set(call, changes)
    if "confirms" in start and (changes := start["confirms"]["arguments"].get(call.path)):
        _set(call, changes)


def _set(call: ToolCall, changes: Json) -> None:
    try:
        changed = with_changes(call.values(), decode(changes, may_import=True))
    except ValueError as error:
        raise unfit(call.name, error) from None
    call.change({name: changed[name] for name in (dotted.partition(".")[0] for dotted in changes)})
