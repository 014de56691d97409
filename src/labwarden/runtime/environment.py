"""What a run ran on, so that a later replay can say what differs."""

from __future__ import annotations

import contextlib
import os
import platform
import sys
from collections.abc import Iterable
from pathlib import Path

from labwarden.values.canonical import Row, text_digest

# These change numerical results and hold no secrets. The contract's `environment:` adds to them.
_ALWAYS = (
    "OMP_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "CUDA_VISIBLE_DEVICES",
    "PYTHONHASHSEED",
)


def _packages() -> dict[str, str]:
    """From folder names alone: reading each package's metadata takes longer than a short run."""
    found: dict[str, str] = {}
    for folder in sys.path:
        with contextlib.suppress(OSError):
            for entry in os.listdir(folder or "."):
                if entry.endswith(".dist-info"):
                    name, _, version = entry.removesuffix(".dist-info").partition("-")
                    found.setdefault(name.lower(), version)
    return dict(sorted(found.items()))


def describe_environment(file: str | None, variables: Iterable[str]) -> Row:
    code = None
    with contextlib.suppress(OSError, TypeError):
        code = text_digest(Path(file).read_text(errors="surrogateescape"))  # type: ignore[arg-type]
    return {
        "python": platform.python_version(),
        "machine": f"{sys.platform} {platform.machine()}",
        "code": code,
        "packages": _packages(),
        "variables": {name: os.environ[name] for name in (*_ALWAYS, *variables) if name in os.environ},
    }
