"""`labwarden locate --json` on a million simulated steps, against `json.loads` on the same lines.

The command runs as a real process, so its start-up and its output count. Times are CPU seconds.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STEPS = 1_000_000
AGENTS = ["planner", "scout", "simulator", "operator", "analyst"]
ACTIONS = ["search", "relax", "simulate", "anneal", "measure", "summarize"]
SHAPES = {"20 steps a run, 30% fail": (20, 0.3), "200 steps a run, 50% fail": (200, 0.5)}


def write_steps(path: Path, steps: int, per_run: int, failing: float) -> None:
    rng = random.Random(0)
    with path.open("w") as file:
        for run in range(steps // per_run):
            failed = rng.random() < failing
            planted = rng.randrange(per_run) if failed != (rng.random() < 0.05) else -1
            for step in range(per_run):
                row = {
                    "run": f"run-{run}",
                    "outcome": "fail" if failed else "pass",
                    "task": f"t{run % 20}",
                    "agent": rng.choice(AGENTS),
                    "action": "simulate" if step == planted else rng.choice(ACTIONS),
                    "content": f"Working on sample {rng.randrange(10**5)}",
                    "args": {"cutoff": rng.randint(250, 399) if step == planted else rng.randint(400, 700)},
                    "result": {"energy": round(rng.gauss(-3, 1), 4)},
                }
                file.write(json.dumps(row) + "\n")


def parse_seconds(path: Path) -> float:
    with path.open() as file:
        spent = 0.0
        while lines := file.readlines(2**24):
            start = time.process_time()
            for line in lines:
                json.loads(line)
            spent += time.process_time() - start
    return spent


def locate_seconds_and_megabytes(path: Path) -> tuple[float, float]:
    output = path.with_suffix(".out")
    with output.open("wb") as sink:
        process = subprocess.Popen([sys.executable, "-m", "labwarden", "locate", path, "--json"], stdout=sink)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    with output.open() as file:
        verdict = file.read(500)
    if process.returncode or "cutoff < 400" not in verdict:
        raise SystemExit(f"locate missed the planted cause: {verdict}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.jsonl"), Path(folder, "large.jsonl")
        for shape, (per_run, failing) in SHAPES.items():
            write_steps(small, STEPS // 10, per_run, failing)
            write_steps(large, STEPS, per_run, failing)
            tenth, _ = locate_seconds_and_megabytes(small)
            before = parse_seconds(large)
            seconds, megabytes = locate_seconds_and_megabytes(large)
            floor = (before + parse_seconds(large)) / 2
            print(f"{STEPS:,} steps of {large.stat().st_size // STEPS} bytes, {shape}")
            print(f"  {seconds:.1f} s is {seconds / floor:.1f}x json.loads at {floor:.1f} s (limit 6x)")
            print(f"  peak memory {megabytes:.0f} MB (limit 1 GB)")
            print(f"  10x the steps costs {seconds / tenth:.1f}x (limit 12x)")


if __name__ == "__main__":
    main()
