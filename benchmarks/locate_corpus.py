"""How often the faulty step ranks first on a corpus of injected faults. The models are scripted.

    python benchmarks/locate_corpus.py [SEED [FRAMEWORK...]]

By default it makes 100 runs of each task on native agents. The methods were developed on seeds 0 to 4.
"""

import sys

import labwarden as lw
from labwarden.cli.commands.locating import print_evaluation
from labwarden.debug.corpus.faults import HELD_OUT

TARGETS = {"locate": 80, "locate --confirm": 95}


def main(seed: str = "100", *frameworks: str) -> None:
    corpus = lw.Lab().corpus(seed=int(seed), frameworks=frameworks or ["native"], confirm=True)
    assert corpus.evaluation is not None
    if frameworks:
        print(corpus.to_json() | {"evaluation": None})
        print_evaluation(corpus.evaluation)
    rows = corpus.evaluation.faults
    groups = {
        "all failed runs": list(rows),
        "one fault, of a kind tuned on": [kind for kind in rows if kind not in (*HELD_OUT, "several")],
        "two faults": ["several"],
        **{f"held out: {kind}": [kind] for kind in HELD_OUT},
    }
    for name, kinds in groups.items():
        chosen = [rows[kind] for kind in kinds if kind in rows]
        if runs := sum(row["runs"] for row in chosen):
            shares = {method: sum(row["runs"] * row[method] for row in chosen) / runs for method in TARGETS}
            said = ", ".join(f"{method} {share:.1f}% (target {TARGETS[method]}%)" for method, share in shares.items())
            print(f"{name} ({runs} runs): {said}")


if __name__ == "__main__":
    main(*sys.argv[1:])
