"""A script with no `if __name__ == "__main__":` must not start, resume or approve anything when it is loaded."""

from __future__ import annotations

from contextvars import ContextVar

being_loaded: ContextVar[bool] = ContextVar("being_loaded", default=False)


class LoadedEnough(BaseException):
    """Ends the loading of a script where it would first act. Its agents are defined by then."""


def stop_if_being_loaded() -> None:
    if being_loaded.get():
        raise LoadedEnough
