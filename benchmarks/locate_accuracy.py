"""How often one ranker finds the labelled step in public logs, cross-validated, beside the baselines.

    python benchmarks/locate_accuracy.py [FOLDER] [--write]

FOLDER holds who-and-when/ and agentrx/. `--write` refits the shipped weights on all of their labelled runs.
"""

import json
import sys
from importlib import resources
from pathlib import Path

import numpy as np

from labwarden.locate.evaluation import BASELINES, Labelled
from labwarden.locate.ranker import fit
from labwarden.locate.scoring import Row
from labwarden.traces import read_labels, read_traces

SETS = {
    "Who&When algorithm-generated": ("who-and-when/algorithm-generated", None, "target 38 / 78"),
    "Who&When hand-crafted": ("who-and-when/hand-crafted", None, "target 23 / 52"),
    "AgentRx tau-retail": ("agentrx/tau-retail-failed.json", "agentrx/tau-retail-labels.json", "no target"),
}
SPLITS = 10
CREDIT = (
    "Fitted by benchmarks/locate_accuracy.py on labels by the annotators of Who&When "
    "(ag2ai/Agents_Failure_Attribution, MIT) and AgentRx (microsoft/AgentRx, MIT)."
)


def load(folder: Path) -> tuple[Labelled, np.ndarray]:
    traces, labels, sets = [], {}, []
    for name, (source, label_file, _) in SETS.items():
        runs = read_traces([folder / source]).traces
        found, _ = read_labels(runs, label_file and folder / label_file)
        for run in runs:
            labels[f"{name}/{run.name}"] = found[run.name]
            run.name = f"{name}/{run.name}"
        traces += runs
        sets += [name] * len(runs)
    return Labelled.of(traces, labels), np.array(sets)


def main() -> None:
    named = [argument for argument in sys.argv[1:] if argument != "--write"]
    folder = Path(named[0]) if named else Path(__file__).parents[2] / "shared" / "traces"
    if not folder.is_dir():
        print("Skipped: name a folder that holds who-and-when/ and agentrx/.")
        return
    labelled, sets = load(folder)
    methods = {"ranker, cross-validated": np.mean([labelled.cross_validated_hits(seed) for seed in range(SPLITS)], 0)}
    methods |= {name: labelled.baseline_hits(rule) for name, rule in BASELINES.items()}
    for name, (_, _, target) in SETS.items():
        print(f"{name}, {(sets == name).sum()} runs: exact step in the top 1 / top 3, % ({target})")
        for method, hits in methods.items():
            row = Row._of(method, hits[sets == name], np.arange((sets == name).sum()))
            print(f"  {method:34} {row.top[0]:5.1f} {row.intervals[0]}  {row.top[1]:5.1f} {row.intervals[1]}")
    if "--write" in sys.argv:
        ranker = fit(labelled.traces, [fault.index for fault in labelled.faults])
        stored = json.dumps({"credit": CREDIT, "runs": len(sets), "weights": ranker.weights}, indent=2)
        Path(str(resources.files("labwarden.locate") / "ranker.json")).write_text(f"{stored}\n")


if __name__ == "__main__":
    main()
