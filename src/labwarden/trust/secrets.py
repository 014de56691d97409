"""Named secrets: kept beside the ledger, never in it, and struck from whatever is recorded."""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, quote_plus

from labwarden.errors import BadInput
from labwarden.ledger.keys import write_durably
from labwarden.values.canonical import TAG, Json

_SHORTEST = 6  # anything shorter would be struck from ordinary text too
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


def _file(folder: Path, name: str) -> Path:
    if not _NAME.fullmatch(name):
        raise BadInput(f"{name!r} is not a name for a secret. Use letters, digits and _ . -")
    return folder / "secrets" / name


def set_secret(folder: Path, name: str, value: str) -> None:
    if len(value) < _SHORTEST:
        raise BadInput(f"A secret needs at least {_SHORTEST} characters, so that it can be redacted.")
    write_durably(_file(folder, name), value.encode())


def find_secret(folder: Path, name: str) -> str | None:
    """One that is too short to be redacted counts as not set."""
    value = os.environ.get(f"LABWARDEN_SECRET_{name}")
    if not value and _NAME.fullmatch(name) and (path := _file(folder, name)).is_file():
        value = path.read_bytes().decode(errors="replace")
    return value if value and len(value) >= _SHORTEST else None


def secret_names(folder: Path) -> list[str]:
    stored = [path.name for path in folder.glob("secrets/[!.]*")]
    given = [name.removeprefix("LABWARDEN_SECRET_") for name in os.environ if name.startswith("LABWARDEN_SECRET_")]
    return sorted({*stored, *given})


def _in_base64(raw: bytes) -> list[str]:
    """Alone, and at each offset within longer text, as in the `user:password` of an Authorization header."""
    forms = [base64.b64encode(raw).decode().rstrip("=")]
    for offset, shared in ((0, 0), (1, 2), (2, 3)):  # `shared` characters also hold bits of what came before
        forms.append(base64.b64encode(bytes(offset) + raw).decode()[shared : (offset + len(raw)) * 4 // 3])
    return forms


class Redactor:
    def __init__(self, folder: Path) -> None:
        self._names: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None
        self.learn((name, value) for name in secret_names(folder) if (value := find_secret(folder, name)))
        if len(token := os.environ.get("LABWARDEN_TOKEN", "").strip()) >= _SHORTEST:
            self.learn([("LABWARDEN_TOKEN", token)])

    def learn(self, secrets: Iterable[tuple[str, str]]) -> None:
        for name, value in secrets:
            raw = value.encode(errors="surrogateescape")
            quoted = (repr(value)[1:-1], json.dumps(value)[1:-1], quote(raw), quote(raw, safe=""), quote_plus(raw))
            for form in (value, *quoted, *_in_base64(raw)):
                self._names[form] = f"[secret {name}]"
        if self._names:
            self._pattern = re.compile("|".join(map(re.escape, sorted(self._names, key=len, reverse=True))))

    def __call__(self, encoded: Json) -> Json:
        return encoded if self._pattern is None else self._strike(encoded)

    def found_in(self, text: str) -> str | None:
        """A secret that the text holds, as `[secret NAME]`."""
        match = self._pattern and self._pattern.search(text)
        return self._names[match.group()] if match else None

    def found_in_file(self, path: Path) -> str | None:
        if self._pattern is None:
            return None
        overlap, tail = max(map(len, self._names)), ""
        with path.open(encoding="utf-8", errors="surrogateescape", newline="") as stream:
            while piece := stream.read(1 << 20):
                if found := self.found_in(tail + piece):
                    return found
                tail = piece[-overlap:]
        return None

    def _strike(self, value: Json) -> Json:
        assert self._pattern is not None
        if isinstance(value, str):
            return self._pattern.sub(lambda match: self._names[match.group()], value)
        if isinstance(value, list):
            return [self._strike(item) for item in value]
        if type(value) is not dict or value.get(TAG) in ("ndarray", "scalar"):
            return value
        if value.get(TAG) == "bytes":
            text = self._strike(base64.b64decode(value["v"]).decode(errors="surrogateescape"))
            return {**value, "v": base64.b64encode(text.encode(errors="surrogateescape")).decode()}
        return {self._strike(key): self._strike(item) for key, item in value.items()}
