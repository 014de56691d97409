"""Resolves what a person names on the command line into traces."""

from __future__ import annotations

import gc
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from labwarden.errors import BadInput
from labwarden.traces.cases import split_by
from labwarden.traces.companions import apply_outcomes
from labwarden.traces.detect import NotTraces, read_file
from labwarden.traces.files import TraceFile
from labwarden.traces.model import Reading, Trace

Resolver = Callable[[str], Reading | None]
"""Turns a source that is no file or folder into traces, or returns None if it does not know it."""

_SUFFIXES = {
    ".csv",
    ".tsv",
    ".json",
    ".jsonl",
    ".ndjson",
    ".traj",
    ".pb",
    ".binpb",
    ".protobuf",
    ".log",
    ".gz",
}


class Kept(str):
    """A name that is looked up in the lab, and never among files."""


def read_traces(
    sources: Iterable[str | Path],
    *,
    by: str | None = None,
    outcomes: str | Path | None = None,
    fail_when: str | None = None,
) -> Reading:
    """Reads files and folders in any known format. `by` splits runs before outcomes are applied."""
    return read_sources([sources] if isinstance(sources, str | Path) else sources, by, outcomes, fail_when)


def read_sources(
    sources: Iterable[str | Path],
    by: str | None,
    outcomes: str | Path | None,
    fail_when: str | None,
    resolver: Resolver | None = None,
    labels: str | Path | None = None,
) -> Reading:
    """The files of `outcomes` and `labels` are not taken for traces, though they lie in a folder of them."""
    reading = Reading()
    seen = {Path(path).resolve() for path in (labels, outcomes) if path}
    with collector_paused():
        for source in sources:
            found = _resolve(source if isinstance(source, Kept) else str(source), resolver, seen)
            reading.traces += found.traces
            reading.notes += found.notes
    if not reading.traces:
        raise BadInput(" ".join(["No traces found. Name a trace file, or a folder of them.", *reading.notes]))
    # A run may be named twice, as itself and through its campaign.
    reading.traces = list({trace.id or number: trace for number, trace in enumerate(reading.traces)}.values())
    _make_names_unique(reading.traces)
    if by:
        cases = split_by(reading.traces, by)
        reading = Reading(cases.traces, reading.notes + cases.notes)
    if outcomes:
        reading.notes += apply_outcomes(reading.traces, Path(outcomes))
    if fail_when:
        from labwarden.traces.rule import apply_rule

        apply_rule(reading.traces, fail_when)
    return reading


@contextmanager
def collector_paused() -> Iterator[None]:
    """Steps form no cycles, and scanning millions of them again and again doubles the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _resolve(source: str, resolver: Resolver | None, seen: set[Path]) -> Reading:
    path = Path(source)
    if not isinstance(source, Kept) and path.exists():
        return _read_folder(path, seen) if path.is_dir() else _read_once(path, seen)
    if resolver and (reading := resolver(source)) is not None:
        return reading
    kinds = "file, folder, run or campaign" if resolver else "file or folder"
    raise BadInput(f"{source}: no such {kinds}. Check the name.")


def _read_once(path: Path, seen: set[Path]) -> Reading:
    if path.resolve() in seen:
        return Reading()
    seen.add(path.resolve())
    file = TraceFile(path)
    return Reading(read_file(file), file.notes)


def _read_folder(folder: Path, seen: set[Path]) -> Reading:
    reading = Reading()
    others = []
    for path in sorted(folder.rglob("*")):
        if not path.is_file() or any(part.startswith(".") for part in path.relative_to(folder).parts):
            continue
        if path.suffix.lower() not in _SUFFIXES:
            others.append(path.name)
            continue
        try:
            found = _read_once(path, seen)
        except NotTraces as reason:
            found = Reading(notes=[f"Skipped {reason}"])
        reading.traces += found.traces
        reading.notes += found.notes
    if others:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        reading.notes.append(f"{folder}: skipped {', '.join(others[:3])}{more}, not named like traces.")
    return reading


def _make_names_unique(traces: list[Trace]) -> None:
    """Runs that share a name are told apart by as much of their file's path as it takes."""
    own_names = [trace.name for trace in traces]
    for depth in (1, 2, 3, 0):
        uses = Counter(trace.name for trace in traces)
        if len(uses) == len(traces):
            return
        for trace, name in zip(traces, own_names, strict=True):
            if uses[trace.name] > 1:
                place = "/".join(Path(trace.source).parts[-depth:])
                trace.name = place if Path(trace.source).name.startswith(f"{name}.") else f"{place}:{name}"
    repeats: Counter[str] = Counter()
    for trace, name in zip(traces, own_names, strict=True):
        repeats[trace.name] += 1
        if repeats[trace.name] > 1:
            trace.name = f"{name}~{repeats[trace.name]}"
