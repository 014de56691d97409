"""Very large values, kept by digest in a folder or at an fsspec URL."""

from __future__ import annotations

import re
import secrets
from pathlib import Path
from typing import Any

from labwarden.errors import BadInput, StoreError
from labwarden.ledger.keys import write_durably
from labwarden.ledger.location import without_password


class Artifacts:
    def __init__(self, place: str) -> None:
        self.place = place.rstrip("/")

    def _remote(self) -> tuple[Any, str]:
        try:
            import fsspec
        except ImportError:
            raise BadInput(f"Artifacts at {self.place} need fsspec. Install labwarden's `artifacts` extra.") from None
        try:
            return fsspec.url_to_fs(self.place)  # type: ignore[no-any-return]
        except (ImportError, ValueError) as error:
            raise BadInput(f"Cannot use {self.place} for artifacts: {error}. Check the URL and its package.") from None

    def put(self, digest: str, text: str) -> None:
        name = digest.removeprefix("sha256:")
        try:
            if "://" not in self.place:
                return write_durably(Path(self.place, name), text.encode(), 0o640)
            files, root = self._remote()
            files.makedirs(root, exist_ok=True)
            # Another run may be reading the same value, so it is never rewritten in place.
            part = f"{root}/.part-{secrets.token_hex(8)}"
            files.pipe_file(part, text.encode())
            files.mv(part, f"{root}/{name}")
        except BadInput:
            raise
        except Exception as error:  # each back end has errors of its own
            raise StoreError(
                f"Cannot write to {self.place}: {getattr(error, 'strerror', None) or error}. "
                "Check its space and permissions, then resume the run."
            ) from None

    def get(self, digest: str) -> str | None:
        """None if it is gone. A place that cannot be reached is an error, since the value may be intact."""
        if not re.fullmatch(r"[0-9a-f]{64}", name := digest.removeprefix("sha256:")):
            return None
        try:
            if "://" not in self.place:
                return Path(self.place, name).read_text(errors="surrogateescape")
            files, root = self._remote()
            return str(files.cat_file(f"{root}/{name}").decode(errors="surrogateescape"))
        except (FileNotFoundError, NotADirectoryError):
            return None
        except BadInput:
            raise
        except Exception as error:
            raise StoreError(f"Cannot read from {self.place}: {error}. Check that it can be reached.") from None


def read_place(given: str) -> str:
    """A place as the lab chain records it, for every host to use."""
    if without_password(given) != given or ("://" in given and "?" in given):
        raise BadInput(
            "The place for artifacts goes on record, so it cannot hold a password or a query. "
            "Give credentials as its back end expects, such as in environment variables."
        )
    if not given.strip():
        raise BadInput("Give a folder, or a URL such as s3://bucket/lab.")
    return given if "://" in given else str(Path(given).expanduser().absolute())
