"""Files and retrieved sources, which are known by their content."""

from __future__ import annotations

import functools
import hashlib
import os
import time
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from labwarden.errors import BadInput
from labwarden.values.canonical import Row

if TYPE_CHECKING:
    from pydantic import GetCoreSchemaHandler, GetJsonSchemaHandler
    from pydantic_core import CoreSchema

# Outputs run to gigabytes, so a digest is remembered, but only once coarse timestamps can show a later write.
_SETTLED = 3  # seconds


#: By path, files to take as they were recorded, while a finished call is compared with its record.
on_record: ContextVar[Mapping[Path, File] | None] = ContextVar("on_record", default=None)


def _fingerprint(path: Path) -> tuple[str, int]:
    if path.is_dir():
        listing, size = hashlib.sha256(), 0
        for member in sorted(member for member in path.rglob("*") if member.is_file()):
            digest, member_size = _fingerprint(member)
            listing.update(os.fsencode(f"{member.relative_to(path).as_posix()}\0{digest}\n"))
            size += member_size
        return f"sha256:{listing.hexdigest()}", size
    stat = path.stat()
    if time.time() - stat.st_ctime < _SETTLED:
        return _read_through.__wrapped__(path)
    return _read_through(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


@functools.lru_cache(maxsize=4096)
def _read_through(path: Path, *unchanged_since: int) -> tuple[str, int]:
    with path.open("rb") as stream:
        return f"sha256:{hashlib.file_digest(stream, 'sha256').hexdigest()}", stream.tell()


class File:
    """A file or folder that stays where it is. The ledger holds its path, size and digest.

    Make it once the content is complete: the digest is taken then.
    """

    __slots__ = ("digest", "path", "size")

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().absolute()
        try:
            self.digest, self.size = _fingerprint(self.path)
        except OSError as error:
            raise BadInput(f"Cannot read the file {path}: {error.strerror}. Check the path.") from None

    @classmethod
    def recorded(cls, path: str, digest: str, size: int) -> File:
        """The file as it once was, with no look at the disk."""
        file = object.__new__(cls)
        file.path, file.digest, file.size = Path(path), digest, size
        return file

    def state(self) -> Literal["intact", "missing", "changed"]:
        try:
            return "intact" if _fingerprint(self.path)[0] == self.digest else "changed"
        except OSError:
            return "missing"

    def read_bytes(self) -> bytes:
        return self.path.read_bytes()

    def read_text(self, encoding: str = "utf-8") -> str:
        return self.path.read_text(encoding)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"File({str(self.path)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, File) and other.digest == self.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    @classmethod
    def __get_pydantic_core_schema__(cls, source: object, handler: GetCoreSchemaHandler) -> CoreSchema:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(cls._read)

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler) -> Row:
        return {"type": "string", "format": "path"}

    @classmethod
    def _read(cls, value: object) -> File:
        if isinstance(value, File):
            return value
        if not isinstance(value, str | os.PathLike):
            raise ValueError("give the path of a file")
        try:
            return (on_record.get() or {}).get(Path(value).expanduser().absolute()) or cls(value)
        except BadInput as error:
            raise ValueError(str(error)) from None


@dataclass(frozen=True)
class Source:
    """Text that a tool retrieved. Return these, and the contract can check where they came from."""

    uri: str
    text: str
    title: str = ""

    @property
    def digest(self) -> str:
        return "sha256:" + hashlib.sha256(self.text.encode(errors="surrogatepass")).hexdigest()
