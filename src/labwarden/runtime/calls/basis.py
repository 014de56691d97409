"""Finds what has changed under an approval, and words it for the person who is asked again."""

from __future__ import annotations

import contextlib
import difflib
import hashlib
import inspect
import os
from dataclasses import asdict
from pathlib import Path

from labwarden.define.definitions import source_version
from labwarden.define.tools import Tool
from labwarden.ledger.keys import write_durably
from labwarden.ledger.kinds.parts import Basis, BoundFields
from labwarden.ledger.kinds.run import ChangeFields
from labwarden.trust.basis import changed_files, changed_version, files_named
from labwarden.trust.gate import Policy
from labwarden.values.canonical import Json

# These change with labwarden itself, and an upgrade must not void what people approved.
_OUR_OWN = ("labwarden.team.", "labwarden.campaigns.")
_LARGEST_COPY = 64_000  # bytes
_MOST_LINES = 60


def bounds_in(policy: Policy) -> list[BoundFields]:
    bounds: list[Json] = [asdict(bound) for bound in policy.bounds]
    return bounds


def basis_now(tool: Tool[object], policy: Policy, args: Json) -> Basis:
    files = files_named(args, tool.schema, bounds_in(policy), folder := os.getcwd())
    return {"version": None if tool.module.startswith(_OUR_OWN) else tool.version, "files": files, "folder": folder}


class Copies:
    """Small texts as they were when a person was asked. They stay out of the ledger, and so out of exports."""

    def __init__(self, store_folder: Path) -> None:
        self._folder = store_folder / "asked"

    def _place(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode(errors="replace")).hexdigest()

    def keep(self, tool: Tool[object], basis: Basis) -> None:
        """Without a copy the person is still asked again, so a failure here costs only the lines that differ."""
        with contextlib.suppress(OSError, TypeError):
            place = self._place(f"{tool.name}/{tool.version}")
            if not place.exists() and tool.version == source_version(tool.function):
                write_durably(place, inspect.getsource(tool.function).encode(errors="replace"))
        for path, content in basis["files"].items():
            with contextlib.suppress(OSError):
                if content and not self._place(content).exists() and os.path.getsize(path) <= _LARGEST_COPY:
                    write_durably(self._place(content), Path(path).read_bytes())

    def _diff(self, before: str, now: str) -> str | None:
        try:
            old, new = (self._place(key).read_text("utf-8").splitlines() for key in (before, now))
        except (OSError, ValueError):
            return None
        lines = [line[:300] for line in difflib.unified_diff(old, new, n=2, lineterm="")][2:]
        more = [f"… and {len(lines) - _MOST_LINES} more lines"] if lines[_MOST_LINES:] else []
        return "\n".join(lines[:_MOST_LINES] + more) or None

    def describe(self, tool: Tool[object], before: Basis, now: Basis, since: str) -> list[ChangeFields]:
        """Each change, as `what` in words and a `diff` where both sides are kept."""
        found: list[ChangeFields] = []
        if changed_version(before, now):
            what = f"{tool.name} has changed since {since}, from version {before['version']} to {now['version']}"
            found.append({"what": what, "diff": self._diff(*(f"{tool.name}/{b['version']}" for b in (before, now)))})
        for path in changed_files(before, now):
            old, new = before["files"][path], now["files"][path]
            became = "has changed" if old and new else "has appeared" if new else "has gone"
            found.append(
                {"what": f"the file {path} {became} since {since}", "diff": old and new and self._diff(old, new)}
            )
        return found
