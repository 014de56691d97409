"""Blast radius: the numbers, values, paths and URIs that a tool's arguments may have."""

from __future__ import annotations

import math
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from labwarden.errors import Refused, suggest
from labwarden.trust.actions import Schema, field_schemas, field_values, unit_of
from labwarden.values import units
from labwarden.values.canonical import Json

KINDS = ("limits", "values", "paths", "uris")
_CODES = {"limits": "limit", "values": "value", "paths": "path", "uris": "uri"}
_PORTS = {"http": 80, "https": 443}


def _locate(uri: str) -> tuple[tuple[str, str, int | None], list[list[str]]]:
    """The server, and each reading of the path: a web server resolves `..`, and an object store does not."""
    if re.search(r"[\x00-\x20\x7f\\]", uri):  # clients disagree on where these end the host
        raise ValueError
    parts = urlsplit(uri)
    path = unquote(parts.path)
    if parts.username is not None or re.search(r"\\|%[0-9a-fA-F]{2}|\.\.;", path):
        raise ValueError
    readings = [posixpath.normpath("/" + path), parts.path]
    if parts.scheme == "file":
        readings = [os.path.realpath(path)]
    server = (parts.scheme.lower(), parts.hostname or "", parts.port or _PORTS.get(parts.scheme.lower()))
    return server, [[unquote(segment) for segment in reading.split("/") if segment] for reading in readings]


def uri_is_under(uri: object, prefixes: Iterable[str]) -> bool:
    """By whole host and whole path segments, so `lab.org.evil.com` and `/data2` are no match."""
    try:
        server, readings = _locate(str(uri))
        return any(
            server == at and all(segments[: len(under)] == under for segments in readings)
            for at, (under, *_) in map(_locate, prefixes)
        )
    except ValueError:
        return False


def source_problem(rules: Any, sources: Sequence[tuple[str, str]], has_content: bool) -> str | None:
    """What a tool's rules have against what it retrieved, each source given as its URI and digest."""
    if has_content and not sources and (rules.sources is not None or rules.pins):
        return "the contract checks this tool's sources, so it must return what it retrieved as lw.Source"
    for uri, digest in sources:
        if rules.sources is not None and not uri_is_under(uri, rules.sources):
            return f"{uri} is not under the allowed sources, {', '.join(rules.sources)}"
        for pinned, wanted in rules.pins.items():
            # Another spelling of the same place, or a fragment of it, does not escape the pin.
            if digest != wanted and (uri == pinned or _is_same_place(uri, pinned)):
                return f"{uri} has changed: it is pinned to {wanted} and is {digest}"
    return None


def _is_same_place(uri: str, other: str) -> bool:
    try:
        (server, (path, *_)), (other_server, (other_path, *_)) = _locate(uri), _locate(other)
    except ValueError:
        return False
    return (server, path, urlsplit(uri).query) == (other_server, other_path, urlsplit(other).query)


def _path_is_inside(path: object, folders: Iterable[str]) -> bool:
    if not isinstance(path, str | os.PathLike) or "\0" in str(path):
        return False
    # The tool may or may not expand `~`, so both readings must be inside.
    readings = {Path(os.path.realpath(reading)) for reading in (path, os.path.expanduser(path))}
    return all(any(real.is_relative_to(os.path.realpath(folder)) for folder in folders) for real in readings)


@dataclass(frozen=True)
class Bound:
    """One rule on one argument, as plain data, so that a request can carry it."""

    kind: str
    field: str
    allowed: list[Json]
    unit: str | None
    where: str

    def check(self, tool: str, args: Mapping[str, object], typed: Mapping[str, object] | None = None) -> None:
        """`typed` holds the arguments as they were written, before their units were converted."""
        simple = args.get(self.field)
        is_simple = type(simple) in (int, float, str) and "." not in self.field
        for value in (simple,) if is_simple else field_values(args, self.field.split(".")):
            if problem := self._problem(value, (typed or {}).get(self.field)):
                raise Refused(
                    _CODES[self.kind],
                    f"{tool} refused: {self.field} {problem[0]} ({self.where}). "
                    f"{problem[1]}, or ask the lab's owner to change the rule.",
                )

    def _problem(self, value: object, typed: object) -> tuple[str, str] | None:
        if self.kind == "limits":
            return self._out_of_range(value, typed)
        if self.kind == "values":
            value = getattr(value, "value", value)
            fits = any(value == one and isinstance(value, bool) == isinstance(one, bool) for one in self.allowed)
        else:
            fits = (_path_is_inside if self.kind == "paths" else uri_is_under)(value, self.allowed)
        relation = {"values": "one of", "paths": "inside", "uris": "under"}[self.kind]
        listed = ", ".join(map(str, self.allowed)) or "anything allowed"
        return None if fits else (f"{value!r:.200} is not {relation} {listed}", "Choose another")

    def _out_of_range(self, value: Any, typed: Any) -> tuple[str, str] | None:
        low, high = self.allowed
        try:
            number = value if type(value) in (float, int) else units.magnitude(value, self.unit)
        except (ValueError, TypeError, OverflowError):
            number = math.nan
        if number != number:
            return f"is {value!r:.60}, not a number within its limits", "Give a number"
        if (low is None or number >= low) and (high is None or number <= high):
            return None
        shown = units.show(number, self.unit) if abs(number) < 1e300 else "this large"
        if isinstance(typed, str) and typed.replace(" ", "") != shown.replace(" ", ""):
            shown = f"{typed} ({shown})"
        if high is not None and number > high:
            return f"{shown} is above the limit of {units.show(high, self.unit)}", "Lower it"
        return f"{shown} is below the limit of {units.show(low, self.unit)}", "Raise it"


class Misfit(ValueError):
    """A rule cannot apply to its tool. `location` is the rule's place within the tool's section."""

    def __init__(self, location: tuple[str, str], message: str) -> None:
        super().__init__(message)
        self.location = location


def fit_limits(ends: Any, unit: str | None) -> list[Any]:
    if unit is None and any(isinstance(end, str) and units.split_quantity(end)[1] for end in ends):
        raise ValueError("the limit has a unit but the argument has none; annotate it with lw.Unit")
    return units.read_range(ends, unit)


def fit_bounds(
    rules: object, schema: Schema, where: Callable[[str, str], str], folder: str, lenient: bool = False
) -> list[Bound]:
    """A section's rules in the tool's own units. `lenient` skips arguments that the tool does not have."""
    bounds = []
    for kind in KINDS:
        for field, allowed in getattr(rules, kind).items():
            if field_schemas(schema, field) is None:
                if lenient:
                    continue
                known = schema.get("properties", ())
                raise Misfit((kind, field), f"the tool has no such argument. {suggest(field, known)}")
            unit = unit_of(schema, field)
            try:
                if kind == "limits":
                    allowed = fit_limits(allowed, unit)
                elif kind == "values" and unit:
                    allowed = [units.magnitude(value, unit) for value in allowed]
                elif kind == "paths":
                    allowed = [os.path.join(folder, os.path.expanduser(path)) for path in allowed]
                elif kind == "uris" and (bad := [uri for uri in allowed if not is_uri(uri)]):
                    raise ValueError(f"{bad[0]!r} is not a URI with no query, such as https://data.example/runs")
            except ValueError as error:
                raise Misfit((kind, field), f"{error}.") from None
            bounds.append(Bound(kind, field, list(allowed), unit, where(kind, field)))
    return bounds


def is_uri(text: str) -> bool:
    """Whether it can be a prefix. One with a query would seem to allow less than it does."""
    return ":" in text and not re.search("[?#]", text) and uri_is_under(text, [text])
