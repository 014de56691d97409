"""Sends a call to another process or host, and reads its report.

The function travels by value, so the far side never runs the workflow file, which would start the cluster again.
The report comes back as the ledger's own JSON: nothing from a cluster is unpickled here.
"""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import inspect
import io
import json
import os
import pickle
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import labwarden
from labwarden.define.tools import Tool
from labwarden.errors import NotDone, Unencodable
from labwarden.execute.attempt import Attempt
from labwarden.execute.outcome import Outcome, describe_error
from labwarden.values import classes
from labwarden.values.canonical import Row, stored_text
from labwarden.values.decoding import decode
from labwarden.values.encoding import encode

_registering = threading.Lock()


class _FarAttempt(Attempt):
    def __init__(self, run: str, path: str, attempt: int, folder: Path) -> None:
        super().__init__(run, path, attempt)
        self._folder = folder

    @property
    def folder_path(self) -> Path:
        return self._folder


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        """A job may stay queued while labwarden is upgraded, and a public name such as `call` moves to another file."""
        is_public = module.startswith("labwarden.") and name in dir(labwarden)
        return getattr(labwarden, name) if is_public else super().find_class(module, name)


def claim(marker: Path, by: str) -> bool:
    """Exactly one claim on a marker succeeds, on NFS and Lustre too. `marker.readlink()` says whose."""
    try:
        marker.symlink_to(by)
    except FileExistsError:
        return False
    return True


@contextlib.contextmanager
def _by_value(function: Callable[..., object]) -> Iterator[None]:
    import cloudpickle

    module = inspect.getmodule(function)
    # An installed module can be imported over there. A file that `labwarden run` loaded has no spec.
    with _registering:
        if module is None or module.__spec__ is not None or module.__name__ == "__main__":
            yield
            return
        cloudpickle.register_pickle_by_value(module)
        try:
            yield
        finally:
            cloudpickle.unregister_pickle_by_value(module)


def pack_call(context: Attempt, tool: Tool[object], values: Mapping[str, object], by_name: bool = False) -> bytes:
    """No two parcels are equal, so an executor that merges equal tasks, as Dask does, cannot merge calls.

    `by_name` is for a process pool, whose processes have the workflow's modules as we do.
    """
    import cloudpickle

    # Plain values, since a job may stay queued while labwarden is upgraded.
    far = (context.run, context.path, context.key, context.attempt, str(context.folder_path))
    file = getattr(inspect.getmodule(tool.function), "__file__", None)
    imports_from = [entry for entry in sys.path if file and Path(entry) == Path(file).parent]
    if by_name:
        return pickle.dumps((imports_from, pickle.dumps((far, tool, values))))
    with _by_value(tool.function):
        return pickle.dumps((imports_from, cloudpickle.dumps((far, tool.function, values))))


def perform(parcel: bytes, marker: Path | None = None) -> str:
    """On the far side. With a `marker` that is visible there, the call starts at most once."""
    if marker is not None and marker.parent.exists() and not claim(marker, str(os.getpid())):
        raise RuntimeError("the executor tried to start this call again, after losing the process that had it")
    return stored_text(contextvars.Context().run(_report, parcel))


def _report(parcel: bytes) -> Row:
    started = time.monotonic()
    try:
        imports_from, inner = pickle.loads(parcel)
        sys.path[:0] = [entry for entry in imports_from if entry not in sys.path]
        (run, path, _, attempt, folder), function, values = _Unpickler(io.BytesIO(inner)).load()
    except Exception as error:
        return _failure(NotDone(f"the tool cannot be loaded on {os.uname().nodename}: {error!r}"))
    far = _FarAttempt(run, path, attempt, Path(folder))
    far.enter()
    try:
        value = (function.function if isinstance(function, Tool) else function)(**values)
        value = asyncio.run(value) if inspect.iscoroutine(value) else value
    except (Exception, SystemExit) as error:
        report = _failure(error)
    else:
        try:
            report = {"value": encode(value)}
        except Unencodable as error:
            report = {"unencodable": str(error)}
    return {**report, "charged": far.charged, "seconds": time.monotonic() - started}


def _failure(error: BaseException) -> Row:
    retry_after = getattr(error, "retry_after", None)
    return {
        "error": describe_error(error),
        "classes": [classes.name_of(kind) for kind in type(error).__mro__],
        "retry_after": retry_after if isinstance(retry_after, int | float) else None,
        "traceback": "".join(traceback.format_exception(error)),
    }


def read_report(text: str, context: Attempt) -> Outcome:
    report = json.loads(text)
    context.charge(report.get("charged"))
    if "value" in report:
        return Outcome(decode(report["value"], may_import=True), returned=True)
    if "unencodable" in report:
        return Outcome.unencodable(report["unencodable"])
    error = _nearest_error(report["classes"])
    vars(error)["retry_after"] = report["retry_after"]
    return Outcome(error=report["error"], exception=error)


def _nearest_error(names: list[str]) -> BaseException:
    """`Retry(on=...)` and `lw.NotDone` go by class, so the error is rebuilt as the nearest class that we have."""
    for kind in (classes.find(name, may_import=False) for name in names):
        if kind and issubclass(kind, BaseException):
            with contextlib.suppress(TypeError):  # some, such as Pydantic's, cannot be made without arguments
                return kind.__new__(kind)
    return Exception()
