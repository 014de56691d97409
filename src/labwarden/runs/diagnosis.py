"""Reads runs, imports and files as traces, for `locate` and `evaluate`. On files alone it needs no store."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from labwarden.locate.asking import Asker
from labwarden.locate.judge import classify_messages
from labwarden.runs.access import Access, HasId
from labwarden.runs.labels import apply_labelled_outcomes
from labwarden.runs.options import PathLike
from labwarden.traces import Reading
from labwarden.traces.library import Library
from labwarden.traces.sources import Kept, read_sources


def askers_for(models: list[str | None], max_cost: float, max_tokens: int) -> dict[str | None, Asker]:
    return {model: Asker(model, max_cost=max_cost, max_tokens=max_tokens) for model in set(models) if model}


def read_cases(
    access: Access,
    sources: Sequence[PathLike | HasId],
    by: str | None,
    outcomes: PathLike | None,
    fail_when: str | None,
    typist: Asker | None,
    labels: Path | None = None,
) -> Reading:
    reading = read_sources(
        [os.fspath(source) if isinstance(source, str | os.PathLike) else Kept(source.id) for source in sources],
        getattr(by, "name", by),
        None if outcomes is None else Path(outcomes),
        fail_when,
        lambda source: Library(access.store).resolve(source) if access.exists else None,
        labels,
    )
    if not (outcomes or fail_when):
        reading.notes += apply_labelled_outcomes(access, reading.traces)
    if typist:
        reading.notes += [*classify_messages(reading.traces, typist), typist.account()]
    return reading
