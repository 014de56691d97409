"""Keeps the last few costly readings, such as a run's outline, until what they were read from changes."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
_KEPT = 24


class Recent:
    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, tuple[Hashable, Any]] = OrderedDict()
        self._turn = threading.Lock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._kept

    def get(self, key: Hashable, version: Hashable, read: Callable[[], T]) -> T:
        kept = self._kept.get(key)
        value: T = kept[1] if kept and kept[0] == version else read()
        with self._turn:
            self._kept[key] = (version, value)
            self._kept.move_to_end(key)
            while len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
        return value
