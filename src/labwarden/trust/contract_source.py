"""A contract as people name it. The parser is heavy, so it loads only when there is one to read."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from labwarden.trust.contract import Contract

#: A file, or what such a file would hold.
ContractSource = str | os.PathLike[str] | Mapping[str, object]


def read_contract(source: ContractSource | None) -> Contract | None:
    if source is None:
        return None
    from labwarden.trust.contract_file import load_contract, parse_contract

    if isinstance(source, Mapping):
        return parse_contract(json.dumps(source, indent=1, ensure_ascii=False, default=os.fspath))
    return load_contract(os.fspath(source))
