"""Named secrets: kept beside the ledger, never in it, and struck from whatever is recorded."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import quote, quote_plus

from labwarden.errors import BadInput
from labwarden.ledger.keys import write_durably
from labwarden.values.canonical import TAG, Json

_SHORTEST = 6  # anything shorter would be struck from ordinary text too


def _file(folder: Path, name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise BadInput(f"{name!r} is not a name for a secret. Use letters, digits and _ . -")
    return folder / "secrets" / name


def set_secret(folder: Path, name: str, value: str) -> None:
    if len(value) < _SHORTEST:
        raise BadInput(f"A secret needs at least {_SHORTEST} characters, so that it can be redacted.")
    write_durably(_file(folder, name), value.encode())


def find_secret(folder: Path, name: str) -> str | None:
    path = _file(folder, name)
    return os.environ.get(f"LABWARDEN_SECRET_{name}") or (path.read_text() if path.exists() else None)


def secret_names(folder: Path) -> list[str]:
    stored = [path.name for path in folder.glob("secrets/[!.]*")]
    given = [name.removeprefix("LABWARDEN_SECRET_") for name in os.environ if name.startswith("LABWARDEN_SECRET_")]
    return sorted({*stored, *given})


class Redactor:
    def __init__(self, folder: Path) -> None:
        self._names: dict[str, str] = {}
        self._pattern: re.Pattern[str] | None = None
        self.learn((name, value) for name in secret_names(folder) if (value := find_secret(folder, name)))

    def learn(self, secrets: Iterable[tuple[str, str]]) -> None:
        for name, value in secrets:
            coded = base64.b64encode(value.encode()).decode().rstrip("=")
            for form in (value, repr(value)[1:-1], quote(value, safe=""), quote_plus(value), coded):
                self._names[form] = f"[secret {name}]"
        if self._names:
            self._pattern = re.compile("|".join(map(re.escape, sorted(self._names, key=len, reverse=True))))

    def __call__(self, encoded: Json) -> Json:
        return encoded if self._pattern is None else self._strike(encoded)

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
