"""Very large values, kept by digest in a folder or at an fsspec URL."""

from __future__ import annotations

import re
import secrets
from pathlib import Path
from typing import Any

from labwarden.errors import BadInput, StoreError, needs_extra
from labwarden.ledger.keys import write_durably
from labwarden.ledger.location import without_password

# These have no folders, and show an object whole or not at all. Asked for a folder, they would make its bucket.
_OBJECT_STORES = ("s3://", "s3a://", "gs://", "gcs://", "az://", "abfs://", "abfss://")


def _said(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).rstrip(".")


class Artifacts:
    def __init__(self, place: str) -> None:
        self.place = place.rstrip("/")

    def _remote(self) -> tuple[Any, str]:
        try:
            import fsspec
        except ImportError:
            raise needs_extra(f"Keeping artifacts at {self.place}", "fsspec", "artifacts") from None
        try:
            filesystem, root = fsspec.url_to_fs(self.place)
            return filesystem, root
        except (ImportError, ValueError) as error:
            raise BadInput(f"Cannot use {self.place} for artifacts: {error}. Check the URL and its package.") from None

    def put(self, digest: str, text: str) -> None:
        name = digest.removeprefix("sha256:")
        try:
            if "://" not in self.place:
                return write_durably(Path(self.place, name), text.encode(), 0o640)
            files, root = self._remote()
            if self.place.lower().startswith(_OBJECT_STORES):
                files.pipe_file(f"{root}/{name}", text.encode())
                return None
            files.makedirs(root, exist_ok=True)
            # Another run may be reading the same value, so it is never rewritten in place.
            part = f"{root}/.part-{secrets.token_hex(8)}"
            files.pipe_file(part, text.encode())
            files.mv(part, f"{root}/{name}")
        except BadInput:
            raise
        except Exception as error:  # each back end has errors of its own
            raise StoreError(
                f"Cannot write to {self.place}: {_said(error)}. "
                "Check that it exists, its space and this host's credentials. A run that needed it can then resume."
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
            raise StoreError(
                f"Cannot read from {self.place}: {_said(error)}. Check this host's credentials and its network."
            ) from None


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
