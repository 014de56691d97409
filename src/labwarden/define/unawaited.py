"""A coroutine is true, so `if lw.ask("Is the lid closed?"):` with no `await` would be a yes. Ours raise instead."""

from __future__ import annotations

from collections.abc import Coroutine, Generator
from typing import Any, NoReturn, TypeVar

from labwarden.errors import NotInAgent

R = TypeVar("R")


class Unawaited(Coroutine[object, None, R]):
    __slots__ = ("_coroutine",)

    def __init__(self, coroutine: Any, name: str) -> None:
        coroutine.__qualname__ = name  # for Python's own warning, if it is dropped
        self._coroutine = coroutine

    def __await__(self) -> Generator[object, None, R]:
        awaiting: Generator[object, None, R] = self._coroutine.__await__()
        return awaiting

    def send(self, value: None) -> object:
        return self._coroutine.send(value)

    def throw(self, *error: Any) -> object:
        return self._coroutine.throw(*error)

    def close(self) -> None:
        self._coroutine.close()

    def __getattr__(self, name: str) -> object:
        return getattr(self._coroutine, name)  # anyio and debuggers look at its state

    def _used_too_soon(self, *_: object) -> NoReturn:
        self.close()
        raise NotInAgent(f"{self._coroutine.__qualname__} has not been done, since it was not awaited. Add `await`.")

    __bool__ = __getitem__ = __iter__ = __float__ = __contains__ = _used_too_soon
    __lt__ = __le__ = __gt__ = __ge__ = _used_too_soon
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = _used_too_soon
