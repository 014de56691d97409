"""Shared by the benchmarks: interleaved timing, and one way to report a ratio against its target."""

import gc
import statistics
import tempfile
import time
from pathlib import Path


def interleave(contenders, rounds):
    """Each contender takes a fresh folder and returns its measurements. Gives their medians by contender."""
    samples = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, contender in contenders.items():
            with tempfile.TemporaryDirectory() as folder:
                gc.collect()
                samples[name].append(contender(Path(folder)))
    return {
        name: {key: statistics.median(sample[key] for sample in found) for key in found[0]}
        for name, found in samples.items()
    }


def timed(work):
    started = time.perf_counter()
    result = work()
    return time.perf_counter() - started, result


def stored_bytes(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def report(what, ratio, *, at_least=None, at_most=None, detail=""):
    met = ratio >= at_least if at_least is not None else ratio <= at_most
    target = f">= {at_least}" if at_least is not None else f"<= {at_most}"
    print(f"{what:<58}{ratio:6.2f}x  target {target:<7} {'met  ' if met else 'SHORT'}  {detail}", flush=True)
