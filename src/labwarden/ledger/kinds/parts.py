"""Fields that several kinds of record share."""

from collections.abc import Iterable, Mapping
from typing import Required, TypedDict, TypeGuard, TypeVar

from labwarden.values.canonical import Json

_Kind = TypeVar("_Kind")
Cost = dict[str, float]
#: By absolute path, the digest of a file's content, or None if there is no file.
Files = dict[str, str | None]
#: For a reader of several kinds at once, whose fields differ.
Mixed = Mapping[str, Json]


class Cites(TypedDict, total=False):
    #: The seq and hash of each lab record that the run acted on.
    consumed: list[tuple[int, str]]


class Header(Cites, total=False):
    format: int
    chain: str
    seq: int
    prev: str | None
    key: str
    at: float


class Author(TypedDict, total=False):
    by: str
    via: str
    #: `RUN/PATH` of the call, if an agent wrote it.
    call: str


class ErrorFields(TypedDict, total=False):
    kind: Required[str]
    message: Required[str]
    code: str
    cause: str
    where: str
    traceback: list[str]
    #: Of a divergence: where it is, what the record has there, and what the code does.
    path: str
    recorded: str
    now: str


class AgentSource(TypedDict, total=False):
    """Where an agent's code is found again."""

    name: str
    module: str
    file: str | None


class Basis(TypedDict, total=False):
    """What an approval rests on, beside the call's arguments."""

    version: Required[str | None]
    files: Required[Files]
    folder: str


class BoundFields(TypedDict):
    kind: str
    field: str
    allowed: list[Json]
    unit: str | None
    where: str


class ContractFields(TypedDict, total=False):
    file: str | None
    text: Json


def tags_of(kind: type, field: str = "kind") -> tuple[str, ...]:
    """The values that a kind's `Required[Literal[...]]` allows."""
    tags: tuple[str, ...] = kind.__annotations__[field].__args__[0].__args__
    return tags


def is_of(record: Mapping[str, object], kind: type[_Kind], field: str = "kind") -> TypeGuard[_Kind]:
    return record[field] in tags_of(kind, field)


def only(record: Mapping[str, object], names: Iterable[str]) -> Json:
    """Those of the named fields that the record has, in that order."""
    return {name: record[name] for name in names if name in record}


def error_of(record: Mixed) -> Mapping[str, str]:
    """Its error's `kind`, `message` and any `code`, or nothing."""
    return record.get("error") or {}
