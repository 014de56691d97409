"""Values for a tool that has no stand-in of its own: samples of its recorded results, or made from its schema."""

from __future__ import annotations

import ast
import contextlib
import functools
import inspect
import math
import random
from collections.abc import Iterable, Mapping
from typing import TypedDict

from labwarden.define.tools import Tool
from labwarden.ledger.journal import Journal
from labwarden.ledger.kinds.parts import Cost, ErrorFields, only
from labwarden.ledger.reading import listed_runs
from labwarden.ledger.store import Store
from labwarden.trust.actions import Schema
from labwarden.values.canonical import TAG, Json, stored_text
from labwarden.values.imports import imported
from labwarden.values.typed import referred


class Past(TypedDict, total=False):
    """A call that a run really made, with its values unpacked."""

    path: str
    inputs_hash: str
    status: str
    error: ErrorFields | None
    cost: Cost
    walltime_s: float
    args: Json
    result: Json


History = dict[str, list[Past]]

_RUNS_READ = 20
_CALLS_KEPT = 1000
_LARGEST_SAMPLE = 100_000  # characters of JSON
_TRIES = 60
_SCALES = (1, 1, 1, 0.01, 100, -1)
_KEPT = ("path", "inputs_hash", "status", "error", "cost", "walltime_s")
_FORMATS = {
    "date-time": "2000-01-01T00:00:00Z",
    "date": "2000-01-01",
    "time": "00:00:00",
    "duration": "PT1S",
    "uuid": "00000000-0000-4000-8000-000000000000",
    "uri": "https://example.org/",
    "path": __file__,
}


def read_history(store: Store) -> History:
    """By name, the calls that the lab's latest runs really made, newest run first."""
    history: History = {}
    for run in reversed(listed_runs(store)[-_RUNS_READ:]):
        journal = Journal.load(store, run.id)
        for entry in journal.results.values():
            is_real = entry.get("executed") and not (entry.get("reused") or entry.get("rehearsed"))
            if is_real and entry["status"] in ("ok", "failed") and len(history.get(entry["name"], ())) < _CALLS_KEPT:
                values = journal.unpack([entry["args"] if entry["type"] == "tool" else {}, entry.get("result")])
                if len(stored_text(values)) <= _LARGEST_SAMPLE:
                    kept: Past = only(entry, _KEPT)
                    history.setdefault(entry["name"], []).append({**kept, "args": values[0], "result": values[1]})
    return history


def sample(recorded: list[Past], inputs_hash: str, args: Json, chance: random.Random) -> Past | None:
    """The call with these very inputs if there is one. Otherwise any that succeeded."""
    if same := next((call for call in recorded if call["inputs_hash"] == inputs_hash), None):
        return same
    if not (succeeded := [call for call in recorded if call["status"] == "ok"]):
        return None
    other = chance.choice(succeeded)
    if not isinstance(result := other["result"], dict) or TAG in result:
        return other
    echoed = {name: args[name] for name in result.keys() & args.keys() if result[name] == other["args"].get(name)}
    return {**other, "result": result | echoed}


@functools.cache
def keys_read_in(module: str) -> tuple[str, ...]:
    """The keys that a module's code looks up by name, as in `result["energy"]`."""
    try:
        tree = ast.parse(inspect.getsource(imported(module)))
    except (OSError, TypeError, SyntaxError):
        return ()
    looked_up = (node.slice for node in ast.walk(tree) if isinstance(node, ast.Subscript))
    return tuple(sorted({k.value for k in looked_up if isinstance(k, ast.Constant) and isinstance(k.value, str)}))


def from_schema(schema: Schema, chance: random.Random, root: Schema | None = None, depth: int = 0) -> Json:
    root = root or schema

    def part(inner: object) -> object:
        return from_schema(inner if isinstance(inner, dict) else {}, chance, root, depth + 1)

    if depth > 12:
        return None
    if "$ref" in schema:
        return part(referred(schema, root))
    if "const" in schema or "enum" in schema:
        return schema["const"] if "const" in schema else chance.choice(schema["enum"])
    if branches := schema.get("anyOf") or schema.get("oneOf"):
        return part(branches[0 if depth < 6 else -1])
    match schema.get("type"):
        case "object":
            return {name: part(inner) for name, inner in schema.get("properties", {}).items()}
        case "array" if "prefixItems" in schema:
            return [part(inner) for inner in schema["prefixItems"]]
        case "array":
            count = min(max(schema.get("minItems", 0), 3 if depth < 6 else 0), schema.get("maxItems", math.inf))
            return [part(schema.get("items")) for _ in range(count)]
        case "string":
            text = "rehearsed".ljust(schema.get("minLength", 0), "x")[: schema.get("maxLength")]
            return _FORMATS.get(schema.get("format", ""), text)
        case "boolean":
            return chance.random() < 0.9  # a flag such as `converged` is usually true
        case "null":
            return None
    return _number(schema, chance)


def _number(schema: Schema, chance: random.Random) -> float:
    step = 1 if schema.get("type") == "integer" else 0
    low = schema["exclusiveMinimum"] + step if "exclusiveMinimum" in schema else schema.get("minimum")
    high = schema["exclusiveMaximum"] - step if "exclusiveMaximum" in schema else schema.get("maximum")
    span = 10 if step else 1
    low = low if low is not None else 0 if high is None or high > 0 else high - span
    high = high if high is not None else low + span
    return chance.randint(math.ceil(low), math.floor(high)) if step else chance.uniform(low, high)


def made_up(
    tool: Tool[object], arguments: Mapping[str, object], readers: Iterable[str], chance: random.Random
) -> object:
    """A value that fits the tool's annotation and, if a few tries find one, passes its check.

    A bare `dict` names no keys, so it gets those that the tool's module and the modules in `readers` look up.
    """
    schema, value = tool.signature.result_schema, None
    is_bare = schema.get("type", "object") == "object" and not schema.keys() & {"properties", "$ref", "anyOf", "enum"}
    keys = dict.fromkeys(key for module in (tool.module, *readers) for key in keys_read_in(module)) if is_bare else {}
    for attempt in range(_TRIES):
        scale = _SCALES[attempt % len(_SCALES)]
        value = (
            {key: arguments.get(key, scale * chance.random()) for key in keys}
            if is_bare
            else from_schema(schema, chance)
        )
        with contextlib.suppress(Exception):
            read = tool.signature.read_result(value)
            if tool.check is None or tool.check(read):
                return read
    return value
