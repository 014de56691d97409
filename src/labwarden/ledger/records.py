"""One record of a hash chain. docs/ledger-format.md is the specification."""

from __future__ import annotations

import datetime
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from labwarden.ledger.kinds.parts import Header
from labwarden.values.canonical import Json, parse_stored, stored_text, text_digest

if TYPE_CHECKING:
    from labwarden.ledger.keys import Signer

FORMAT = 1
LAB = "lab"  # the chain that holds what people and other processes say

Kind = TypeVar("Kind", bound=Header)
_Read = TypeVar("_Read", bound=Header, covariant=True)


class Record(Generic[_Read]):
    """`body` is the stored text, which is what is signed and hashed."""

    __slots__ = ("_data", "body", "chain", "hash", "kind", "seq", "signature")

    def __init__(self, chain: str, seq: int, kind: str, body: str, signature: str, data: _Read | None = None) -> None:
        self.chain = chain
        self.seq = seq
        self.kind = kind
        self.body = body
        self.signature = signature
        self.hash = text_digest(body)
        self._data = data

    @property
    def data(self) -> _Read:
        if self._data is None:
            self._data = parse_stored(self.body)
        return self._data

    @property
    def name(self) -> str:
        return f"{self.chain}:{self.seq}"


#: A record of which nothing yet says that it has the fields of its kind.
Unchecked = Record[Any]


def next_record(
    chain: str, previous: Record[Header] | None, kind: str, fields: Mapping[str, object], signer: Signer
) -> Unchecked:
    seq = previous.seq + 1 if previous else 0
    header = {
        "format": FORMAT,
        "chain": chain,
        "seq": seq,
        "prev": previous.hash if previous else None,
        "key": signer.key_id,
        "at": round(time.time(), 6),
        "kind": kind,
    }
    data: Json = {**header, **fields, **header}  # the header comes first, and no field can replace it
    body = stored_text(data)
    return Record(chain, seq, kind, body, signer.sign(body), data)


def timestamp(at: float) -> str:
    moment = datetime.datetime.fromtimestamp(at, datetime.UTC)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")
