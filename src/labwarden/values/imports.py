"""Looks for a module that the user may have imported, without paying to import it."""

from __future__ import annotations

import sys
from typing import Any


def imported(module: str, name: str = "") -> Any:
    """The module, or what it has under a dotted name. None if nobody has imported it that far.

    A module is in `sys.modules` from the start of its import, so another thread's may be half made. No value can be
    of a class that it has yet to define, and waiting for the import could deadlock, so this never waits.
    """
    found: Any = sys.modules.get(module)
    for part in name.split(".") if name else ():
        found = getattr(found, "__dict__", {}).get(part)  # a module's `__getattr__` may import
    return found


def is_instance(value: object, module: str, name: str) -> bool:
    kind = imported(module, name)
    return isinstance(kind, type) and isinstance(value, kind)
