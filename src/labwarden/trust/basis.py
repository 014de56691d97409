"""What an approval rests on beside the call's arguments: the tool's version, and the files that the arguments name."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator

from labwarden.errors import BadInput
from labwarden.ledger.kinds.parts import Basis, BoundFields, Files, Mixed
from labwarden.trust.actions import Schema, field_schemas, field_values
from labwarden.values.canonical import Json, tagged
from labwarden.values.decoding import plain
from labwarden.values.files import File


def content_of(path: str, or_folder: bool = False) -> str | None:
    """A device or a pipe is never read. Nor is a folder, which calls write to, unless it is an `lw.File`."""
    if not (os.path.isfile(path) or (or_folder and os.path.isdir(path))):
        return None
    try:
        return File(path).digest
    except BadInput:
        return "unreadable"


def _paths_in(args: Json, schema: Schema, ruled: Iterable[str]) -> Iterator[object]:
    yield from (path["v"] for path in tagged(args, "path"))
    # An edit, and a call of a tool that only has a schema, give a path as plain text.
    shapes = {name: field_schemas(schema, name) or () for name in schema.get("properties", ())}
    typed = [name for name in shapes if any(str(one.get("format")).endswith("path") for one in shapes[name])]
    if fields := [*typed, *ruled]:
        values = plain(args)
        yield from (value for field in fields for value in field_values(values, field.split(".")))


def files_named(args: Json, schema: Schema, bounds: Iterable[BoundFields], folder: str) -> Files:
    """As they are now: each `Path`, each `lw.File`, and each argument that has a `paths:` rule."""
    ruled = [bound["field"] for bound in bounds if bound["kind"] == "paths"]
    written = {path for path in _paths_in(args, schema, ruled) if isinstance(path, str) and "\0" not in path}
    paths = {os.path.join(folder, os.path.expanduser(path)) for path in written}
    files: Files = {os.path.normpath(path): content_of(path) for path in sorted(paths)}
    return files | {os.path.normpath(file["path"]): content_of(file["path"], True) for file in tagged(args, "file")}


def basis_of(request: Mixed, pick: int | None = None) -> Basis:
    """`request` has plain values. One from before `basis` was recorded has its call's version, and no `folder`."""
    offer = request["options"][pick - 1] if pick else request
    if "basis" in offer:
        recorded: Basis = offer["basis"]
        return recorded.copy()
    is_own = not pick or offer["tool"] == request["options"][0]["tool"]
    return {"version": request.get("version") if is_own else None, "files": {}}


def changed_version(before: Basis, now: Basis) -> bool:
    return None not in (before["version"], now["version"]) and before["version"] != now["version"]


def changed_files(before: Basis, now: Basis) -> list[str]:
    """Of the files that both name."""
    return [path for path, content in now["files"].items() if before["files"].get(path, content) != content]
